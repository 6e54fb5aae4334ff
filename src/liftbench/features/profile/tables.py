"""The profile, for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from liftbench.features.profile.figures import ArmProfile, arm_profiles
from liftbench.features.profile.insights import insights, tool_label
from liftbench.reports.layout import table, text
from liftbench.reports.report import Report
from liftbench.reports.wording import duration, percent

_MAX_TOOLS = 10
Rows = Iterator[list[str]]


def show_profile(report: Report) -> Iterator[RenderableType]:
    """Nothing for a run without --profile."""
    profiles = [(report.label(arm), profile) for arm, profile in arm_profiles(report).items()]
    if not profiles:
        return
    yield from (text(""), text("Profile", "bold"))
    for rows_of, left, headers in (
        (_tools, 2, ["Tool", "Calls", "Failed", "p50", "p95", "p99", "Total"]),
        (_places, 2, ["Part", "Start-up", "Peak memory", "Mean memory"]),
        (_pauses, 1, ["To first tool call", "Between calls"]),
        (_tokens, 1, ["Definitions", "Arguments", "Results", "Subagents", "Other tokens"]),
    ):
        if rows := [[arm, *row] for arm, profile in profiles for row in rows_of(profile)]:
            yield from (table(["Arm", *headers], rows, left=left), text(""))
    for arm, profile in profiles:
        yield from (text(f"{arm}: {line}") for line in insights(profile))


def _tools(profile: ArmProfile) -> Rows:
    for tool in profile.tools[:_MAX_TOOLS]:
        times = (tool.p50_seconds, tool.p95_seconds, tool.p99_seconds, tool.total_seconds)
        yield [tool_label(tool), f"{tool.count:,}", percent(tool.error_rate), *map(_time, times)]
    if rest := profile.tools[_MAX_TOOLS:]:
        calls, seconds = sum(t.count for t in rest), sum(t.total_seconds for t in rest)
        yield [f"and {len(rest):,} more", f"{calls:,}", "", "", "", "", _time(seconds)]


def _places(profile: ArmProfile) -> Rows:
    servers = {f"server {name}": part for name, part in profile.servers.items()}
    for name, part in {"sandbox": profile.sandbox, **servers}.items():
        if part:
            yield [name, _time(part.startup_seconds), _mb(part.peak_rss_mb), _mb(part.avg_rss_mb)]


def _pauses(profile: ArmProfile) -> Rows:
    if profile.first_call_seconds is not None:
        yield [_time(profile.first_call_seconds), _time(profile.between_calls_seconds)]


def _tokens(profile: ArmProfile) -> Rows:
    if tokens := profile.tokens_per_trial:
        total = sum(tokens.values())
        yield [f"{each:,.0f} ({each / total:.0%})" for each in tokens.values()]


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return duration(seconds) if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _mb(size: float | None) -> str:
    return "-" if size is None else f"{size:,.0f} MB"
