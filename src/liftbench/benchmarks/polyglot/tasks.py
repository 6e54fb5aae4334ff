"""Aider's polyglot benchmark, by Paul Gauthier. The exercises are Exercism's."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import Field

from liftbench.benchmarks.polyglot.grader import LANGUAGES, Exercise, RetryAfterFailure, listing
from liftbench.core.errors import UsageError
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.attachments import read_folder
from liftbench.tasks.programming import NO_IMAGE
from liftbench.tasks.rows import Record, Row
from liftbench.worlds.files import SomeFiles

_DOCS = ("introduction.md", "instructions.md", "instructions.append.md")
_BUILD_FILES = ("CMakeLists.txt", "Cargo.toml")
_PROMPT = """\
{instructions}

Follow these instructions by changing the files below, which are in your working directory. Tests \
will call the functions and classes by their present names. Use only the standard library.

Either edit the files, or reply with each changed file whole: its name on one line, then a code block.

{files}"""


class PolyglotOptions(Options):
    tries: int = Field(2, ge=1, le=10, description="Each later try sees the tests' output.")
    image: str | None = Field(
        None,
        min_length=1,
        description="A Docker image with the toolchains, in place of the one that liftbench "
        f"builds. `{NO_IMAGE}` uses the sandbox's own programs.",
    )


def _read(folder: Path) -> Iterator[Record]:
    if not (exercises := sorted(folder.glob("*/exercises/practice/*/"))):
        raise UsageError(f"{folder}: expected folders like python/exercises/practice/NAME")
    for path in exercises:
        yield str(path), {"language": path.parts[-4], "name": path.name}


def _named_files(row: Row, contents: Mapping[str, bytes]) -> list[list[str]]:
    try:
        named = json.loads(contents[".meta/config.json"])["files"]
        groups = [list(map(str, named[kind])) for kind in ("solution", "test", "example")]
    except (LookupError, TypeError, ValueError):
        raise row.error(".meta/config.json must list solution, test and example files") from None
    wanted = [".docs/instructions.md", *(path for group in groups for path in group)]
    if missing := [path for path in wanted if path not in contents]:
        raise row.error(f"there is no {missing[0]}")
    return groups


def _example(language: str, stubs: list[str], examples: Mapping[str, bytes]) -> dict[str, bytes]:
    """The example solution by the stubs' names. Java's match by name, and the others by suffix."""
    folder = LANGUAGES[language].own_folder
    by_suffix = {PurePosixPath(path).suffix: path for path in stubs}
    places = {
        path: f"{folder}/{file.name}" if folder else by_suffix.get(file.suffix)
        for path in examples
        if (file := PurePosixPath(path))
    }
    return {place: examples[path] for path, place in places.items() if place}


_IMAGE = Path(__file__).with_name("image")


class _ExerciseFiles(SomeFiles):
    def identity(self) -> dict[str, Any]:
        """Stored fingerprints hold the path that the image's folder had in format 1."""
        assert self.workspace
        stored_path = _IMAGE.parents[2] / "tasks/programs/polyglot_image"
        is_own_image = self.workspace.build == _IMAGE
        return {
            "workspace": replace(self.workspace, build=stored_path)
            if is_own_image
            else self.workspace
        }


def _workspace(language: str, stubs: Mapping[str, bytes], image: str | None) -> Workspace:
    if image is None:
        return Workspace(stubs, build=_IMAGE)
    # A missing toolchain then shows before the agent is paid.
    probe = LANGUAGES[language].probe
    return Workspace(stubs, setup_commands=(probe,), image=None if image == NO_IMAGE else image)


def _task(row: Row, options: PolyglotOptions) -> Task | None:
    language, name = row.text("language"), row.text("name")
    if language not in LANGUAGES:
        raise row.error(f"'{language}' is not one of {', '.join(LANGUAGES)}")
    contents = read_folder(row.folder / language / "exercises" / "practice" / name).files
    if ".meta/.skip_tests" in contents:  # Exercism's mark for an exercise that has no tests.
        return None
    solution, tests, examples = _named_files(row, contents)
    stubs = {path: contents[path] for path in solution if path not in _BUILD_FILES}
    hidden = {p: data for p, data in contents.items() if p[0] != "." and p not in stubs}
    if enable := LANGUAGES[language].enable:
        hidden |= {path: re.sub(*enable, contents[path]) for path in tests}
    docs = (contents.get(f".docs/{each}", b"").decode("utf-8-sig", "replace") for each in _DOCS)
    # Such an example needs crates that a solution may not use.
    is_sound = not any(path.startswith(".meta/Cargo-example") for path in contents)
    exercise = Exercise(name, language, stubs, hidden, options.tries, is_sound)
    workspace = _workspace(language, stubs, options.image)
    return Task(
        id=f"aider_{language}_{name}",
        prompt=_PROMPT.format(instructions="\n".join(docs).strip(), files=listing(stubs)),
        grader=exercise,
        reference=listing(_example(language, [*stubs], {p: contents[p] for p in examples})),
        world=_ExerciseFiles(exercise.solution_paths, workspace=workspace),
        user=RetryAfterFailure(exercise),
    )


POLYGLOT = Benchmark(
    name="aider-polyglot",
    summary="224 Exercism exercises in six languages, with a second try after failed tests",
    dataset="github:Aider-AI/polyglot-benchmark@7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f",
    columns=("language", "name"),
    read=_read,
    to_task=_task,
    options=PolyglotOptions,
    limits={"max_processes": 1024},  # Compilers and the JVM start threads for every core.
    filters={"category": "language"},
    card=Card(
        makers="Paul Gauthier (Aider), from Exercism's tracks",
        size="224: C++ 26, Go 38, Java 47, JavaScript 49, Python 34, Rust 30",
        metric="Share of exercises whose tests pass within two tries, with 180 s for each run",
        licence="Exercism's own licences; the collection states none",
        checked="On 108 real exercises with `image: none`: all in Python and Go, 27 in Rust, 5 in "
        "Java, 3 in JavaScript and 1 in C++. No empty answer passes. Every example does, except 5 "
        "in Rust that use crates which a solution may not. The default image was not built; its "
        "package names resolve, and the Java and JavaScript checks used its libraries.",
        needs=("Docker, for a large image that is built once",),
        departures=(
            "Of the 225, Go's `counter` is left out. It has no tests, so in the original any answer "
            "that compiles passes.",
            "The agent is not Aider: it has its own prompt and a shell. Like Aider, it sees the "
            "solution files and not the tests.",
            "The second try is a new conversation that shows the task, the files and at most "
            "20,000 characters of test output. The tries share one trial's limits.",
            "The toolchains are those of Debian 13. Java is built with `javac` and run by JUnit's "
            "console, not by Gradle.",
            "A pass needs the test runner's report of passed tests, not only exit code 0, and a "
            "changed file: an untouched refactoring exercise passes only in the original.",
            "Where an exercise's own example fails too, a failure is an error and is left out.",
            "Only in Java may a solution add files.",
        ),
    ),
)
