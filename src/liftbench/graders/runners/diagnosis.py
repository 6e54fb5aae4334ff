"""Why a run of tests went wrong, where that is not simply a failing test."""

import re
from dataclasses import dataclass
from typing import Literal

from liftbench.graders.runners.runner import TestRun

Cause = Literal["timeout", "network_denied", "missing_dependency", "tests_not_collected"]

# The network comes first: a failed download is often followed by a missing module.
_SIGNS: dict[Cause, re.Pattern[str]] = {
    "timeout": re.compile(r"^panic: test timed out after"),
    "network_denied": re.compile(
        r"Temporary failure in name resolution|Name or service not known|nodename nor servname"
        r"|[Nn]etwork is unreachable|Could(?: not|n't) resolve host|UnknownHostException"
        r"|\b(?:EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b|dial tcp: lookup |failed to lookup address"
    ),
    "missing_dependency": re.compile(
        r"No module named |(?:PackageNotFoundError|DistributionNotFound): "
        r"|Cannot find (?:module|package) ['\"][^.]|Failed to (?:resolve import \"|load url )[^./]"
        r"|\bENOTCACHED\b|no required module provides package|missing go\.sum entry"
        r"|module lookup disabled|cannot find package \"|no matching package named"
        r"|--offline was specified|can't find crate for|error while loading shared libraries"
        r"|: (?:command )?not found$|launch: .{0,300}No such file or directory$"
    ),
}
_MAX_LINE = 300


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    evidence: str
    """One line, from the log where it has one."""


def diagnose(run: TestRun, earlier: TestRun | None = None) -> Diagnosis | None:
    """Finds why a run of tests went wrong, such as a timeout or a missing dependency.

    None for a run that passed, or whose tests ran and failed for reasons of their own. A module
    that the fix adds looks like a missing dependency, so ask about the run with the fix. A cause
    counts only if it shows more often than in the log of `earlier`.
    """
    if run.limit == "timeout":
        return Diagnosis("timeout", "the tests did not end in time")
    ran = run.having("passed") | run.having("failed")
    collected = not run.structured or (bool(ran) and not run.unloadable)
    if collected and run.exit_code == 0 and not run.having("failed"):
        return None
    lines = [line.strip() for line in run.log.splitlines() if line.strip()]
    earlier_lines = [line.strip() for line in earlier.log.splitlines()] if earlier else []
    for cause, sign in _SIGNS.items():
        found = list(filter(sign.search, lines))
        if len(found) > sum(1 for line in earlier_lines if sign.search(line)):
            return Diagnosis(cause, found[0][:_MAX_LINE])
    if collected:
        return None
    if run.unloadable:
        return Diagnosis("tests_not_collected", f"{run.unloadable[0]} failed to load")
    if run.tests:
        return Diagnosis("tests_not_collected", "every test was skipped")
    return Diagnosis("tests_not_collected", lines[-1][:_MAX_LINE] if lines else "no test ran")
