"""The profile in the results file."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from liftbench.core.trial import ToolCall, Trial
from liftbench.features.profile.figures import arm_profiles, latency
from liftbench.features.profile.insights import insights
from liftbench.reports.report import Report


def profile_section(report: Report) -> dict[str, Any]:
    """Empty for a run without --profile."""
    arms = {
        arm: {**asdict(profile), "insights": insights(profile)}
        for arm, profile in arm_profiles(report).items()
    }
    return {"profile": arms} if arms else {}


def mcpbr_profiling(trial: Trial) -> dict[str, Any]:
    """As in mcpbr, memory and start-up times that were not measured are left out."""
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
