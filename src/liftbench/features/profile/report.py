"""Shows each arm's profile, and what stands out in it, in a terminal and in the results file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import RenderableType

from liftbench.core.text import count
from liftbench.core.trial import ToolCall, Trial
from liftbench.features.profile.figures import ArmProfile, arm_profiles, latency
from liftbench.reports.layout import listed, table, text
from liftbench.reports.report import Report
from liftbench.reports.wording import duration, percent

_MAX_TOOLS = 10
Rows = Iterator[list[str]]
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


def show_profile(report: Report) -> Iterator[RenderableType]:
    profiles = [(report.label(arm), profile) for arm, profile in arm_profiles(report).items()]
    if not profiles:
        return
    yield from (text(""), text("Profile", "bold"))
    for rows_of, left, headers in (
        (_tool_rows, 2, ["Tool", "Calls", "Failed", "p50", "p95", "p99", "Total"]),
        (_memory_rows, 2, ["Part", "Start-up", "Peak memory", "Mean memory"]),
        (_pause_rows, 1, ["To first tool call", "Between calls"]),
        (_token_rows, 1, ["Definitions", "Arguments", "Results", "Subagents", "Other tokens"]),
    ):
        if rows := [[arm, *row] for arm, profile in profiles for row in rows_of(profile)]:
            yield from (table(["Arm", *headers], rows, left=left), text(""))
    for arm, profile in profiles:
        yield from (text(f"In '{arm}': {line}") for line in insights(profile))


def _tool_rows(profile: ArmProfile) -> Rows:
    for tool in profile.tools[:_MAX_TOOLS]:
        times = (tool.p50_seconds, tool.p95_seconds, tool.p99_seconds, tool.total_seconds)
        label = f"{tool.server}: {tool.tool}" if tool.server else tool.tool
        yield [label, f"{tool.count:,}", percent(tool.error_rate), *map(_time, times)]
    if rest := profile.tools[_MAX_TOOLS:]:
        calls, seconds = sum(t.count for t in rest), sum(t.total_seconds for t in rest)
        yield [f"and {len(rest):,} more", f"{calls:,}", "", "", "", "", _time(seconds)]


def _memory_rows(profile: ArmProfile) -> Rows:
    servers = {f"server {name}": part for name, part in profile.servers.items()}
    for name, part in {"sandbox": profile.sandbox, **servers}.items():
        if part:
            yield [name, _time(part.startup_seconds), _mb(part.peak_rss_mb), _mb(part.avg_rss_mb)]


def _pause_rows(profile: ArmProfile) -> Rows:
    if profile.first_call_seconds is not None:
        yield [_time(profile.first_call_seconds), _time(profile.between_calls_seconds)]


def _token_rows(profile: ArmProfile) -> Rows:
    if tokens := profile.tokens_per_trial:
        total = sum(tokens.values())
        yield [f"{each:,.0f} ({each / total:.0%})" for each in tokens.values()]


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return duration(seconds) if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _mb(size: float | None) -> str:
    return "-" if size is None else f"{size:,.0f} MB"


def insights(profile: ArmProfile) -> list[str]:
    return [
        line
        for part in (_coverage, _tools, _sandbox_and_servers, _tokens)
        for line in part(profile)
    ]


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


def _sandbox_and_servers(profile: ArmProfile) -> Iterator[str]:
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


def profile_section(report: Report) -> dict[str, Any]:
    arms = {
        arm: {**asdict(profile), "insights": insights(profile)}
        for arm, profile in arm_profiles(report).items()
    }
    return {"profile": arms} if arms else {}


def mcpbr_profiling(trial: Trial) -> dict[str, Any]:
    """A trial's profile under mcpbr's keys, or {} if it has none.

    As in mcpbr, memory and start-up times that were not measured are left out.
    """
    if (profile := trial.profile) is None:
        return {}
    by_tool: dict[str, list[ToolCall]] = defaultdict(list)
    for call in trial.calls:
        by_tool[call.tool].append(call)
    failed = sum(call.error for call in trial.calls)
    startups = [
        s.startup_seconds for s in profile.servers.values() if s.startup_seconds is not None
    ]
    optional = {
        "memory_profile": profile.memory and asdict(profile.memory),
        "docker_startup_seconds": profile.sandbox_startup_seconds,
        "docker_teardown_seconds": profile.sandbox_teardown_seconds,
        "mcp_server_startup_seconds": round(sum(startups), 4) if startups else None,
    }
    profiling = {
        "task_duration_seconds": trial.seconds,
        "tool_call_latencies": {tool: asdict(latency(calls)) for tool, calls in by_tool.items()},
        "time_to_first_tool_seconds": profile.first_call_seconds,
        "tool_switching_overhead_seconds": profile.between_calls_seconds or 0.0,
        "total_tool_calls": len(trial.calls),
        "successful_tool_calls": len(trial.calls) - failed,
        "failed_tool_calls": failed,
        **{key: value for key, value in optional.items() if value is not None},
    }
    return {"profiling": profiling}
