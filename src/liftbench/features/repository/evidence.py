"""Works out what repeated runs of a task's tests, before and after its fix, prove."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from textwrap import shorten

from liftbench.features.repository.proofs import Proof
from liftbench.graders.runners.diagnosis import diagnose
from liftbench.graders.runners.runner import TestRun

DIAGNOSES = {
    "base_already_passes": "no test fails before the fix and passes after it",
    "gold_still_fails": "the tests fail with the fix too",
    "gold_ran_fewer": "tests that passed before the fix do not run after it",
    "flaky": "the only tests that tell the fix apart give changing results",
    "tests_not_collected": "no test ran",
    "missing_dependency": "the environment lacks something that the tests need",
    "network_denied": "the tests need the network; set verify.allow_hosts or verify.network",
    "timeout": "the tests did not end in time",
    "patch_conflict": "a patch does not apply to the base commit",
    "setup_failed": "a step of verify.setup failed",
    "prompt_leaks": "the prompt gives the answer away; see `liftbench task lint`",
    "prompt_says_too_little": "nobody could tell from the prompt what the hidden tests want",
    "reverses_visible_tests": "the hidden tests contradict visible ones, and the prompt does not say how",
    "environment_failed": "the environment could not be built",
}
_DETAIL_LINES, _DETAIL_WIDTH = 8, 300


def invalid(proof: Proof, diagnosis: str, detail: str) -> Proof:
    """The proof, marked invalid with this diagnosis and the last lines of the detail.

    No line is cut inside a word.
    """
    lines = [line for line in detail.splitlines() if line.strip()][-_DETAIL_LINES:]
    kept = "\n".join(shorten(line, _DETAIL_WIDTH, break_on_hyphens=False) for line in lines)
    return replace(proof, diagnosis=diagnosis, detail=kept or None)


def fault_of(run: TestRun) -> tuple[str, str] | None:
    """Returns a diagnosis and detail if a run with the fix already shows the task is invalid."""
    if (
        run.finished and run.having("passed")
        if run.structured
        else run.exit_code == 0 and not run.limit
    ):
        return None
    if found := diagnose(run):
        return found.cause, found.evidence
    if run.limit:
        return "gold_still_fails", f"stopped at its {run.limit} limit"
    return "gold_still_fails", ", ".join(sorted(run.having("failed"))[:3]) or run.log


def judge_runs(
    proof: Proof,
    fixed: Sequence[TestRun],
    unfixed: Sequence[TestRun],
    tests_patch: str = "",
    untouched: TestRun | None = None,
) -> Proof:
    """Fills in the proof from test runs with the fix (`fixed`) and without it (`unfixed`).

    Neither may be empty. `untouched` is a run that has neither the fix nor its tests.
    """
    if fault := next(filter(None, map(fault_of, fixed)), None):
        return invalid(proof, *(fault if fault_of(fixed[0]) else ("flaky", fault[1])))
    if not fixed[0].structured:
        failed = [bool(run.exit_code or run.limit) for run in unfixed]
        proof = replace(proof, reference_passed=True, base_failed=all(failed))
        return (
            proof
            if all(failed)
            else invalid(proof, "flaky" if any(failed) else "base_already_passes", "")
        )
    after, ever_after = _passes(fixed)
    before, ever_before = _passes(unfixed)
    flips = _fail_to_pass(after - ever_before, unfixed, tests_patch)
    failing = fixed[0].having("failed") - ever_after
    cut_short = [run for run in unfixed if not run.finished]
    not_reached = {name for run in cut_short for name in after - flips if name not in run.tests}
    proof = replace(
        proof,
        base_failed=bool(flips or unfixed[0].having("failed")),
        reference_passed=bool(flips) or not (failing or fixed[0].unloadable),
        fail_to_pass=tuple(sorted(flips)),
        pass_to_pass=tuple(sorted(after & before)),
        not_reached=tuple(sorted(not_reached)),
        flaky=tuple(sorted((ever_after - after) | (ever_before - before - not_reached))),
        still_failing=tuple(sorted(failing)),
    )
    if flips:
        return proof
    if ever_after.intersection(proof.flaky):
        return invalid(proof, "flaky", ", ".join(proof.flaky[:3]))
    if fault := _fault_in_changed_tests(fixed[0], failing, tests_patch, untouched):
        return invalid(proof, *fault)
    if gone := sorted(before - set(fixed[0].tests)):
        return invalid(proof, "gold_ran_fewer", ", ".join(gone[:3]))
    return invalid(replace(proof, reference_passed=True), "base_already_passes", "")


def named_in(patch: str, tests: Iterable[str]) -> frozenset[str]:
    """The tests whose own name, without its file, class and parameters, is in a changed line."""
    changed = "\n".join(line for line in patch.splitlines() if line.startswith(("+", "-")))

    def is_named(test: str) -> bool:
        separators = "::| > " if "::" in test else r"\."
        name = re.split(separators, test.partition("[")[0])[-1]
        return name in changed and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", changed))

    return frozenset(filter(is_named, tests))


def _fault_in_changed_tests(
    run: TestRun, failing: frozenset[str], tests_patch: str, untouched: TestRun | None
) -> tuple[str, str] | None:
    """A diagnosis and detail if tests that bear on the change fail, or do not load, with the fix.

    Tests that failed before the change, and that it does not touch, say nothing about it.
    """
    failed_before = failing & untouched.having("failed") if untouched else frozenset()
    edited = named_in(tests_patch, failed_before)
    relevant = (failing - failed_before) | edited
    if not (relevant or run.unloadable):
        return None
    if found := diagnose(run, None if edited or not failed_before else untouched):
        return found.cause, found.evidence
    return "gold_still_fails", ", ".join(sorted(relevant)[:3])


def _fail_to_pass(
    gained: frozenset[str], unfixed: Sequence[TestRun], tests_patch: str
) -> frozenset[str]:
    """Which of the tests that pass only with the fix are known to fail without it."""
    seen = frozenset(name for name in gained if any(name in run.tests for run in unfixed))
    if any(not run.finished for run in unfixed):
        # Most of the absent ones were never started. Not every runner says which one hung.
        return seen or named_in(tests_patch, gained) or gained
    if any(run.unloadable for run in unfixed):
        return gained
    # A test that was merely absent may be named after the fix's own data, which no agent knows.
    return seen or (gained if all(run.having("failed") for run in unfixed) else frozenset())


def _passes(runs: Sequence[TestRun]) -> tuple[frozenset[str], frozenset[str]]:
    """The tests that passed every time, and those that ever did."""
    first, *rest = (run.having("passed") for run in runs)
    return first.intersection(*rest), first.union(*rest)
