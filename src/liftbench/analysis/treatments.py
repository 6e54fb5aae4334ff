"""Whether what sets an arm apart from another ever reached its model.

If it did not, the two arms were the same to the model, and their comparison says nothing about it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.trial import IN_WORKSPACE, Run, Trial

_NEVER = {
    "skill": "was never offered",
    "instructions": "never got the instruction file",
    "wording": "was never shown",
    "server": "was never shown a tool of the server",
}
_MAX_NAMED = 5


@dataclass(frozen=True)
class Missing:
    """An arm whose treatment, such as a skill or a server, never reached its model."""

    arm: str
    why: str
    trials: int
    """How many trials show it."""
    depends_on_task: bool = False
    """Whether a task with other files might still have it."""


def missing_treatment(
    run: Run, trials: Mapping[str, Sequence[Trial]], arm: str, control: str
) -> Missing | None:
    setups = run.metadata.get("arms", {})
    for one, other in ((arm, control), (control, arm)):
        # Imported results and early runs have no such record.
        if all("treatments" in setups.get(name, {}) for name in (one, other)):
            own, others = (_Side(n, setups[n], _watched(trials[n])) for n in (one, other))
            if found := _given(own, others) or _of_workspace(own, others):
                return found
    return None


@dataclass(frozen=True)
class _Side:
    """One of two compared arms: its stored setup, and the trials whose requests were observed."""

    name: str
    setup: Mapping[str, Any]
    trials: Sequence[Trial]


def _watched(trials: Sequence[Trial]) -> list[Trial]:
    return [each for each in trials if each.turns and "self_reported" not in each.flags]


def reached(trial: Trial, kind: str) -> Mapping[str, bool]:
    """Whether each treatment of this kind was within the model's reach, by its name."""
    if kind == "skill":
        return {name: use.offered or use.loaded for name, use in trial.skills.items()}
    if kind == "server":
        return {name: bool(use.offered or use.called) for name, use in trial.servers.items()}
    if kind == "instructions":
        return trial.instructions
    # Behind a search tool a wording is offered too, though it is sent only if the model looks.
    is_hidden = any(use.deferred or not use.offered for use in trial.servers.values())
    return {name: seen or is_hidden for name, seen in trial.wordings.items()}


def _given(own: _Side, other: _Side) -> Missing | None:
    for kind, versions in own.setup["treatments"].items():
        shared = other.setup["treatments"].get(kind, {})
        names = [name for name, version in versions.items() if shared.get(name) != version]
        facts = (reached(trial, kind) for trial in own.trials) if names else ()
        known = [found for each in facts if (found := [each[n] for n in names if n in each])]
        if known and not any(map(any, known)):
            what = {"skill": "the skill ", "wording": "its "}.get(kind, "") + _listed(names)
            return Missing(own.name, f"the model {_NEVER[kind]} {what}", len(known))
    return None


def _of_workspace(own: _Side, other: _Side) -> Missing | None:
    """Reports it if the workspace's instruction files that set `own` apart never reached the model.

    It applies to two arms that differ only in those files, or in reading them.
    """
    if not own.setup["reads_workspace"] or own.setup["rest"] != other.setup["rest"]:
        return None
    found = list(_own_files(own, other))
    if any(any(each.values()) for each in found):
        return None
    if unread := sorted({name for each in found for name in each}):
        why = f"{own.setup['agent']} never gave the model the workspace's {_listed(unread)}"
        hint = "; agents read only certain names, such as AGENTS.md in capitals"
        return Missing(own.name, why + hint, sum(map(bool, found)))
    has_same_set_up = own.setup["settings"].get("pre") == other.setup["settings"].get("pre")
    if found and has_same_set_up and not other.setup["reads_workspace"]:
        why = "the workspace had no instruction file, so instruction_files changed nothing"
        return Missing(own.name, why, len(found), depends_on_task=True)
    return None


def _own_files(own: _Side, other: _Side) -> Iterator[dict[str, bool]]:
    """For each trial, the instruction files that only this arm had, and whether each arrived."""
    shared: dict[str, set[str]] = defaultdict(set)
    for trial in other.trials:
        shared[trial.task].update(trial.instructions)
    for trial in own.trials:
        if trial.task in shared or not other.setup["reads_workspace"]:
            yield {
                name.removeprefix(IN_WORKSPACE): arrived
                for name, arrived in trial.instructions.items()
                if name.startswith(IN_WORKSPACE) and name not in shared.get(trial.task, ())
            }


def _listed(names: Sequence[str]) -> str:
    return " or ".join(names[:_MAX_NAMED]) + " or any other" * (len(names) > _MAX_NAMED)
