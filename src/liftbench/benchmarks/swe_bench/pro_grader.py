"""SWE-bench Pro's grading: each task has its own scripts to run the tests and to read the output."""

import json
from dataclasses import dataclass

from liftbench.core.sandbox import Command, Sandbox
from liftbench.graders.patches.grader import (
    MAX_LOG_BYTES,
    TEST_PATCH_NOT_APPLIED,
    PatchGrader,
    TestOutcome,
)
from liftbench.sandboxes import files

_FOLDER = "/workspace"
_STEP_SECONDS = 600
_RESULTS = {"PASSED": "passed", "SKIPPED": "skipped"}


@dataclass(frozen=True, kw_only=True)
class SweBenchPro(PatchGrader):
    place_tests: str
    test_files: tuple[str, ...]
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    run_script: bytes = b""
    parser: bytes = b""

    is_official = True

    def count_guards(self) -> int:
        return len(self.pass_to_pass)

    async def run_tests(self, sandbox: Sandbox, seconds: float, changed: set[str]) -> TestOutcome:
        placing = await sandbox.run(
            Command(["bash", "-c", self.place_tests], timeout=_STEP_SECONDS)
        )
        if not placing.ok:
            return TestOutcome(log=placing.text, trouble=TEST_PATCH_NOT_APPLIED)
        await _write(sandbox, {"run_script.sh": self.run_script})
        # The official harness leaves the joined names to the shell, which splits them at spaces.
        argv = ["bash", f"{_FOLDER}/run_script.sh", *",".join(self.test_files).split()]
        run = await sandbox.run(Command(argv, timeout=seconds, max_output=MAX_LOG_BYTES))
        if run.limit:
            return TestOutcome(log=run.text, trouble=f"tests_{run.limit}")
        if not (results := await self._parse(sandbox, run.stdout, run.stderr)):
            return TestOutcome(log=run.text, trouble="no_test_results")
        statuses = dict(sorted(results, key=lambda result: result[1] == "PASSED"))
        to_fix, to_keep = (
            {n: _RESULTS.get(statuses[n], "failed") if n in statuses else "missing" for n in names}
            for names in (self.fail_to_pass, self.pass_to_pass)
        )
        resolved = {*to_fix.values(), *to_keep.values()} <= {"passed"}
        # The makers' parsers take the last line about a test, so the first is checked as well.
        if resolved:
            backwards = (b"\n".join(out.split(b"\n")[::-1]) for out in (run.stdout, run.stderr))
            results += await self._parse(sandbox, *backwards)
        failed = {name for name, status in results if status != "PASSED" and name in to_fix}
        doubts = tuple(
            f"{name} is also shown as failed or skipped" for name in sorted(failed) if resolved
        )
        return TestOutcome(resolved, run.text, to_fix, to_keep, None, doubts, run.text)

    async def _parse(self, sandbox: Sandbox, stdout: bytes, stderr: bytes) -> list[tuple[str, str]]:
        """The parser is written only now, when the code under test has ended."""
        given = {
            "parser.py": self.parser,
            "stdout.log": stdout,
            "stderr.log": stderr,
            "output.json": b"",
        }
        await _write(sandbox, given)
        paths = [f"{_FOLDER}/{name}" for name in given]
        await sandbox.run(Command(["python", *paths], timeout=_STEP_SECONDS))
        try:
            tests = json.loads((await files.read_file(sandbox, paths[-1])).stdout)["tests"]
            return [(test["name"], test["status"]) for test in tests]
        except (ValueError, LookupError, TypeError):
            return []


async def _write(sandbox: Sandbox, contents: dict[str, bytes]) -> None:
    for name, content in contents.items():
        files.require(
            await files.write_file(sandbox, f"{_FOLDER}/{name}", content), f"writing {name}"
        )
