"""Puts sources together into one run."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from liftbench.analysis.task_identity import COPIES, ROW_DIGESTS
from liftbench.core.errors import UsageError, suggest
from liftbench.core.journal import Event
from liftbench.core.task import RELATED_TASKS, join_groups
from liftbench.core.text import printable, slug
from liftbench.core.trial import Run, Trial
from liftbench.core.version import VERSION
from liftbench.features.importing import pairing
from liftbench.features.importing.arms import Arm, choose_arms, find_arm, form_arms
from liftbench.features.importing.batch import Batch, Outcome, digest_of, total_cost
from liftbench.features.importing.scores import apply_scores, find_score, scores_of
from liftbench.features.importing.sources import Source, read_source
from liftbench.reports.layout import listed
from liftbench.reports.record import RunRecord
from liftbench.reports.report import UNKNOWN_AGENT, UNNAMED_BENCHMARK

_MAX_WARNINGS = 20


@dataclass(frozen=True)
class Options:
    arms: Sequence[str] = ()
    scores: Sequence[str] = ()
    tasks: Callable[[], Collection[str]] | None = None
    """Gives the tasks that were run, for a source that names only those that passed."""
    scope: str | None = None
    margin: float = 0.05
    pair_by_id: bool = False
    errors_fail: bool = False


@dataclass(frozen=True)
class ImportedRecord(RunRecord):
    """A run that is in no store, with its trajectories and files in memory."""

    events: Mapping[tuple[str, str, int], Sequence[Event]] = field(default_factory=dict)
    artifacts: Mapping[str, bytes] = field(default_factory=dict)
    files: Sequence[Path] = ()
    """The files that it was read from."""
    has_lists: bool = False
    """Whether a source named only the tasks that passed."""

    def trajectory(self, trial: Trial) -> list[Event]:
        return list(self.events.get((trial.task, trial.arm, trial.attempt), ()))

    def artifact(self, name: str | None) -> bytes | None:
        return self.artifacts.get(name or "")

    @property
    def has_trajectories(self) -> bool:
        return bool(self.events)


def open_source(
    name: str, scores: Sequence[str], tasks: Callable[[], Collection[str]] | None
) -> RunRecord:
    return assemble([name], Options(scores=scores, tasks=tasks))


def assemble(names: Sequence[str], options: Options) -> ImportedRecord:
    sources = [read_source(name, options.scores) for name in names]
    wishes = {b: wanted for s in sources for wanted in [_take_choices(s)] for b in s.batches}
    questions, reused = ({}, []) if options.pair_by_id else pairing.unify_ids(list(wishes))
    arms = choose_arms(form_arms(sources), sources, options.arms)
    for arm in arms:
        arm.batches = _without_superseded(arm.batches)
    batches = [batch for arm in arms for batch in arm.batches]
    pairing.add_failures(batches, options.tasks)
    ask = partial(_ask_for_score, {b: source for source in sources for b in source.batches})
    scores = apply_scores([(b, [*wishes[b], *options.scores]) for b in batches], ask)
    outcomes = _with_gaps_flagged([o for arm in arms for o in _numbered(arm, options)])
    trials = tuple(outcome.trial for outcome in outcomes)
    arm_names = tuple(arm.name for arm in arms)
    unpaired = pairing.unpaired_tasks(trials, len(arms))
    tasks = {trial.task for trial in trials}
    started = min(batch.started or _modified(batch.path) for batch in batches)
    costs = [
        cost
        for trial in trials
        for cost in (trial.cost_usd, trial.judge_cost_usd, trial.user_cost_usd)
    ]
    run = Run(
        id=f"{slug(_short_name(sources[0]).partition('.')[0][:40])}-"
        + digest_of(names, started, len(trials))[:6],
        started=started,
        arms=arm_names,
        attempts=max(trial.attempt for trial in trials),
        margin=options.margin,
        planned=len(trials),
        metadata={
            **_description(arms, started),
            "sources": list(map(_short_name, sources)),
            "scores": scores,
            "tasks": len(tasks),
            "scope": options.scope or _scope(trials),
            "unpaired_tasks": unpaired,
            COPIES: {a: b for batch in batches for a, b in batch.copies.items() if a in tasks},
            **({RELATED_TASKS: related} if (related := _related(batches)) else {}),
            ROW_DIGESTS: {task: digest for task, digest in questions.items() if task in tasks},
        },
        warnings=(
            *pairing.unpaired_warnings(unpaired, arm_names),
            *_warnings(sources, arms, reused),
        ),
        spent_usd=total_cost(costs),
        trials=trials,
    )
    return ImportedRecord(
        run,
        events={
            (o.trial.task, o.trial.arm, o.trial.attempt): o.events for o in outcomes if o.events
        },
        artifacts={name: data for batch in batches for name, data in batch.artifacts.items()},
        files=[path for source in sources for path in source.files],
        has_lists=any(batch.only_passes for batch in batches),
    )


def _take_choices(source: Source) -> list[str]:
    """Keeps only the systems that `SOURCE#NAME` names, if any, and returns the scores it names."""
    if not source.choices:
        return []
    pairing.unify_ids(source.batches)
    arms = form_arms([source])
    scores = list(dict.fromkeys(name for batch in source.batches for name in scores_of(batch)))
    chosen = [arm for name in source.choices if (arm := find_arm(name, arms))]
    wanted = [name for name in source.choices if not find_arm(name, arms)]
    for name in wanted:
        if not any(find_score(name, scores_of(batch)) for batch in source.batches):
            hint = suggest(name, [*scores, *(arm.name for arm in arms)])
            raise UsageError(f"{source.path} has no system or score '{name}'; {hint}")
    for arm in chosen:
        for batch in arm.batches:
            batch.name = arm.name
    source.batches = [batch for arm in chosen for batch in arm.batches] or source.batches
    return wanted


def _ask_for_score(sources: Mapping[Batch, Source], batch: Batch, names: Sequence[str]) -> str:
    problem = f"{batch.path} has several scores: {'; '.join(names)}."
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UsageError(
            f"{problem} Choose one with `import --score NAME`, or in any command as "
            f"'{sources[batch].given}#{names[0]}'."
        )
    click.echo(printable(problem), err=True)
    while True:
        if name := find_score(click.prompt("Which one counts", err=True).strip(), names):
            return name


def _without_superseded(batches: Sequence[Batch]) -> list[Batch]:
    """Keeps only the latest batch of each execution.

    A retry's log holds the samples of the log before it, which must not count twice.
    """
    latest: dict[object, Batch] = {}
    for batch in sorted(batches, key=lambda batch: batch.started or 0.0):
        latest[batch.execution or batch] = batch
    return list(latest.values())


def _numbered(arm: Arm, options: Options) -> Iterator[Outcome]:
    """Numbers each task's attempts from 1, in the order of the batches and of their own numbers."""
    by_task: dict[str, list[Outcome]] = defaultdict(list)
    for batch in arm.batches:
        for outcome in sorted(batch.outcomes, key=lambda outcome: outcome.trial.attempt):
            by_task[outcome.trial.task].append(outcome)
    for outcomes in by_task.values():
        for attempt, outcome in enumerate(outcomes, 1):
            trial = outcome.trial
            if (trial.arm, trial.attempt) != (arm.name, attempt):
                trial = replace(trial, arm=arm.name, attempt=attempt)
            if options.errors_fail and trial.status == "error":
                trial = replace(trial, status="failed", score=0.0)
            yield Outcome(trial, events=outcome.events)


def _with_gaps_flagged(outcomes: list[Outcome]) -> list[Outcome]:
    """Flags the trials that lack token counts if others have them, for the report to mention."""
    if any(outcome.trial.tokens.total for outcome in outcomes):
        for outcome in outcomes:
            trial = outcome.trial
            if trial.status != "error" and trial.known_tokens is None:
                flags = tuple(sorted({*trial.flags, "usage_missing"}))
                outcome.trial = replace(trial, flags=flags)
    return outcomes


def _scope(trials: Sequence[Trial]) -> str:
    attempts = Counter((trial.task, trial.arm) for trial in trials)
    holders = Counter(task for task, _ in attempts)
    paired = [times for (task, _), times in attempts.items() if holders[task] > 1]
    return "these_tasks" if min(paired or attempts.values()) > 1 else "similar_tasks"


def _description(arms: Sequence[Arm], started: float) -> dict[str, Any]:
    """The run's metadata, with the keys of liftbench's own runs. What no file tells is None."""
    batches = [batch for arm in arms for batch in arm.batches]
    benchmarks = list(dict.fromkeys(batch.benchmark for batch in batches if batch.benchmark))
    return {
        "liftbench": VERSION,
        "imported_from": ", ".join(dict.fromkeys(batch.tool for batch in batches)),
        "timestamp": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds"),
        "benchmark": listed(benchmarks) or UNNAMED_BENCHMARK,
        **dict.fromkeys(("dataset", "revision", "sandbox", "budget")),
        "limits": {"timeout_seconds": None, "max_iterations": None},
        "arms": {arm.name: {**_plan(arm.batches[0]), "name": arm.name} for arm in arms},
        "server_commands": {},
        "graded": True,
    }


def _plan(batch: Batch) -> dict[str, Any]:
    return batch.plan or {
        "agent": batch.agent or UNKNOWN_AGENT,
        "model": batch.model,
        "effort": None,
        "settings": {},
        "kits": [],
        "servers": [],
        "steps": [],
    }


def _warnings(sources: Sequence[Source], arms: Sequence[Arm], reused: Sequence[str]) -> list[str]:
    found = []
    if reused:
        found.append(
            f"These ids stand for different questions in different sources, and were not paired: "
            f"{listed(reused)}. If only the wording differs, import with --pair-by-id."
        )
    for arm in arms:
        files = {(task, batch.path) for batch in arm.batches for task in batch.tasks}
        if len(files) > len({task for task, _ in files}):
            paths = list(dict.fromkeys(batch.path.name for batch in arm.batches))
            found.append(
                f"'{arm.name}' has the same tasks in more than one of {listed(paths)}, and they count "
                "as attempts. To compare those, give each as a source with a name in --arms."
            )
        found += [warning for batch in arm.batches for warning in batch.warnings]
    found = list(dict.fromkeys([*found, *(w for source in sources for w in source.warnings)]))
    more = len(found) - _MAX_WARNINGS
    return found[:_MAX_WARNINGS] + [f"The sources gave {more:,} more warnings."] * (more > 0)


def _related(batches: Sequence[Batch]) -> dict[str, str]:
    """Merges the batches' groups of related tasks into one map from task to group.

    Runs with different samples may know a group by different first tasks, so those are joined.
    """
    return join_groups(pair for batch in batches for pair in batch.related.items())


def _short_name(source: Source) -> str:
    """The source's name without its folders, which say who ran it and where."""
    return source.path.resolve().name


def _modified(path: Path) -> float:
    return path.stat().st_mtime
