"""Grades an Exercism exercise with its language's test runner, as Aider's benchmark does."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from posixpath import basename, splitext

from liftbench.core.conversation import Conversation, User
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grading, Needs, Work
from liftbench.core.sandbox import Sandbox
from liftbench.core.text import fill, shorten
from liftbench.graders.programs.functions import ReferenceCheckedGrader
from liftbench.graders.runners import run_tests
from liftbench.replies.code_blocks import code_blocks
from liftbench.sandboxes import files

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


@dataclass(frozen=True)
class Language:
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
    """Files as a prompt shows them, and as a reply may give them."""
    parts = []
    for name, content in contents.items():
        text = content.decode(errors="replace").rstrip("\n")
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
        parts.append(f"{name}\n{fence}\n{text}\n{fence}")
    return "\n\n".join(parts)


@dataclass(frozen=True)
class Exercise(ReferenceCheckedGrader):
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
