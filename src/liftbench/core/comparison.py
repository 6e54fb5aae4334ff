"""What the statistics say about a run. docs/statistics.md gives the methods."""

from dataclasses import dataclass
from typing import Literal

from liftbench.core.trial import Tokens

Verdict = Literal["helps", "hurts", "no_difference", "inconclusive", "invalid"]


@dataclass(frozen=True)
class Ratio:
    """An arm's figure divided by the control's. An end of the interval is None if it has no bound."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class ArmSummary:
    name: str
    passed: int
    failed: int
    errors: int
    rate: float | None
    """The mean over tasks of the share of scored attempts that passed. None if none was scored."""
    cost_usd: float | None
    """The cost of all trials, including errors. None if any cost is unknown."""
    tokens: Tokens
    seconds: float
    pass_at_k: dict[int, float]
    """The chance that any of k attempts passes, over tasks with at least k scored attempts."""
    pass_all_k: dict[int, float]
    """The chance that all of k attempts pass, over the same tasks."""
    error_rate: float
    """The share of errors. Trials that were cut short when the whole run stopped are not counted."""
    score: float | None = None
    """The mean over tasks of the mean score. Without partial credit it equals `rate`."""


@dataclass(frozen=True)
class Comparison:
    arm: str
    control: str
    tasks: int
    """The number of pairs: tasks on which both arms have a scored attempt."""
    lift: float | None
    """The absolute difference in mean score. None without pairs, like the interval and p-values."""
    low: float | None
    high: float | None
    p_value: float | None
    """It is corrected for the number of comparisons in the run."""
    verdict: Verdict
    p_unadjusted: float | None
    confidence: float
    """The level of this comparison's intervals: above 0.95 when the run has several."""
    wins: tuple[str, ...]
    """Tasks on which the arm's mean score is above the control's."""
    losses: tuple[str, ...]
    cost_ratio: Ratio | None
    """None if a cost is unknown or the control's total is 0. The other ratios follow the same rule."""
    token_ratio: Ratio | None
    time_ratio: Ratio | None
    more_tasks: int | None
    """About how many further tasks would settle an inconclusive verdict."""
    errors_could_change_verdict: bool
