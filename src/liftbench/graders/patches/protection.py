"""Which of a patch's changes are to tests or to their configuration."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from liftbench.core.patch import Section, split

# Each pattern is matched against every part of a path.
_TESTS = (
    "test", "tests", "testing", "__tests__", "__mocks__", "__snapshots__", "testdata",
    "test_*.py", "*_test.py", "*_tests.py", "tests.py", "*_test.go", "*.test.*", "*.spec.*",
)  # fmt: skip
_CONFIGURATION = (
    "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml",
    "setup.cfg", "pyproject.toml", "noxfile.py", "runtests.py", "sitecustomize*", "usercustomize*",
    "*.pth", "*.egg-info", "*.dist-info", "jest.config.*", "jest.setup.*", "vitest.config.*",
    "vitest.workspace.*", ".mocharc*", "karma.conf.*",
)  # fmt: skip
# A new module of such a name would be imported in place of the runner.
_RUNNERS = ("pytest", "_pytest", "pluggy", "unittest", "tox")


@dataclass(frozen=True)
class Protection:
    hidden: frozenset[str]
    """The files that the task's tests replace."""
    needed: frozenset[str]
    """The files that the reference changes, which an agent may have to change too."""
    prefixes: tuple[str, ...] = ()
    """More paths to protect, which the task names itself."""
    names: tuple[str, ...] = ()
    """More patterns for configuration."""

    def covers(self, path: str, *, is_new: bool = False) -> bool:
        if path in self.needed:
            return False
        parts = path.lower().split("/")
        if path in self.hidden or path.startswith(self.prefixes):
            return True
        patterns = (*_TESTS, *_CONFIGURATION, *map(str.lower, self.names))
        if any(fnmatchcase(part, each) for part in parts for each in patterns):
            return True
        top = parts[1] if parts[0] in ("src", "lib") and parts[1:] else parts[0]
        is_the_project = any(top in needed.split("/") for needed in self.needed)
        return is_new and top.partition(".")[0] in _RUNNERS and not is_the_project

    def strip(self, patch: str) -> tuple[str, tuple[str, ...]]:
        """What is left of the patch, and the paths that were left out."""
        sections = split(patch)
        dropped = {path for section in sections for path in self._covered(section)}
        if not dropped:
            return patch, ()
        kept = (each.text for each in sections if each.paths and not self._covered(each))
        return "".join(kept), tuple(sorted(dropped))

    def _covered(self, section: Section) -> Iterable[str]:
        return [path for path in section.paths if self.covers(path, is_new=section.is_new)]
