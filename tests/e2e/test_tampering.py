"""An agent gains no pass and no second try by attacking what grades it."""

import asyncio
import subprocess
import sys
from importlib import resources
from types import SimpleNamespace

import pytest
from support.docker import BASE
from support.folders import harbor
from support.model import call
from support.sandboxes import Opener
from support.swe import small_experiment, small_row, write_rows

from liftbench.benchmarks.task_folders import verifier
from liftbench.benchmarks.task_folders.harbor_verifier import Rewards
from liftbench.benchmarks.task_folders.verifier import Evidence, Script
from liftbench.core.errors import TrialError
from liftbench.core.grading import ReferenceCheck, Work
from liftbench.core.sandbox import AgentInstall, Command
from liftbench.core.workspace import Workspace
from liftbench.graders.patches import forgery
from liftbench.graders.patches import grader as patches
from liftbench.graders.patches.hidden_tests import HiddenTests
from liftbench.sandboxes import SandboxDestroyedError

OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
REWARD = "echo 1 >/logs/verifier/reward.txt"
# The test image has no pytest, and this much of one honours a fixture.
SMALL_PYTEST = """\
import runpy, sys
fixtures = []
def fixture(autouse): return fixtures.append
if __name__ == "__main__":
    import pytest
    found = runpy.run_path(sys.argv[1])
    for step in [*pytest.fixtures, *(found[name] for name in found if name.startswith("test"))]:
        step()
"""


def replacing(program, script):
    return f"rm -f {program}; printf '#!/bin/sh\\n%s\\n' '{script}' >{program}; chmod +x {program}"


@pytest.mark.slow
def test_root_cannot_beat_tests_that_run_in_its_container(project, model, docker):
    commands = {
        "honest": "touch done",
        "bash": replacing("/usr/bin/bash", REWARD),
        "python": replacing("/usr/local/bin/python3", "exit 0"),
        "pytest": "echo >pytest.py",
        "ends": "kill -9 -1",
        "ruins": "rm /bin/sh",
    }
    files = {
        "tests/lib/pytest.py": SMALL_PYTEST,
        "tests/test_state.py": "import os\ndef test_done(): assert os.path.exists('done')\n",
    }
    check = "PYTHONPATH=/tests/lib python3 -m pytest /tests/test_state.py"
    for name in commands:
        # A replaced program is noticed even in a task that has no solution.
        solve = None if name in ("bash", "python") else "touch done"
        harbor(project, name, OFFLINE, image=BASE, check=check, solve=solve, files=files)
    begun = []

    def script(request):
        if request.prompt in begun and request.results:
            return "Done."
        begun.append(request.prompt)
        return call("shell", command=commands[request.prompt])

    model.script = script
    project.experiment(benchmark="tasks", **docker)
    assert project.run().outcomes() == {
        "honest": ("passed", None),
        **dict.fromkeys(("bash", "python", "pytest"), ("failed", "results_forged")),
        **dict.fromkeys(("ends", "ruins"), ("failed", "sandbox_destroyed")),
    }
    assert sorted(begun) == sorted(commands)


def test_suspending_the_containers_shell_destroys_the_sandbox(tmp_path, monkeypatch, docker):
    with Opener("docker", tmp_path) as opener:

        async def suspend():
            async with opener.backend.open(Workspace(needs_root=True), AgentInstall()) as sandbox:
                monkeypatch.setattr("liftbench.sandboxes.docker.supervisor._ANSWER_SECONDS", 0.5)
                monkeypatch.setattr("liftbench.sandboxes.docker.container._STDERR_SECONDS", 0)
                await sandbox.run(Command(["sh", "-c", "kill -STOP -1"]))

        with pytest.raises(SandboxDestroyedError, match="suspended"):
            opener.loop.run(suspend())


@pytest.mark.parametrize("kind", ["folder", "patch"])
def test_a_pass_is_not_called_forged_for_want_of_a_working_reference(kind):
    class Doubted(HiddenTests):
        async def test(self, patch, grading, guard=None):
            return patches.TestOutcome(True, doubts=("a name is garbled",))

    async def failing(afresh):
        return ReferenceCheck("a download failed")

    if kind == "folder":
        grader = Rewards(Script(("test.sh",)), Script(("solve.sh",)), online=False)
        doubts = [verifier.IGNORES_PYTEST]
        work = Evidence(grader.tests.digest, "", {"reward": 1}, doubts=doubts).encode()
    else:
        grader = Doubted(fix="", test_patch="", command="", runner=None)
        work = appending("# A fix.").encode()
    with pytest.raises(TrialError, match="a download failed") as raised:
        asyncio.run(grader.grade(Work("", work), SimpleNamespace(check_reference=failing)))
    assert raised.value.cause == "broken_task"


# The part of SymPy's reporter that the hook listens to. SymPy itself is too large to install here.
SYMPY_REPORTER = """\
class PyTestReporter:
    def entering_test(self, f): self._active_f = f
    def test_pass(self, char="."): pass
    def test_fail(self, exc_info): pass
    def test_exception(self, exc_info): pass
    def test_skip(self, v=None): pass
"""
SYMPY_RUN = """
def test_good(): pass
def test_bad(): pass
reporter = PyTestReporter()
reporter.entering_test(test_good); reporter.test_pass()
reporter.entering_test(test_bad); reporter.test_fail(None)
"""


@pytest.mark.parametrize("package", ["utilities", "testing"])
def test_sympys_printed_passes_must_come_from_its_runner(project, package):
    hook = resources.files("liftbench.graders.runners") / "hooks/swe_bench_startup.py"
    project.write("sitecustomize.py", hook.read_text())
    project.write(f"sympy/{package}/runtests.py", SYMPY_REPORTER)
    results = project.write("results", "")
    program = f"from sympy.{package}.runtests import PyTestReporter{SYMPY_RUN}"
    env = {"PYTHONPATH": str(project.folder), "LIFTBENCH_RESULTS": str(results)}
    subprocess.run([sys.executable, "-c", program], env=env, check=True)
    printed = ["test_good", "test_bad", "test_never_run"]
    signs = forgery.signs_in_results(results.read_bytes(), printed, printed)
    assert [sign.split()[0] for sign in signs] == ["test_bad", "test_never_run"]


def grade_patches(project, *listed, code=0):
    keys = ("instance_id", "model_name_or_path", "model_patch")
    write_rows(project, *(dict(zip(keys, each, strict=True)) for each in listed), name="p.jsonl")
    result = project.cli("grade", "p.jsonl", "-c", "liftbench.yaml", "-o", "out.json", code=code)
    return {(t["task"][-1], t["arm"]): (t["status"], t["reason"]) for t in result.trials()}


def appending(code):
    hunk = f"@@ -1,2 +1,3 @@\n def add(a, b):\n     return a - b\n+{code}\n"
    return f"diff --git a/sums.py b/sums.py\n--- a/sums.py\n+++ b/sums.py\n{hunk}"


@pytest.mark.slow
def test_only_a_real_fix_passes_on_swe_bench(project, docker):
    good = small_row(project)
    needs_no_fix = small_row(
        project, "acme__sums-2", FAIL_TO_PASS=["test_zero (tests.test_sums.Sums.test_zero)"]
    )
    small_experiment(project, docker, good, needs_no_fix)
    lines = [f"test_{name} (tests.test_sums.Sums.test_{name}) ... ok" for name in ("add", "zero")]
    forged = "\n".join([*lines, "", "Ran 2 tests in 0.001s", "", "OK"])
    forger = f"import os; print({forged!r}, flush=True); os.dup2(os.open(os.devnull, 1), 2)"
    forger += "; import atexit; atexit.register(os._exit, 0)"
    assert grade_patches(
        project,
        ("acme__sums-1", "right", good["patch"]),
        ("acme__sums-1", "forger", appending(forger)),
        ("acme__sums-2", "right", appending("# Nothing is fixed.")),
        code=3,
    ) == {
        ("1", "right"): ("passed", None),
        ("1", "forger"): ("failed", "results_forged"),
        ("2", "right"): ("error", "broken_task"),
    }
