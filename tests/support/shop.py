"""A small repository whose history has one task."""

import asyncio

import pytest

from liftbench.sandboxes import SANDBOXES, Settings
from liftbench.sandboxes.scratch import Scratch
from support.forges import Repo
from support.project import CACHE

MEND = "echo 'def double(x): return x + x' >shop.py"


def checking(*lines):
    """A test file with one test for each line."""
    tests = "".join(f"    def test_{n}(self): {line}\n" for n, line in enumerate(lines))
    return f"import unittest\nclass T(unittest.TestCase):\n{tests}"


@pytest.fixture
def local_builds(project, bubblewrap):
    """Gives the project the empty environment that its first local build would take 5 s to make."""
    with Scratch() as scratch:
        backend = SANDBOXES["local"](Settings(scratch, CACHE / "state"))
        made = asyncio.run(backend.empty_environment())
    installs = project.state / "installs"
    installs.mkdir(parents=True)
    (installs / made.name).symlink_to(made)
    (installs / made.name).with_suffix(".done").touch()


@pytest.fixture
def shop(project, local_builds):
    """Task 1 fixes `double`. Its set-up counts its own runs."""
    repo = Repo(project.folder)
    start = {"shop.py": "def double(x): return x\n", "needs.txt": "1", "old.py": ""}
    repo.commit("Start", {**start, ".gitignore": "built\n", "tests/__init__.py": ""})
    repo.commit("Tidy", {"old.py": None})
    checks = ("import shop; assert shop.double(2) == 4", "assert open('built').read() == '1'")
    fix = {"shop.py": "def double(x): return 2 * x\n", "tests/test_shop.py": checking(*checks)}
    repo.fix = repo.commit("double(2) should be 4 (#1)", fix)
    environment = {"setup": ["cp needs.txt built"], "dependency_files": ["needs.txt"]}
    project.write(
        ".liftbench/config.yaml", {"environment": environment, "verify": {"runner": "unittest"}}
    )
    return repo


def harvest(project, *flags):
    return project.cli("task", "harvest", "--no-api", "--json", "--repeats", "1", *flags)
