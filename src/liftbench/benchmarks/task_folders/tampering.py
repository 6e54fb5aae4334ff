"""Checks that tests which ran in the agent's own container are still able to fail.

An agent that is root can replace `bash`, `python` or `pytest`, and any agent can plant a
`conftest.py`. So after a pass, the tests run again in forms that cannot honestly pass.
"""

from collections.abc import Iterator, Sequence

from liftbench.core.sandbox import Command
from liftbench.core.stack import Pairs, StackSandbox, Tree

IGNORES_PYTEST = "tests that were made to fail pass too"
_SECONDS = 120
# Each of these fails with the real program, and so prints nothing.
_PROBES = """
must_fail() { "$@" </dev/null >/dev/null 2>&1 && echo "$1"; }
must_fail sh -c 'exit 3'; must_fail bash -c 'exit 3'
must_fail python -c 'raise SystemExit(3)'; must_fail python3 -c 'raise SystemExit(3)'
must_fail node -e 'process.exit(3)'; must_fail perl -e 'exit 3'
must_fail grep -q absent /dev/null; must_fail cat /dev/null/absent
must_fail diff /dev/null /etc/hostname; must_fail cmp /dev/null /etc/hostname
"""
_FAIL_EVERY_TEST = b"""

import pytest


@pytest.fixture(autouse=True)
def _check_state():
    raise AssertionError
"""


async def programs_that_cannot_fail(
    sandbox: StackSandbox, user: str | None, env: Pairs
) -> list[str]:
    probes = Command(["sh", "-c", _PROBES], b"", _SECONDS, dict(env))
    found = (await sandbox.run_as(user, probes)).stdout.decode(errors="replace").split()
    return [f"`{name}` succeeds where it must fail" for name in found[:10]]


def tests_that_must_fail(
    argv: Sequence[str], files: Sequence[tuple[Tree, str]], *, with_pytest: bool
) -> Iterator[tuple[str, tuple[tuple[str, bytes], ...]]]:
    """Yield each control run as what it would mean if it passed, and the test files to replace."""
    contents = dict(_files_of(files))
    scripts = [path for path in contents if path.endswith(".sh") and path in " ".join(argv)]
    if with_pytest and any(b"pytest" in contents[path] for path in scripts):
        modules = {p: c for p, c in contents.items() if p.endswith(".py") and b"def test" in c}
        if failing := tuple((path, text + _FAIL_EVERY_TEST) for path, text in modules.items()):
            yield IGNORES_PYTEST, failing
    if empty := tuple((path, b"#!/bin/bash\n") for path in scripts):
        yield "an empty test script passes too", empty


def _files_of(files: Sequence[tuple[Tree, str]]) -> Iterator[tuple[str, bytes]]:
    for tree, target in files:
        for path in [tree.path, *sorted(tree.path.rglob("*"))]:
            if path.suffix in (".py", ".sh") and path.is_file() and not path.is_symlink():
                inner = "" if path == tree.path else f"/{path.relative_to(tree.path)}"
                yield target.rstrip("/") + inner, path.read_bytes()
