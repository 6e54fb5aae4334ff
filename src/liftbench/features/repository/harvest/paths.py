"""Classifies a changed file as a test, source, an aside such as a changelog, or noise."""

import re
from collections.abc import Iterable
from typing import Literal

from liftbench.features.repository.project import Project

Role = Literal["test", "source", "aside", "noise"]
"""An aside, such as a changelog, goes into the reference patch but is no fix by itself."""

_TESTS = (
    "{test,tests,e2e,fixtures,testdata,test_data,test-data,test_fixtures,test-fixtures}/",
    "__{tests,snapshots,mocks,fixtures}__/",
    "{*.Tests,*_tests,*-tests}/",
    "/{testing,spec,cypress}/",
    "{conftest.py,test_*.py,tests.py,tests.rs,*.snap}",
    "{*_test,*_tests,*_spec,*.test,*.test-d}.*",
    "{*.spec,*-test,test}.{js,jsx,mjs,cjs,ts,tsx,mts,cts}",
    "{*Test,*Tests}.{java,kt,scala,cs,php,swift}",
)
_ASIDES = (
    "/{doc,docs,changelog,changelog.d,changes,news,.changeset,.github,.gitlab,.circleci}/",
    "/*.{md,rst,adoc}",
    "{README,Readme,CHANGES,CHANGELOG,HISTORY,AUTHORS,LICENSE}{,.md,.rst,.txt}",
    "{*.lock,package-lock.json,pnpm-lock.yaml,go.sum}",
    "{.gitignore,.gitmodules,.editorconfig,.pre-commit-config.yaml,.travis.yml,.gitlab-ci.yml}",
)
# These folders hold other tasks' answers.
_NOISE = ("/.liftbench/", "/.ber/")
# Matches test helpers that are part of the product, such as django/test/client.py.
_TEST_LIBRARY = re.compile(r"(?!tests/)[^/]+/test/(?!test|conftest)\w+(?<!_test)\.py")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def compile_globs(globs: Iterable[str]) -> re.Pattern[str]:
    """Compiles .gitignore-style globs, with {a,b}, for `fullmatch`. A folder matches its files."""
    return re.compile("|".join(map(_translate, globs)) or "(?!)", re.DOTALL)


def _translate(glob: str) -> str:
    def part(found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("{") and len(text) > 1:
            return f"(?:{'|'.join(parts(each) for each in text[1:-1].split(','))})"
        if text.startswith("[") and len(text) > 1:
            return text.replace("[!", "[^")
        return _WILDCARDS.get(text) or re.escape(text[-1])

    def parts(text: str) -> str:
        return re.sub(r"\{[^{}]*\}|\[[!^]?(?:a-z|A-Z|0-9|[\w.])+\]|\*\*/?|\\?.", part, text)

    name = glob.rstrip("/")
    anywhere = "" if "/" in name else "(?:.*/)?"
    inside = "/.*" if glob.endswith("/") else "(?:/.*)?"
    return anywhere + parts(name.removeprefix("./").lstrip("/")) + inside


class Roles(dict[str, Role]):
    """Maps a path to its role. Answers are cached, as a history repeats the same paths."""

    def __init__(self, project: Project) -> None:
        own = project.harvest.test_patterns
        self._tests = compile_globs(own or _TESTS)
        self._noise = compile_globs([*_NOISE, *project.harvest.noise_patterns])
        self._asides = compile_globs(_ASIDES)
        self._tests_are_apart = not own and (project.root / "tests").is_dir()

    def __missing__(self, path: str) -> Role:
        role: Role = "aside" if self._asides.fullmatch(path) else "source"
        if self._noise.fullmatch(path):
            role = "noise"
        elif self._tests.fullmatch(path):
            role = "source" if self._tests_are_apart and _TEST_LIBRARY.fullmatch(path) else "test"
        self[path] = role
        return role

    def test_folder(self, path: str) -> str | None:
        """The outermost folder around `path` that holds only tests, with its slash."""
        folders = (path[: slash.end()] for slash in re.finditer("/", path))
        return next((folder for folder in folders if self[folder + "any"] == "test"), None)
