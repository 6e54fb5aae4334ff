"""Groups commits into changes, whether they were merged, squashed, rebased or pushed."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from liftbench.core.errors import UsageError
from liftbench.features.repository.harvest.git import Git

Style = Literal["merge", "squash", "rebase", "commit"]

# The first field takes up rev-list's own header line.
_FORMAT = "%x00%H%x00%P%x00%ct%x00%at%x00%cn%x00%ae%x00%B%x00"
_FIELDS = _FORMAT.count("%x00")
_NUMBER_IN_SUBJECT = re.compile(
    r"^Merged? (?:pull request|PR) #?(\d{1,9})\b|\(([#!]|GH-)(\d{1,9})\)$"
)
_NUMBER_IN_TRAILER = re.compile(
    r"\n(?:See merge request \S*!|(?:PR-URL|Part-of|Pull[- ]Request(?: resolved)?): "
    r"\S*/(?:pull|merge_requests)/)(\d{1,9})\b"
)
_LONG_LIVED_BRANCH = re.compile(
    r"Merge (?:tag |(?:from |(?:remote(?:-tracking)? )?branch )?'?(?:(?:origin|upstream)/)?"
    r"(?:main|master|trunk|stable|dev|develop|next|(?:release|stable)(?:[/-][^\s']*)?"
    r"|v?\d+\.[\d.x]+(?:-maint\w*)?)(?:['\s]|$))"
)
_REBASE_SECONDS = 2
# More commits than this at one moment are a rewritten history, not one pull request.
_MAX_REBASED = 20


class Commit(NamedTuple):
    hash: str
    parents: list[str]
    time: int
    written_time: int
    committer: str
    author: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0].strip()


@dataclass(frozen=True, slots=True)
class Change:
    """A pull request or a single commit, as it landed in the history."""

    commits: tuple[Commit, ...]
    """Oldest first. The last is the one that landed."""
    base_commit: str | None
    """None for the first commit of the history."""
    style: Style
    number: int | None = None

    @property
    def fix_commit(self) -> str:
        return self.commits[-1].hash

    @property
    def id(self) -> str:
        return str(self.number or self.fix_commit[:12])

    @property
    def time(self) -> int:
        return self.commits[-1].time

    @property
    def title(self) -> str:
        subject, _, body = self.commits[-1].message.partition("\n")
        is_generated = self.style == "merge" and subject.startswith("Merge ") and body.strip()
        return (body.strip().partition("\n")[0] if is_generated else subject).strip()

    @property
    def messages(self) -> str:
        return "\n\n".join(commit.message for commit in self.commits)


class History:
    def __init__(self, git: Git, tip: str = "HEAD", *, is_gitlab: bool = False) -> None:
        if not (head := git.commit_of(tip)):
            raise UsageError(f"{git.root} has no commits yet")
        listing = git.run(
            "rev-list", "--date-order", "--encoding=UTF-8", f"--format={_FORMAT}", head, "--"
        )
        fields = listing.decode(errors="replace").replace("\r\n", "\n").split("\0")
        columns = (fields[start::_FIELDS] for start in range(1, _FIELDS))
        self.head = head
        self.commits = {
            name: Commit(name, parents.split(), int(at or 0), int(written or 0), by, author, text)
            for name, parents, at, written, by, author, text in zip(*columns, strict=True)
        }
        self._is_gitlab = is_gitlab

    def changes(self, numbers: Mapping[str, int] | None = None) -> list[Change]:
        """The history's changes, newest first.

        `numbers` gives the pull requests of commits, where a forge has said.
        """
        found: list[Change] = []
        for change in self._landings(numbers or {}):
            if found and _continues(found[-1], change):
                earlier = found.pop()
                change = replace(earlier, commits=earlier.commits + change.commits, style="rebase")
            found.append(change)
        taken: set[int] = set()
        for index, change in enumerate(found):
            if change.number in taken:  # A backport repeats the original's subject.
                found[index] = replace(change, number=None)
            elif change.number:
                taken.add(change.number)
        return sorted(found, key=lambda change: change.time)[::-1]

    def rebased(self, tip: str, subjects: Collection[str]) -> list[Commit]:
        """The commits up to `tip` that bear a pull request's subjects, oldest first."""
        left, found = list(subjects), []
        for commit in self._line(tip, ()):
            if commit.subject not in left or len(commit.parents) != 1:
                break
            left.remove(commit.subject)
            found.append(commit)
        return found[::-1] or [self.commits[tip]]

    def number_of(self, commit: Commit) -> int | None:
        if found := _NUMBER_IN_TRAILER.search(commit.message):
            return int(found[1])
        found = _NUMBER_IN_SUBJECT.search(commit.subject)
        is_issue = found and found[2] == "#" and self._is_gitlab
        return int(found[1] or found[3]) if found and not is_issue else None

    def _landings(self, numbers: Mapping[str, int]) -> Iterator[Change]:
        """Yields changes oldest first, from the main line and long-lived merged branches."""
        seen: set[str] = set()
        opened: set[str] = set()
        pending = list(self._line(self.head, seen))
        while pending:
            commit = pending.pop()
            if commit.hash in seen or commit.hash in opened:
                seen.add(commit.hash)
                continue
            number = numbers.get(commit.hash) or self.number_of(commit)
            is_merge = len(commit.parents) > 1
            side = self._unseen(commit.parents[1:], seen) if is_merge else []
            if is_merge and self._gathers_changes(commit, number, side, numbers):
                opened.add(commit.hash)
                pending.append(commit)
                for parent in commit.parents[1:]:
                    pending += self._line(parent, seen)
                continue
            seen.update([commit.hash, *(each.hash for each in side)])
            style: Style = "merge" if side else "squash" if number else "commit"
            yield Change((*side, commit), next(iter(commit.parents), None), style, number)

    def _gathers_changes(
        self, merge: Commit, number: int | None, side: Sequence[Commit], numbers: Mapping[str, int]
    ) -> bool:
        """Whether a merge joins branches, so that its diff is many changes and not one."""
        if not side or len(merge.parents) > 2:
            return True
        if not number and _LONG_LIVED_BRANCH.match(merge.subject):
            return True
        first, second = (self._main_line_reached.get(parent, 0) for parent in merge.parents)
        if second > first:  # It brings the main line into another branch.
            return True
        # In a commit that a person wrote, "(#12)" may be an issue rather than a pull request.
        by_a_forge = (c for c in side if len(c.parents) > 1 or c.committer.startswith("GitHub"))
        inside = {*map(self.number_of, by_a_forge), *(numbers.get(each.hash) for each in side)}
        return bool(inside - {None, number})

    @cached_property
    def _main_line_reached(self) -> dict[str, int]:
        """For each commit, how many of the main line's commits it descends from."""
        main_line = list(self._line(self.head, ()))
        reached = {commit.hash: place for place, commit in enumerate(reversed(main_line), 1)}
        for commit in reversed(self.commits.values()):
            if commit.hash not in reached:
                reached[commit.hash] = max((reached.get(p, 0) for p in commit.parents), default=0)
        return reached

    def _line(self, tip: str, seen: Collection[str]) -> Iterator[Commit]:
        commit = self.commits.get(tip)
        while commit and commit.hash not in seen:
            yield commit
            commit = self.commits.get(commit.parents[0]) if commit.parents else None

    def _unseen(self, tips: Sequence[str], seen: Collection[str]) -> list[Commit]:
        found: dict[str, Commit] = {}
        pending = list(tips)
        while pending:
            if (name := pending.pop()) not in seen and name not in found:
                found[name] = self.commits[name]
                pending += found[name].parents
        return sorted(found.values(), key=lambda commit: -commit.time)[::-1]


def _continues(earlier: Change, later: Change) -> bool:
    """Whether two neighbours are commits of one rebased pull request."""
    last, commit = earlier.commits[-1], later.commits[-1]
    if later.base_commit != last.hash or len(last.parents) != 1 or len(commit.parents) != 1:
        return False
    if earlier.number or later.number:
        return earlier.number == later.number
    # A rebase stamps all of its commits at once, later than they were written.
    return (
        0 <= commit.time - last.time <= _REBASE_SECONDS
        and min(each.time - each.written_time for each in (last, commit)) > _REBASE_SECONDS
        and (last.author, last.committer) == (commit.author, commit.committer)
        and len(earlier.commits) < _MAX_REBASED
    )
