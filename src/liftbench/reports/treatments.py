"""What differs between the arms, and how much of it reached the model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq

from pydantic import TypeAdapter, ValidationError
from rich.console import RenderableType
from rich.table import Table

from liftbench.core.plan import Difference
from liftbench.core.text import count
from liftbench.core.trial import IN_WORKSPACE, SkillUse, Trial
from liftbench.reports.layout import Diff, listed, table, text
from liftbench.reports.report import Report

_MAX_ROWS = 24
_MAX_DIFFS = 8
_MAX_VALUE = 60
_SHARED_CONTEXT = 20
_GROUPED = ("tool", "skill file")


def differences_in(report: Report) -> dict[str, Sequence[Difference]]:
    """Each arm's stored differences from the control, by the arm's label.

    Empty for imported results and early runs, and where another arm was made the control.
    """
    control, *others = report.run.arms
    setups, found = report.run.metadata.get("arms", {}), {}
    for arm in others:
        if setups.get(arm, {}).get("compared_with") == control:
            with suppress(ValidationError):  # A results file can be edited.
                stored = setups[arm].get("differences")
                found[report.label(arm)] = TypeAdapter(list[Difference]).validate_python(stored)
    return dict(found)


def show_differences(
    control: str, by_arm: Mapping[str, Sequence[Difference]]
) -> Iterator[RenderableType]:
    if not by_arm:
        return
    rows = [row for arm, found in by_arm.items() for row in rows_of(arm, found)]
    headers = ["Arm", f"Differs from '{control}' in", "How", "Tokens"]
    yield from (text(""), table(headers, rows[:_MAX_ROWS], left=3))
    if any(row[-1] != "-" for row in rows[:_MAX_ROWS]):
        yield text("Tokens are estimates, for each request that holds the text.", "dim")
    diffs = [(arm, each) for arm, found in by_arm.items() for each in found if each.diff]
    for arm, each in diffs[:_MAX_DIFFS]:
        yield from (text(""), text(f"{title_of(each)}, from '{control}' to '{arm}':"))
        yield Diff(each.diff)
    if len(rows) > _MAX_ROWS or len(diffs) > _MAX_DIFFS:
        yield text("There are more differences. The results file has all of them.")


def title_of(each: Difference) -> str:
    if each.kind == "setting":
        return each.name
    kind = {"server code": "the code of server", "server instructions": "the instructions of"}
    return f"{kind.get(each.kind, each.kind)} {each.name}".strip()


def rows_of(arm: str, found: Sequence[Difference]) -> Iterator[list[str]]:
    groups: dict[tuple[str, str, str], list[Difference]] = defaultdict(list)
    for each in found:
        is_grouped = each.kind in _GROUPED and each.change != "changed"
        groups[each.kind, each.change, "" if is_grouped else each.name].append(each)
    for first, *more in groups.values():
        names = listed([each.name for each in (first, *more)])
        what = f"{count(1 + len(more), first.kind)}: {names}" if more else title_of(first)
        yield [arm, what, _how(first), _tokens([first, *more])]
    if not found:
        yield [arm, "nothing", "", "-"]


def _how(each: Difference) -> str:
    if each.before is None and each.after is None:
        return each.change
    lines = ["not set" if v is None else " ".join(v.split()) for v in (each.before, each.after)]
    # Long values often begin alike, as two commands with one path do, and the cut must not hide
    # what differs. A little of the shared part stays, so that the reader can place it.
    shared = sum(takewhile(bool, map(eq, *lines)))
    is_cut = max(map(len, lines)) > _MAX_VALUE and shared > _MAX_VALUE // 2
    start = shared - _SHARED_CONTEXT if is_cut else 0
    return " to ".join(_excerpt(line, start) for line in lines)


def _excerpt(line: str, start: int) -> str:
    end = start + _MAX_VALUE
    return "..." * bool(start) + line[start:end] + "..." * (len(line) > end)


def _tokens(group: Sequence[Difference]) -> str:
    always, later = sum(each.tokens for each in group), group[0].tokens_if_loaded
    parts = [f"{always:+,}"] * bool(always) + [f"{later:+,} if loaded"] * bool(later)
    return ", ".join(parts) or "-"


def _skills(trials: Sequence[Trial]) -> dict[str, list[SkillUse]]:
    uses = defaultdict(list)
    for trial in trials:
        for name, use in trial.skills.items():
            uses[name].append(use)
    return dict(sorted(uses.items()))


def _arrivals(trials: Sequence[Trial]) -> dict[str, list[bool]]:
    arrivals = defaultdict(list)
    for trial in trials:
        for name, has_arrived in trial.instructions.items():
            own = name.removeprefix(IN_WORKSPACE)
            arrivals[name if own == name else f"the workspace's {own}"].append(has_arrived)
        for name, has_arrived in trial.wordings.items():
            arrivals[f"its {name}"].append(has_arrived)
    return dict(sorted(arrivals.items()))


def _share(times: int, trials: int) -> str:
    return f"in {times:,} of {count(trials, 'trial')}"


def _skill_use(uses: Sequence[SkillUse], *, is_suite: bool) -> str:
    offered, loaded = sum(use.offered for use in uses), sum(use.loaded for use in uses)
    if loaded:
        return f"loaded {_share(loaded, len(uses))}"
    if not offered:
        return "never offered"
    # A suite makes one request, so a skill can be chosen but never loaded.
    return f"offered {_share(offered, len(uses))}" + ", never loaded" * (not is_suite)


def reached_table(report: Report) -> Table | None:
    rows, is_suite = [], "suite" in report.run.metadata
    for arm, trials in report.trials.items():
        for name, uses in _skills(trials).items():
            rows.append([report.label(arm), f"skill {name}", _skill_use(uses, is_suite=is_suite)])
        for name, seen in _arrivals(trials).items():
            how = f"arrived {_share(sum(seen), len(seen))}" if any(seen) else "never arrived"
            rows.append([report.label(arm), name, how])
    if len(rows) > _MAX_ROWS:
        rows[_MAX_ROWS:] = [["", f"and {len(rows) - _MAX_ROWS:,} more", "see the results file"]]
    return table(["Arm", "Given", "In the model's requests"], rows, left=3) if rows else None


def treatment_warnings(report: Report, arm: str, trials: Sequence[Trial]) -> Iterator[str]:
    label, skills = report.named(arm), _skills(trials)
    unloaded = {name: uses for name, uses in skills.items() if not any(u.loaded for u in uses)}
    ignored = [name for name, uses in unloaded.items() if any(use.offered for use in uses)]
    if unseen := [name for name in unloaded if name not in ignored]:
        yield (
            f"In {label}, the model was never offered {_skills_named(unseen)}. Agents pass over a "
            "SKILL.md with faulty front matter, no description or disable-model-invocation."
        )
    if ignored and "suite" not in report.run.metadata:
        yield (
            f"In {label}, the model was offered {_skills_named(ignored)} and never loaded "
            f"{'them' if ignored[1:] else 'it'}, so the result says nothing about the text inside. "
            "A model chooses a skill by its name and description."
        )
    arrivals = _arrivals(trials)
    lost = [name for name, seen in arrivals.items() if not any(seen)]
    # A workspace often has a file for each agent, of which each reads its own.
    of_workspace = [name for name in arrivals if name.startswith("the workspace's")]
    if set(of_workspace) - set(lost):
        lost = [name for name in lost if name not in of_workspace]
    if lost:
        yield f"In {label}, no request to the model held {listed(lost)}."
    if [each.kind for each in differences_in(report).get(report.label(arm), ())] == ["commit"]:
        yield f"In {label}, liftbench found no difference from the commit in its texts, settings or code."
    given = report.run.metadata.get("arms", {}).get(arm, {}).get("treatments", {})
    has_scores = any(trial.status != "error" for trial in trials)
    if {*given} - {"server"} and has_scores and not (skills or arrivals):
        yield f"In {label}, liftbench saw no request to its model, so nothing proves that its texts arrived."


def _skills_named(names: Sequence[str]) -> str:
    return f"the skill{'s' * (len(names) > 1)} {listed(names)}"
