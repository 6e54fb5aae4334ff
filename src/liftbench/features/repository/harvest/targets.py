"""Finds the change that a pull request's number, an address or a commit stands for."""

import re
from dataclasses import replace

from liftbench.core.errors import UsageError
from liftbench.features.repository.forges.forge import Forge
from liftbench.features.repository.harvest.history import Change, History, Style
from liftbench.features.repository.harvest.repository import Repository

_ADDRESS = re.compile(
    r"(?:https?://)?(?:[^/]*@)?(?P<repository>[\w.:-]+/[\w./-]+?)(?:/-)?/"
    r"(?:(?:pull|merge_requests)/(?P<number>\d{1,9})|commit/(?P<commit>[0-9a-f]{7,64}))(?:[/?#.].*)?"
)
_SHORTEST_HASH = 7


def find_change(repo: Repository, target: str) -> Change:
    target = target.strip()
    if address := _ADDRESS.fullmatch(target):
        named = address["repository"].removeprefix("www.")
        if repo.site and not named.lower().endswith(f"/{repo.site.path.lower()}"):
            raise UsageError(
                f"that address is in {named}, but this repository is {repo.site.path}; "
                f"if it is a fork, set source.owner in {repo.project.config_file}"
            )
        target = address["commit"] or f"#{address['number']}"
    elif "://" in target:
        raise UsageError("that is not the address of a pull request, a merge request or a commit")
    number = re.fullmatch(r"[#!]?([0-9]{1,9})", target)
    commit = None if number and len(target) < _SHORTEST_HASH else repo.git.commit_of(target)
    if commit:
        return _of_commit(_history_with(repo, commit), commit)
    if number is None:
        raise UsageError(f"'{target}' is neither a pull request nor a commit here{_hint(repo)}")
    if repo.forge:
        return _from_forge(repo, repo.forge, int(number[1]))
    for change in repo.history.changes():
        if change.number == int(number[1]):
            return change
    raise UsageError(
        f"no change in this branch's history names pull request {number[1]}: it may be unmerged, "
        f"rebased, or a merge of other pull requests. Give its last commit instead{_hint(repo)}"
    )


def _from_forge(repo: Repository, forge: Forge, number: int) -> Change:
    if not (pull := forge.pull(number)):
        where = repo.site and f"{repo.site.host}/{repo.site.path}"
        raise UsageError(f"{where} has no pull request {number}{forge.advice}")
    if not pull.landed_as:
        raise UsageError(f"pull request {number} is {pull.state} and not merged, so it has no fix")
    if not (tip := repo.git.commit_of(pull.landed_as)):
        raise UsageError(
            f"pull request {number} was merged as {pull.landed_as[:12]}, which is not in this "
            f"clone; run `git fetch{' --unshallow' * repo.git.is_shallow}`"
        )
    history = _history_with(repo, tip)
    commit = history.commits[tip]
    if len(commit.parents) != 1 or history.number_of(commit) == number:
        return replace(_of_commit(history, tip), number=number)
    commits = tuple(history.rebased(tip, forge.subjects(number)))
    return Change(commits, commits[0].parents[0], "rebase" if commits[1:] else "squash", number)


def _history_with(repo: Repository, commit: str) -> History:
    return repo.history if commit in repo.history.commits else repo.history_of(commit)


def _of_commit(history: History, name: str) -> Change:
    """The change that ends with this commit, or else the commit alone."""
    for change in history.changes():
        if change.fix_commit == name:
            return change
    commit = history.commits[name]
    style: Style = "merge" if len(commit.parents) > 1 else "commit"
    return Change((commit,), next(iter(commit.parents), None), style)


def _hint(repo: Repository) -> str:
    return "; this clone is shallow, so try `git fetch --unshallow`" * repo.git.is_shallow
