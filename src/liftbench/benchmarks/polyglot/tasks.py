"""Exercism's exercises, each graded by its language's test runner as in Aider's benchmark."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from posixpath import basename, splitext
from typing import Any

from pydantic import Field

from liftbench.core.conversation import Conversation, User
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.grading import Grade, Grading, Needs, Work
from liftbench.core.sandbox import Sandbox
from liftbench.core.task import Task
from liftbench.core.text import fill, shorten
from liftbench.core.workspace import Workspace
from liftbench.graders.programs.functions import ReferenceCheckedGrader
from liftbench.graders.runners.running import run_tests
from liftbench.replies.code_blocks import code_blocks
from liftbench.sandboxes import files
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.attachments import read_folder
from liftbench.tasks.programming import NO_IMAGE
from liftbench.tasks.rows import Record, Row
from liftbench.worlds.files import SomeFiles

_SECONDS = 180.0
_MAX_FEEDBACK = 20_000
_LAST_TRY = ".last-try"
"""A copy of the files that were last graded, which tells what the agent has changed since."""
_FEEDBACK = """\
Your last try is now in your working directory:

{shown}

The tests failed on it, with the output below. They are correct, so fix the code.

<test_output>
{log}
</test_output>"""
_IMAGE = Path(__file__).with_name("image")
_DOCS = ("introduction.md", "instructions.md", "instructions.append.md")
_BUILD_FILES = ("CMakeLists.txt", "Cargo.toml")
_PROMPT = """\
{instructions}

Follow these instructions by changing the files below, which are in your working directory. Tests \
will call the functions and classes by their present names. Use only the standard library.

Either edit the files, or reply with each changed file whole: its name on one line, then a code block.

{files}"""


@dataclass(frozen=True)
class Language:
    """How the tests of one language's exercises are run."""

    probe: str
    """A command that fails where the toolchain is missing."""
    command: str
    runner: str
    enable: tuple[bytes, bytes] | None = None
    """A pattern in the tests and its replacement, which turn on those that start out skipped."""
    own_folder: str | None = None
    """The folder in which a solution may add files."""


LANGUAGES = {
    "cpp": Language(
        "command -v cmake && command -v make && command -v c++",
        "cmake -DEXERCISM_RUN_ALL_TESTS=1 -G 'Unix Makefiles' -S . -B build && make -C build"
        " && build/{name} -r junit -o {report}",
        "junit",
    ),
    "go": Language("go version", "go test ./...", "go"),
    "java": Language(
        "javap org.junit.platform.console.ConsoleLauncher",
        "javac -encoding UTF-8 -d build $(find src -name '*.java') && java"
        " org.junit.platform.console.ConsoleLauncher execute -cp build --scan-classpath build"
        " --disable-banner --disable-ansi-colors --reports-dir {report}",
        "junit",
        enable=(rb"@Disabled\([^)]*\)\s*\n", b""),
        own_folder="src/main/java",
    ),
    "javascript": Language("command -v jest", "jest", "jest", enable=(rb"\bxtest\(", b"test(")),
    "python": Language("command -v pytest", "pytest", "pytest"),
    "rust": Language("cargo --version", "cargo test -- --include-ignored", "cargo"),
}


def listing(contents: Mapping[str, bytes]) -> str:
    """Formats files as a prompt shows them: each name, then its content in a code block."""
    parts = []
    for name, content in contents.items():
        text = content.decode(errors="replace").rstrip("\n")
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
        parts.append(f"{name}\n{fence}\n{text}\n{fence}")
    return "\n\n".join(parts)


@dataclass(frozen=True)
class Exercise(ReferenceCheckedGrader):
    """Grades a solution to one exercise by running its hidden tests."""

    name: str
    language: str
    stubs: Mapping[str, bytes]
    hidden: Mapping[str, bytes]
    """The tests and the build files."""
    tries: int = 1
    checks_reference: bool = True

    @property
    def needs(self) -> Needs:
        return Needs(sandbox=True, passing_reference=self.checks_reference)

    @property
    def solution_paths(self) -> tuple[str, ...]:
        own_folder = LANGUAGES[self.language].own_folder
        return *([own_folder] if own_folder else self.stubs), _LAST_TRY

    async def judge(self, work: Work, grading: Grading) -> Grade:
        if (solution := self._solution(work)) == self.stubs:
            return Grade(False, "no_answer")
        language, name = LANGUAGES[self.language], shlex.quote(self.name)
        # CMake names the project after its folder.
        placed = {f"{self.name}/{path}": data for path, data in {**solution, **self.hidden}.items()}
        command = f"cd {name} && {fill(language.command, {'name': name})}"
        async with grading.fresh_sandbox() as sandbox:
            await files.overwrite(sandbox, placed)
            run = await run_tests(sandbox, command, language.runner, grading.timeout or _SECONDS)
        # Only in Python can a solution easily skip a test, and no exercise there has one to skip.
        dodged = self.language == "python" and run.having("skipped")
        faults = run.exit_code or run.unloadable or run.having("failed") or dodged
        if run.finished and run.having("passed") and not faults:
            return Grade(True)
        note = f"\nStopped: {run.limit}." if run.limit else ""
        detail = shorten(run.log.strip(), _MAX_FEEDBACK) + note
        return Grade(False, f"tests_{run.limit or 'failed'}", detail=detail or "no test ran")

    async def feedback(self, work: Work, grade: Grade, sandbox: Sandbox) -> str:
        """Put the failed solution in the sandbox for the next try, and say how it failed."""
        solution = self._solution(work)
        copies = {f"{_LAST_TRY}/{path}": data for path, data in solution.items()}
        await files.overwrite(sandbox, {**solution, **copies})
        log = grade.detail or "No file was changed, and the reply named none."
        return fill(_FEEDBACK, {"shown": listing(solution), "log": log})

    def _solution(self, work: Work) -> dict[str, bytes]:
        """Each file as the agent edited it in this try, else as its reply gives it."""
        left = files.unpacked(work.files)
        written = {path: data for path, data in left.items() if self._is_solution(path)}
        edited = {
            path: data
            for path, data in written.items()
            if data != left.get(f"{_LAST_TRY}/{path}", self.stubs.get(path))
        }
        # If the agent edited files, its reply's code blocks are only remarks on them.
        return {**self.stubs, **written, **({} if edited else self._in_reply(work.reply))}

    def _is_solution(self, path: str) -> bool:
        folder = LANGUAGES[self.language].own_folder
        is_added = folder and re.fullmatch(rf"{folder}/\w+\.java", path) and path not in self.hidden
        return path in self.stubs or bool(is_added)

    def _in_reply(self, reply: str) -> dict[str, bytes]:
        folder = LANGUAGES[self.language].own_folder
        paths = {basename(path): path for path in self.stubs}
        named, unnamed = {}, []
        for block in code_blocks(reply):
            words = re.findall(r"(?<![\w-])[\w-]+\.\w+", f"{block.caption} {block.info}")
            found = [p for w in words if self._is_solution(p := paths.get(w, f"{folder}/{w}"))]
            if found:
                named[found[-1]] = block.code.encode(errors="replace")
            elif not any(splitext(word)[1] == splitext(min(paths))[1] for word in words):
                unnamed.append(block.code.encode(errors="replace"))
        if not named and unnamed and len(self.stubs) == 1:
            return dict.fromkeys(self.stubs, max(unnamed, key=len))
        return named


@dataclass(frozen=True)
class RetryAfterFailure(User):
    """Starts the agent again with the tests' output. All tries share the trial's limits."""

    exercise: Exercise

    hashed = False
    keeps_session = False

    async def respond(self, conversation: Conversation) -> str | None:
        trial = conversation.trial
        if len(conversation.replies) >= self.exercise.tries or not conversation.can_go_on():
            return None
        try:
            work, grade = await conversation.grade_so_far()
        except TrialError as error:
            if error.cause == "broken_task":  # No further try is worth paying for.
                return None
            raise
        if grade.passed:
            return None
        assert trial.sandbox
        feedback = await self.exercise.feedback(work, grade, trial.sandbox)
        trial.journal.flags.add("tried_again")
        return f"{conversation.prompt}\n\n{feedback}"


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
    """The example solution's files, under the paths that a solution must have.

    Java's are matched by name, and the others by suffix.
    """
    folder = LANGUAGES[language].own_folder
    by_suffix = {PurePosixPath(path).suffix: path for path in stubs}
    placed = {}
    for path, content in examples.items():
        file = PurePosixPath(path)
        if place := f"{folder}/{file.name}" if folder else by_suffix.get(file.suffix):
            placed[place] = content
    return placed


class _ExerciseFiles(SomeFiles):
    def identity(self) -> dict[str, Any]:
        """The fields to hash, with the image's folder at the path that stored fingerprints hold."""
        assert self.workspace
        if self.workspace.build != _IMAGE:
            return {"workspace": self.workspace}
        stored_path = _IMAGE.parents[2] / "tasks/programs/polyglot_image"
        return {"workspace": replace(self.workspace, build=stored_path)}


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
