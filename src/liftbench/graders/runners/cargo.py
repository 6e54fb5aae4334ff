"""cargo test. Stable Rust has no report for machines, so its text is read and cross-checked."""

import re
from collections import Counter

from liftbench.graders.runners.runner import (
    Runner,
    RunnerReport,
    Selection,
    Status,
    TouchedFiles,
    folders_above,
    inside,
)

_STATUSES: dict[str, Status] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_TARGET = re.compile(
    r"^ +(?:Running .*?(?<![\w-])([\w-]+)-[0-9a-f]{16}\b.*|Doc-tests (\S+))$", re.MULTILINE
)
_PLAN = re.compile(r"^running (\d{1,9}) tests?$", re.MULTILINE)
_RESULT = re.compile(r"^test (.+?) \.\.\. (ok|FAILED|ignored)(?:, .*)?$", re.MULTILINE)
_SUMMARY = re.compile(
    r"^test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored", re.MULTILINE
)
_PRINTED_BY_TESTS = re.compile(r"^(?:failures|successes):$", re.MULTILINE)
# A doctest's line number moves with any edit above it.
_NOT_OF_THE_NAME = re.compile(r" \(line \d+\)| - should panic$")
_NOT_BUILT = re.compile(r"^error: could not compile `([^`]+)`( \(.*?\))?", re.MULTILINE)


def _targets(change: TouchedFiles) -> list[Selection]:
    """The cargo targets that the change touches, each to be run by itself.

    One that does not compile would otherwise stop the others.
    """
    exact, around = set(), set()
    for path in change.touched:
        crates = (each for each in folders_above(path) if inside(each, "Cargo.toml") in change.tree)
        if (crate := next(crates, None)) is None:
            continue
        top, _, rest = path.removeprefix(inside(crate, "")).partition("/")
        name = rest.partition("/")[0].removesuffix(".rs")
        roots = (inside(crate, f"tests/{name}.rs"), inside(crate, f"tests/{name}/main.rs"))
        if top == "tests" and any(root in change.tree for root in roots):
            exact.add((crate, f"--test={name}"))
        elif top == "src":
            exact.add((crate, "--lib" if inside(crate, "src/lib.rs") in change.tree else "--bins"))
        elif path in change.tree or not path.endswith(".rs"):
            around.add((crate, "--tests"))
    return [Selection([target], crate) for crate, target in sorted(exact or around)]


def read_cargo(text: str) -> RunnerReport:
    _, *parts = _TARGET.split(text)
    unloadable = ["".join(found) for found in _NOT_BUILT.findall(text)]
    report = RunnerReport(unloadable=unloadable, finished=bool(parts or unloadable), log=text)
    for binary, documented, output in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        # Doctests come in several batches under one heading.
        _, *batches = _PLAN.split(output)
        report.finished &= bool(batches)
        for planned, lines in zip(batches[::2], batches[1::2], strict=True):
            tests, adds_up = _read_batch(int(planned), lines)
            report.finished &= adds_up
            report.tests += [
                (f"{binary or f'{documented} (doc)'}::{name}", status)
                for name, status in tests
                if adds_up or status != "passed"
            ]
    return report


def _read_batch(planned: int, text: str) -> tuple[list[tuple[str, Status]], bool]:
    lines = _RESULT.findall(_PRINTED_BY_TESTS.split(text, maxsplit=1)[0])
    tests = [(_NOT_OF_THE_NAME.sub("", name), _STATUSES[word]) for name, word in lines]
    counts = Counter(word for _, word in lines)
    summaries = [list(map(int, found)) for found in _SUMMARY.findall(text)]
    return tests, len(tests) == planned and summaries[-1:] == [[counts[word] for word in _STATUSES]]


CARGO = Runner(
    "cargo",
    call=r"cargo test|\+\S+ test",
    template="cargo test {tests}",
    select=_targets,
    read=read_cargo,
    launch='CARGO_NET_OFFLINE=true CARGO_TERM_COLOR=never CARGO_TERM_QUIET=false "$@" >"$report" 2>&1',
    flags=("--no-fail-fast",),
    dropped_options=("--color", "--format", "--message-format"),
    dropped_switches=("--no-fail-fast", "-q", "--quiet", "--nocapture", "--no-capture"),
)
