"""What stands out in an arm's profile, in plain words."""

from collections.abc import Iterator

from liftbench.core.text import count
from liftbench.features.profile.figures import ArmProfile, ToolFigures
from liftbench.reports.layout import listed
from liftbench.reports.wording import duration, percent

_SLOW_CALL_SECONDS = 1
_SLOW_SANDBOX_SECONDS = 5
_SLOW_SERVER_SECONDS = 2
_SLOW_FIRST_CALL_SECONDS = 15
_HIGH_MB = 1000
_HIGH_ERROR_RATE = 0.1
_MAX_FAILING = 3
_LARGE_SHARE = 0.3
_SPENT_ON = {
    "definitions": "tool definitions, which are sent with every call",
    "arguments": "the arguments of tool calls",
    "results": "tool results, which are sent again with every later call",
    "subagents": "subagents",
}


def insights(profile: ArmProfile) -> list[str]:
    return [line for part in (_coverage, _tools, _places, _tokens) for line in part(profile)]


def tool_label(tool: ToolFigures) -> str:
    return f"{tool.server}: {tool.tool}" if tool.server else tool.tool


def _coverage(profile: ArmProfile) -> Iterator[str]:
    if missing := profile.trials - profile.profiled_trials:
        yield (
            f"{missing:,} of {count(profile.trials, 'trial')} ran without --profile. "
            "Only their tool calls are counted."
        )


def _tools(profile: ArmProfile) -> Iterator[str]:
    slowest = max(profile.tools, key=lambda tool: tool.avg_seconds, default=None)
    if slowest and slowest.avg_seconds >= _SLOW_CALL_SECONDS:
        yield (
            f"The slowest tool is {slowest.tool}: {duration(slowest.avg_seconds)} on average, "
            f"{duration(slowest.p95_seconds)} at p95."
        )
    failing = [tool for tool in profile.tools if tool.error_rate > _HIGH_ERROR_RATE]
    for tool in sorted(failing, key=lambda tool: -tool.errors)[:_MAX_FAILING]:
        yield f"The tool {tool.tool} failed in {tool.errors:,} of {count(tool.count, 'call')}."
    for server, names in profile.unused_tools.items():
        yield f"Server {server} has {count(len(names), 'tool')} that no trial called: {listed(names)}."
    if (seconds := profile.first_call_seconds or 0) > _SLOW_FIRST_CALL_SECONDS:
        yield f"The first tool call comes only after {duration(seconds)}."


def _places(profile: ArmProfile) -> Iterator[str]:
    places = [
        (f"Server {name}", each, _SLOW_SERVER_SECONDS) for name, each in profile.servers.items()
    ]
    if profile.sandbox:
        places.append(("The sandbox", profile.sandbox, _SLOW_SANDBOX_SECONDS))
    for name, part, slow in places:
        if (seconds := part.startup_seconds or 0) > slow:
            yield f"{name} takes {duration(seconds)} to start in each trial."
        if (peak := part.peak_rss_mb or 0) > _HIGH_MB:
            yield f"{name} held up to {peak:,.0f} MB."


def _tokens(profile: ArmProfile) -> Iterator[str]:
    tokens = profile.tokens_per_trial or {}
    for kind, words in _SPENT_ON.items():
        if tokens and (share := tokens[kind] / sum(tokens.values())) >= _LARGE_SHARE:
            yield f"About {percent(round(share, 2))} of the tokens went to {words}."
