"""What each tool adds: the arm that has it against the arm that lacks it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from liftbench.analysis.comparisons import compare
from liftbench.analysis.summaries import trials_by_arm
from liftbench.core.comparison import Comparison
from liftbench.core.trial import Run

ToolId = tuple[str, str]
"""The server's name and the tool's name."""


@dataclass(frozen=True)
class ToolGroup:
    """A tool, or a group of them that is hidden at once."""

    name: str
    tools: tuple[ToolId, ...]

    @property
    def arm(self) -> str:
        return f"without {self.name}"


@dataclass(frozen=True)
class ToolEffect:
    part: ToolGroup
    comparison: Comparison | None
    """None if no arm hid these tools."""
    calls: int
    failed_calls: int
    result_bytes: int
    """The total size of the text that these tools returned."""
    definition_bytes: int


def unused(survey: Run, arm: str) -> set[ToolId]:
    """The tools that the arm was offered and never called."""
    servers = survey.metadata["arms"][arm]["servers"]
    offered = {(server["name"], tool) for server in servers for tool in server["tools"]}
    trials = trials_by_arm(survey)[arm]
    return offered - {(call.server, call.tool) for trial in trials for call in trial.calls}


def tool_effects(
    run: Run, parts: Sequence[ToolGroup], sizes: Mapping[ToolId, int]
) -> list[ToolEffect]:
    """The effect of each tool or group, the most useful first. The control must have every tool."""
    trials = trials_by_arm(run)
    whole = run.arms[0]
    found = []
    for part in parts:
        comparison = None
        if part.arm in run.arms:
            # The other arms stay, without trials, so that the correction counts them all.
            others = [arm for arm in run.arms[1:] if arm != part.arm]
            pair = (*trials[whole], *trials[part.arm])
            comparison = compare(replace(run, arms=(part.arm, whole, *others), trials=pair))[0]
        calls = [c for t in trials[whole] for c in t.calls if (c.server, c.tool) in part.tools]
        found.append(
            ToolEffect(
                part,
                comparison,
                calls=len(calls),
                failed_calls=sum(call.error for call in calls),
                result_bytes=sum(call.text_bytes for call in calls),
                definition_bytes=sum(sizes.get(tool, 0) for tool in part.tools),
            )
        )
    return sorted(found, key=_rank)


def _rank(effect: ToolEffect) -> tuple[bool, float, int]:
    lift = effect.comparison.lift if effect.comparison else None
    return lift is None, -(lift or 0), -effect.definition_bytes
