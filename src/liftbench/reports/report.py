"""A run with its statistics, which every format starts from."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from liftbench import analysis
from liftbench.core.causes import MAX_ERROR_RATE
from liftbench.core.comparison import ArmSummary, Comparison
from liftbench.core.leaderboard import Leaderboard
from liftbench.core.trial import Run, Trial
from liftbench.reports.savings import Savings, savings_of

UNNAMED_BENCHMARK = "unnamed benchmark"
"""Stands in where imported results name only their dataset, as mcpbr's early files do."""


def is_error(trial: Trial) -> bool:
    """One that was left ungraded on purpose has no score, but nothing went wrong."""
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
    def leaderboard(self) -> Leaderboard | None:
        is_wanted = len(self.run.arms) > 2 or self.run.metadata.get("evaluation")
        return analysis.leaderboard(self.run) if is_wanted and self.is_graded else None

    @cached_property
    def savings(self) -> Savings | None:
        """None for a run of fixed size."""
        return savings_of(self.run)

    @property
    def is_graded(self) -> bool:
        return bool(self.run.metadata.get("graded", True))

    @cached_property
    def has_partial_credit(self) -> bool:
        """Lifts and the leaderboard are then in mean scores, which the pass rates do not show."""
        return any(
            trial.score not in (None, float(trial.status == "passed")) for trial in self.run.trials
        )

    @cached_property
    def head_to_head(self) -> Comparison | None:
        """What mcpbr's comparison_mode is after: server A against server B."""
        pair = ("mcp_server_b", "mcp_server_a")
        if not (self.is_graded and set(pair) <= set(self.run.arms)):
            return None
        return analysis.compare(replace(self.run, arms=pair))[0]

    @cached_property
    def trials(self) -> dict[str, list[Trial]]:
        by_arm = defaultdict(list)
        for trial in self.run.trials:
            by_arm[trial.arm].append(trial)
        return {arm: by_arm[arm] for arm in self.run.arms}

    def label(self, arm: str) -> str:
        """mcpbr's fixed arm names say less than the names of their servers."""
        servers = self.run.metadata.get("arms", {}).get(arm, {}).get("servers", [])
        if arm.startswith("mcp_server_") and servers and servers[0]["name"] != arm:
            return f"{servers[0]['name']} ({arm[-1].upper()})"
        return arm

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
        if (
            self.savings
        ):  # Errors after a stop spoil nothing, and the others make a verdict invalid.
            too_many_errors = False
        invalid = any(each.verdict == "invalid" for each in self.comparisons)
        return 3 if self.run.stopped or too_many_errors or invalid else 0
