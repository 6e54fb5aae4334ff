"""Adds mcpbr's keys to the results file, for programs that read mcpbr's results."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from liftbench.core.comparison import ArmSummary, Comparison
from liftbench.core.trial import Run, Tests, Trial
from liftbench.features.profile.report import mcpbr_profiling
from liftbench.reports.report import Report

_STANDARD_ARMS = {"baseline", "mcp"}
_COMPARISON_ARMS = {"baseline", "mcp_server_a", "mcp_server_b"}
_NO_COSTS = {"cost_per_task": None, "cost_per_resolved": None}


def _applies(report: Report) -> bool:
    return set(report.run.arms) <= _STANDARD_ARMS or set(report.run.arms) <= _COMPARISON_ARMS


def metadata(report: Report) -> dict[str, Any]:
    if not _applies(report):
        return {}
    facts = report.run.metadata
    arm = facts["arms"][report.run.arms[-1]]
    provider, _, model = (arm["model"] or "").partition("/")
    config = {
        "model": model or None,
        "provider": provider or None,
        "agent_harness": arm["agent"],
        "benchmark": facts["benchmark"],
        "dataset": facts["dataset"],
        "sample_size": facts["tasks"],
        "timeout_seconds": facts["limits"]["timeout_seconds"],
        "max_iterations": facts["limits"]["max_iterations"],
        "cybergym_level": _level(facts),
        "budget": facts["budget"],
        "budget_exceeded": report.run.stopped == "budget",
        "comparison_mode": report.head_to_head is not None,
    }
    compared = {
        name: {"name": server["name"], **report.server_command(name)}
        for name in sorted(_COMPARISON_ARMS - _STANDARD_ARMS)
        for server in facts["arms"].get(name, {}).get("servers", ())[:1]
    }
    server = next(filter(None, (report.server_command(arm) for arm in report.run.arms)), None)
    return {"config": config, "mcp_server": server, **compared, "incremental": _incremental(report)}


def _level(facts: dict[str, Any]) -> int | None:
    options = facts.get("settings", {}).get("benchmark_options") or {}
    level = options.get("level", facts.get("cybergym_level", 1))
    return int(level) if facts["benchmark"] == "cybergym" else None


def _incremental(report: Report) -> dict[str, Any]:
    run = report.run
    if all(trial.run in (run.id, "") for trial in run.trials):
        return {"enabled": False}
    tasks = {trial.task for trial in run.trials}
    fresh = {trial.task for trial in run.trials if trial.run == run.id}
    return {
        "enabled": True,
        "total_tasks": len(tasks),
        "cached_tasks": len(tasks - fresh),
        "evaluated_tasks": len(fresh),
        "resumed_from": None,
    }


def sections(report: Report) -> dict[str, Any]:
    if not _applies(report):
        return {}
    summary: dict[str, Any] = {name: _arm(arm) for name, arm in report.arms.items()}
    if pair := report.head_to_head:
        for name in (pair.arm, pair.control):
            summary[name].update(_server(report, name))
        summary["comparison"] = _head_to_head(report, pair)
    else:
        for name in sorted(_STANDARD_ARMS - set(summary)):
            summary[name] = {"resolved": 0, "total": 0, "rate": 0, "total_cost": 0.0, **_NO_COSTS}
        ran_both = set(report.arms) == _STANDARD_ARMS
        rates = (summary["mcp"]["rate"], summary["baseline"]["rate"])
        gain = _relative(*rates) if ran_both else None
        summary["improvement"] = "N/A" if gain is None else f"{gain:+.1f}%"
        summary |= _statistics(report)
    return {"summary": summary, "tasks": _tasks(report.run)}


def _tasks(run: Run) -> Iterator[dict[str, Any]]:
    """mcpbr's entry for each task. It holds each arm's first attempt, as mcpbr makes only one."""
    firsts: dict[str, tuple[Trial, ...]] = defaultdict(tuple)  # A dict each takes far more memory.
    for trial in sorted(run.trials, key=lambda trial: trial.attempt):
        if all(first.arm != trial.arm for first in firsts[trial.task]):
            firsts[trial.task] += (trial,)
    knows_patches = "imported_from" not in run.metadata
    for task, trials in firsts.items():
        entries = {t.arm: _trial(t) | (_patch(t) if knows_patches else {}) for t in trials}
        yield {"instance_id": task, **entries}


def _relative(rate: float, base: float) -> float | None:
    return (rate - base) / base * 100 if base else None


def _arm(arm: ArmSummary) -> dict[str, Any]:
    total, cost = arm.passed + arm.failed, arm.cost_usd
    return {
        "resolved": arm.passed,
        "total": total,
        "rate": arm.rate or 0,
        "total_cost": cost,
        "cost_per_task": cost / total if cost is not None and total else None,
        "cost_per_resolved": cost / arm.passed if cost is not None and arm.passed else None,
    }


def _server(report: Report, name: str) -> dict[str, Any]:
    arm = report.arms[name]
    servers = report.run.metadata["arms"][name]["servers"]
    return {
        "name": servers[0]["name"] if servers else name,
        "resolution_rate": arm.rate or 0,
        "cost": arm.cost_usd,
        "tool_calls": sum(len(trial.calls) for trial in report.trials[name]),
    }


def _head_to_head(report: Report, pair: Comparison) -> dict[str, Any]:
    a, b = report.arms[pair.arm], report.arms[pair.control]

    def tasks(status: str) -> set[str]:
        a_side, b_side = (
            {t.task for t in report.trials[arm.name] if t.status == status} for arm in (a, b)
        )
        return (a_side & b_side).difference(pair.wins, pair.losses)

    return {
        "a_vs_b_delta": a.passed - b.passed,
        "a_vs_b_improvement_pct": _relative(a.rate or 0, b.rate or 0),
        "a_unique_wins": pair.wins,
        "b_unique_wins": pair.losses,
        "both_wins": sorted(tasks("passed")),
        "both_fail": sorted(tasks("failed") - tasks("passed")),
        "significance": significance(pair),
    }


def _patch(trial: Trial) -> dict[str, Any]:
    if trial.patch is None:
        return {"patch_generated": False, "patch_applied": False}
    tests = trial.tests or Tests()
    lists = {"fail_to_pass": tests.fail_to_pass, "pass_to_pass": tests.pass_to_pass}
    counts = {
        key: {"passed": [*results.values()].count("passed"), "total": len(results)}
        for key, results in lists.items()
    }
    return {"patch_generated": trial.patch.bytes > 0, "patch_applied": tests.applied, **counts}


def _trial(trial: Trial) -> dict[str, Any]:
    tokens = trial.tokens
    return {
        "resolved": trial.status == "passed",
        "tokens": {"input": tokens.total - tokens.output, "output": tokens.output},
        "iterations": trial.turns,
        "tool_calls": sum(trial.tool_usage.values()),
        "tool_usage": trial.tool_usage,
        "cost": trial.cost_usd,
        "runtime_seconds": trial.seconds,
        **({"tool_failures": failures} if (failures := tool_failures([trial])) else {}),
        **mcpbr_profiling(trial),
        **({"error": trial.detail} if trial.status == "error" else {}),
        **({"status": "timeout"} if "timeout" in trial.flags else {}),
    }


def _statistics(report: Report) -> dict[str, Any]:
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
    """The comparison under mcpbr's keys. It is our paired test, not mcpbr's unpaired chi-square."""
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
