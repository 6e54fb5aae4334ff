"""Computes each arm's profile from its stored trials."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, median, quantiles

from liftbench.core.profile import Memory, TrialProfile
from liftbench.core.trial import ToolCall, Trial
from liftbench.reports.report import Report


@dataclass(frozen=True)
class Latency:
    count: int
    avg_seconds: float
    min_seconds: float
    max_seconds: float
    p50_seconds: float
    p95_seconds: float
    p99_seconds: float
    total_seconds: float


@dataclass(frozen=True)
class ToolFigures(Latency):
    tool: str
    server: str | None
    errors: int
    error_rate: float


@dataclass(frozen=True)
class ResourceUse:
    """The start-up time and memory of the sandbox or of one server."""

    startup_seconds: float | None
    peak_rss_mb: float | None
    avg_rss_mb: float | None


@dataclass(frozen=True)
class ArmProfile:
    """One arm's figures for time, memory and tokens.

    Times are medians over the trials, so that one which built an image does not skew them.
    """

    trials: int
    profiled_trials: int
    tools: list[ToolFigures]
    """The tools that took the most time come first."""
    unused_tools: dict[str, list[str]]
    sandbox: ResourceUse | None
    sandbox_teardown_seconds: float | None
    servers: dict[str, ResourceUse]
    first_call_seconds: float | None
    between_calls_seconds: float | None
    tokens_per_trial: dict[str, float] | None


def arm_profiles(report: Report) -> dict[str, ArmProfile]:
    if not (report.run.metadata.get("profiled") or any(t.profile for t in report.run.trials)):
        return {}
    return {arm: _arm(report, arm, trials) for arm, trials in report.trials.items() if trials}


def latency(calls: Sequence[ToolCall]) -> Latency:
    times = [call.seconds for call in calls]
    # With the default method, a few calls would give a percentile above the slowest of them.
    cuts = quantiles(times, n=100, method="inclusive") if len(times) > 1 else times * 99
    figures = (fmean(times), min(times), max(times), cuts[49], cuts[94], cuts[98], sum(times))
    return Latency(len(times), *(round(figure, 4) for figure in figures))


def _arm(report: Report, arm: str, trials: Sequence[Trial]) -> ArmProfile:
    profiles = [trial.profile for trial in trials if trial.profile]
    tools = _tools(trials)
    used = {(each.server, each.tool) for each in tools}
    servers = report.servers(arm)
    # A suite records the tool that the model chose, and never runs it.
    if "suite" in report.run.metadata:
        used = {(server["name"], trial.extracted or "") for server in servers for trial in trials}
    unused = {
        server["name"]: [tool for tool in server["tools"] if (server["name"], tool) not in used]
        for server in servers
    }
    sandbox = _resource_use(
        [(each.sandbox_startup_seconds, each.sandbox_memory) for each in profiles]
    )
    return ArmProfile(
        trials=len(trials),
        profiled_trials=len(profiles),
        tools=tools,
        unused_tools={server: names for server, names in unused.items() if names},
        sandbox=None if sandbox.startup_seconds is None else sandbox,
        sandbox_teardown_seconds=_median(each.sandbox_teardown_seconds for each in profiles),
        servers=_servers(profiles),
        first_call_seconds=_median(each.first_call_seconds for each in profiles),
        between_calls_seconds=_median(each.between_calls_seconds for each in profiles),
        tokens_per_trial=_tokens(profiles),
    )


def _tools(trials: Sequence[Trial]) -> list[ToolFigures]:
    """Each tool's latency and errors, from all trials: they record their calls, profiled or not."""
    by_tool: dict[tuple[str | None, str], list[ToolCall]] = defaultdict(list)
    for call in (call for trial in trials for call in trial.calls):
        by_tool[call.server, call.tool].append(call)
    tools = []
    for (server, tool), calls in by_tool.items():
        errors = sum(call.error for call in calls)
        times, rate = asdict(latency(calls)), errors / len(calls)
        tools.append(ToolFigures(**times, tool=tool, server=server, errors=errors, error_rate=rate))
    return sorted(tools, key=lambda each: -each.total_seconds)


def _servers(profiles: Sequence[TrialProfile]) -> dict[str, ResourceUse]:
    measured = defaultdict(list)
    for name, server in (item for each in profiles for item in each.servers.items()):
        measured[name].append((server.startup_seconds, server.memory))
    return {name: _resource_use(each) for name, each in measured.items()}


def _resource_use(measured: Sequence[tuple[float | None, Memory | None]]) -> ResourceUse:
    startup = _median(seconds for seconds, _ in measured)
    if not (memories := [memory for _, memory in measured if memory]):
        return ResourceUse(startup, None, None)
    mean = fmean([m.avg_rss_mb for m in memories], [m.sample_count for m in memories])
    return ResourceUse(startup, max(m.peak_rss_mb for m in memories), round(mean, 1))


def _tokens(profiles: Sequence[TrialProfile]) -> dict[str, float] | None:
    if not (shares := [asdict(each.tokens) for each in profiles if each.tokens]):
        return None
    return {kind: round(fmean(each[kind] for each in shares), 1) for kind in shares[0]}


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(median(known), 4) if known else None
