"""The later keys of mcpbr's `summary`, for the arms baseline and mcp."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from liftbench.core.comparison import Comparison
from liftbench.core.trial import Trial
from liftbench.reports.report import Report


def later_keys(report: Report) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if "mcp" in report.arms:
        keys = {"tool_coverage": _coverage(report), "mcp_tool_stats": _tools(report.trials["mcp"])}
    if set(report.arms) == {"baseline", "mcp"}:
        mcp, baseline = report.arms["mcp"], report.arms["baseline"]
        more, extra = mcp.passed - baseline.passed, None
        if mcp.cost_usd is not None and baseline.cost_usd is not None:
            extra = mcp.cost_usd - baseline.cost_usd
        keys["cost_comparison"] = {
            "total_difference": extra,
            "cost_per_additional_resolution": None if extra is None or more <= 0 else extra / more,
        }
    if report.comparisons:
        keys["significance"] = significance(report.comparisons[0])
    return keys


def significance(each: Comparison) -> dict[str, Any]:
    """Our paired test, in place of mcpbr's unpaired chi-square."""
    sizes = {"small_sample": each.tasks < 30, "n_a": each.tasks, "n_b": each.tasks}
    is_significant = each.verdict != "invalid" and not (each.low or 0) <= 0 <= (each.high or 0)
    return {**asdict(each), "significant": is_significant, **sizes}


def tool_failures(trials: Sequence[Trial]) -> Counter[str]:
    return Counter(call.tool for trial in trials for call in trial.calls if call.error)


def _usage(trials: Sequence[Trial]) -> Counter[str]:
    usage: Counter[str] = Counter()
    for trial in trials:
        usage.update(trial.tool_usage)
    return usage


def _coverage(report: Report) -> dict[str, Any]:
    usage = _usage(report.trials["mcp"])
    servers = report.run.metadata["arms"]["mcp"]["servers"]
    available = {tool for server in servers for tool in server["tools"]} | set(usage)
    ranked = usage.most_common()
    return {
        "total_available": len(available),
        "total_used": len(usage),
        "coverage_rate": len(usage) / max(len(available), 1),
        "unused_tools": sorted(available - set(usage)),
        "most_used": dict(ranked[:10]),
        "least_used": dict(ranked[::-1][:10]),
        "all_tool_usage": dict(usage),
    }


def _tools(trials: Sequence[Trial]) -> dict[str, Any]:
    usage, failures = _usage(trials), tool_failures(trials)
    rate = failures.total() / max(usage.total(), 1)
    return {
        "total_tool_calls": usage.total(),
        "total_failures": failures.total(),
        "failure_rate": rate,
        "by_tool": {
            tool: {
                "total": calls,
                "succeeded": calls - failures[tool],
                "failed": failures[tool],
                "failure_rate": failures[tool] / max(calls, 1),
            }
            for tool, calls in usage.items()
        },
        "has_failures": bool(failures),
        "high_failure_rate": rate > 0.1,
    }
