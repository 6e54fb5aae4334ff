"""A run's arms in order of merit. docs/evaluations.md gives the methods."""

from dataclasses import dataclass
from typing import Literal

Standing = Literal["leader", "not_told_apart", "behind"]


@dataclass(frozen=True)
class Entry:
    """One arm's row. Each figure is a mean over tasks of the mean over their scored attempts."""

    arm: str
    rank: int
    """It goes by the rate alone, so arms with equal rates share a rank."""
    rate: float
    """The mean score, which without partial credit is the pass rate."""
    low: float
    high: float
    cost_usd: float | None
    """None if any of those trials' costs is unknown."""
    tokens: float
    patch_lines: float | None
    """Lines added plus lines removed. None if no patch was captured."""
    seconds: float
    standing: Standing
    p_value: float | None
    """The test of this arm against the leader, corrected for all pairs of arms."""
    errors_could_change_standing: bool
    on_frontier: bool | None
    """Whether no other arm passes as much for less, or more for as much. None without a cost."""


@dataclass(frozen=True)
class Leaderboard:
    tasks: int
    """The number of tasks on which every ranked arm has a scored attempt."""
    tasks_left_out: int
    entries: tuple[Entry, ...]
    unranked: tuple[str, ...]
    """Arms with no scored trial, or with too many errors to be judged."""
