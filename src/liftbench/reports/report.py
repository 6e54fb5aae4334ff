"""The figures that every report shows, computed once from a stored run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from liftbench import analysis
from liftbench.analysis.next_step import NextStep, next_step
from liftbench.analysis.sequential import ArmProgress, extent, replay, sequence_of, trials_read
from liftbench.analysis.summaries import summarize_arms, trials_by_arm
from liftbench.core.causes import MAX_ERROR_RATE
from liftbench.core.comparison import ArmSummary, Comparison, Leaderboard
from liftbench.core.text import in_quotes
from liftbench.core.trial import Run, Trial
from liftbench.reports.leads import Leads
from liftbench.reports.next_command import with_command


@dataclass(frozen=True)
class ArmStop:
    """Where one arm of a sequential run stopped, and whether it was decided there."""

    decided: bool
    tasks: int
    """How many tasks of the planned order the verdict rests on."""
    attempts: int
    """How many attempts at each of those tasks it rests on."""
    trials_after: int
    """The arm's later trials. They are kept, and are no part of the verdict."""


@dataclass(frozen=True)
class Savings:
    """The trials and money that a sequential run saved by stopping early."""

    tasks_planned: int
    trials_planned: int
    trials_saved: int
    """Trials that never began, because their arm was decided."""
    usd_saved: float | None
    """Estimated from each arm's mean cost. None if that is unknown."""
    trials_after: int
    """Trials past the stopping points, in all arms including the control."""
    extends: str | None
    tasks_left_out: int
    """The tasks of the fixed-size run that this one extends."""
    arms: dict[str, ArmStop]


def savings_of(run: Run) -> Savings | None:
    """What a sequential run saved by stopping early. None for a run of fixed size."""
    if not (sequence := sequence_of(run)):
        return None
    trials, readings = trials_by_arm(run), replay(run)

    def stop(arm: str, decided: bool, reading: ArmProgress) -> ArmStop:
        later = len(trials[arm]) - len(trials_read(run, reading, trials[arm]))
        return ArmStop(decided, reading.tasks, reading.attempts, later)

    arms = {arm: stop(arm, each.is_decided, each) for arm, each in readings.items()}
    all_decided = all(each.decided for each in arms.values())
    control = stop(run.arms[0], all_decided, max(readings.values(), key=extent))
    stops, per_arm = {run.arms[0]: control, **arms}, len(sequence.order) * run.attempts
    saved = {arm: per_arm - len(trials[arm]) for arm, each in stops.items() if each.decided}
    summaries = summarize_arms(run)
    costs = {arm: summaries[arm].cost_usd for arm in saved if saved[arm]}
    usd = sum(saved[arm] * (cost or 0.0) / len(trials[arm]) for arm, cost in costs.items())
    return Savings(
        tasks_planned=len(sequence.order),
        trials_planned=per_arm * len(run.arms),
        trials_saved=sum(saved.values()),
        usd_saved=None if None in costs.values() else usd,
        trials_after=sum(each.trials_after for each in stops.values()),
        extends=sequence.extends,
        tasks_left_out=len(sequence.left_out),
        arms=arms,
    )


UNNAMED_BENCHMARK = "unnamed benchmark"
"""Stands in where imported results name only their dataset, as mcpbr's early files do."""
UNKNOWN_AGENT = "unknown"


def is_error(trial: Trial) -> bool:
    """A trial that was left ungraded on purpose has no score, but is not an error."""
    return trial.status == "error" and trial.reason != "not_graded"


@dataclass(frozen=True)
class Report:
    run: Run

    @cached_property
    def arms(self) -> dict[str, ArmSummary]:
        return analysis.summarize_arms(self.run)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return analysis.compare(self.run) if self.is_graded else []

    @cached_property
    def next_step(self) -> NextStep | None:
        step = next_step(self.run, self.comparisons)
        return step and with_command(step, self.run)

    @cached_property
    def leaderboard(self) -> Leaderboard | None:
        is_wanted = len(self.run.arms) > 2 or self.run.metadata.get("evaluation")
        return analysis.leaderboard(self.run) if is_wanted and self.is_graded else None

    @cached_property
    def savings(self) -> Savings | None:
        """What a sequential run saved by stopping early. None for a run of fixed size."""
        return savings_of(self.run)

    @cached_property
    def leads(self) -> Leads:
        """Always empty here: leads come from trajectories, which only a `RunRecord` can read."""
        return Leads()

    @property
    def is_imported(self) -> bool:
        return "imported_from" in self.run.metadata

    @property
    def search_note(self) -> str | None:
        """The caveat for a run that is one step of the search of `liftbench tune`, or else None."""
        tuning = self.run.metadata.get("tuning")
        if not isinstance(tuning, dict) or tuning.get("part") == "sealed":
            return None
        return (
            f"This is one search step of tuning {tuning.get('id')}, and not a result. "
            "Only the test on the sealed tasks tells whether the tuning helped."
        )

    @property
    def is_graded(self) -> bool:
        return bool(self.run.metadata.get("graded", True))

    @cached_property
    def has_partial_credit(self) -> bool:
        """If so, lifts and the leaderboard use mean scores rather than pass rates."""
        return any(
            trial.score not in (None, float(trial.status == "passed")) for trial in self.run.trials
        )

    @cached_property
    def head_to_head(self) -> Comparison | None:
        """Server A against server B, for mcpbr's comparison_mode."""
        pair = ("mcp_server_b", "mcp_server_a")
        if not (self.is_graded and set(pair) <= set(self.run.arms)):
            return None
        return analysis.compare(replace(self.run, arms=pair))[0]

    @cached_property
    def trials(self) -> dict[str, list[Trial]]:
        return trials_by_arm(self.run)

    def servers(self, arm: str) -> list[dict[str, Any]]:
        """What the run stored about the arm's servers. Imported results may have nothing."""
        return list(self.run.metadata.get("arms", {}).get(arm, {}).get("servers", ()))

    def label(self, arm: str) -> str:
        """Shows the server's name in place of mcpbr's fixed arm names, which say little."""
        servers = self.servers(arm)
        if arm.startswith("mcp_server_") and servers and servers[0]["name"] != arm:
            return f"{servers[0]['name']} ({arm[-1].upper()})"
        return arm

    def named(self, arm: str) -> str:
        """The arm's label, quoted for use in a sentence."""
        return in_quotes(self.label(arm))

    def server_command(self, arm: str) -> dict[str, Any]:
        """The command of the arm's first server. Early runs stored it by the server's name."""
        facts = self.run.metadata
        for server in facts["arms"][arm]["servers"]:
            given = server if "args" in server else facts["server_commands"].get(server["name"], {})
            return {key: given[key] for key in ("command", "args") if key in given}
        return {}

    @property
    def exit_code(self) -> int:
        if self.run.stopped == "interrupted":
            return 130
        too_many_errors = any(
            sum(map(is_error, trials)) > MAX_ERROR_RATE * len(trials)
            for trials in self.trials.values()
        )
        # In a sequential run, errors after a stop do no harm, and earlier ones void the verdict.
        if self.savings:
            too_many_errors = False
        invalid = any(each.verdict == "invalid" for each in self.comparisons)
        return 3 if self.run.stopped or too_many_errors or invalid else 0
