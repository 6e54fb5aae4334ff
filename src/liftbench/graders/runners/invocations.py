"""Test commands: writes one for a patch's tests, or makes the runners in a given one report."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename
from typing import Any

from liftbench.core.errors import UsageError, suggest
from liftbench.core.text import fill
from liftbench.graders.runners.cargo import CARGO
from liftbench.graders.runners.go import GO
from liftbench.graders.runners.javascript import JEST, MOCHA, NODE, VITEST
from liftbench.graders.runners.junit import JUNIT
from liftbench.graders.runners.python import DJANGO, PYTEST, UNITTEST
from liftbench.graders.runners.runner import Runner, Selection, TouchedFiles

RUNNERS = {
    runner.name: runner
    for runner in (PYTEST, UNITTEST, DJANGO, JEST, VITEST, MOCHA, NODE, GO, CARGO, JUNIT)
}
_WORD = r"""(?:\$\((?:[^()]|\([^()]*\))*+\)|[^\s;&|()<>'"\\`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|`[^`]*`)++"""
_TOKEN = re.compile(
    rf"""\\\n | \#[^\n]*
    | <<-?[ \t]*['"]?(?P<delimiter>\w+).*?\n\t*(?P=delimiter)(?=\n|\Z)
    | (?:\d*|&)[<>]+[&|]?[ \t]*{_WORD}
    | (?P<end>[;&|()\n])
    | (?P<word>{_WORD})""",
    re.VERBOSE | re.DOTALL,
)
# What a test script gives its runner that the tests cannot do without.
_NEEDED = re.compile(
    r"-[cr]$|--(?:config|require|import|loader|env|experimental|root|project|ui|expose)"
    r"|(?:react-scripts|craco)$"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "exec", "time"}
_LAUNCHER = re.compile(
    r"(?:python|pypy)[\d.]*|\$\{?PYTHON\}?|uvx?|poetry|pipenv|pdm|hatch|conda|coverage|node|tsx"
    r"|npx|npm|pnpm|yarn|bunx|corepack|nyc|c8|cross-env|env|timeout|nice|xvfb-run|cargo"
)
_NAMES_A_PACKAGE = {"-p", "--package", "--with", "--from", "--group", "--extra"}
_INSTALLS = {"pip", "install", "i", "add", "sync", "-c"}
_RUNS_NO_TEST = {"--version", "--help", "--no-run", "--collect-only", "--listTests"}
_PACKAGE_SCRIPT = re.compile(r"(?:npm|pnpm|yarn) (?:run(?:-script)? )?(?:t|test\S*)(?= |$)")
_PACKAGE_RUNNERS = ("jest", "vitest", "mocha")


def runner_named(name: str) -> Runner:
    if name not in RUNNERS:
        raise UsageError(f"unknown test runner '{name}'; {suggest(name, RUNNERS)}")
    return RUNNERS[name]


@dataclass(frozen=True)
class Word:
    """A word of a shell line, with its position and its spelling as written."""

    start: int
    end: int
    spelling: str

    @property
    def text(self) -> str:
        try:
            return " ".join(shlex.split(self.spelling))
        except ValueError:
            return self.spelling


def simple_commands(line: str) -> Iterator[list[Word]]:
    """Splits a shell line into commands, without comments, redirections and here-documents."""
    words: list[Word] = []
    for token in _TOKEN.finditer(line + "\n"):
        if token["word"]:
            words.append(Word(token.start(), token.end(), token["word"]))
        elif token["end"] and words:
            yield words
            words = []


@dataclass(frozen=True)
class Invocation:
    """A shell command that starts a test runner, and where in it the runner's arguments begin."""

    runner: Runner
    words: Sequence[Word]
    """The whole simple command."""
    program: int
    """The index of the first word after any assignments, which could undo the hook's variables."""
    arguments: int
    """The index of the first word after those that start the runner."""
    separator: str = ""
    """What npm needs before a script's arguments."""


def recognise(command: str) -> str | None:
    """The name of the first runner that the line starts."""
    if "{report}" in command:
        return "junit"
    for words in simple_commands(command):
        if (script := _inner_script(words)) and (name := recognise(script.text)):
            return name
        if found := invocation_in(words):
            return found.runner.name
    return None


def invocation_in(words: Sequence[Word], expected: Runner | None = None) -> Invocation | None:
    """Finds the test runner that a simple command starts, if any.

    `expected` is the runner that is assumed to be behind a command such as `npm test`.
    """
    texts = [word.text for word in words]
    first = 0
    while first < len(texts) and (texts[first] in _KEYWORDS or _ASSIGNMENT.match(texts[first])):
        first += 1
    if first == len(texts) or _RUNS_NO_TEST.intersection(texts):
        return None
    program = first
    last = len(texts) if _LAUNCHER.fullmatch(basename(texts[first])) else first + 1
    for place in range(first, last):
        if texts[place] in _INSTALLS:
            break
        if _ASSIGNMENT.match(texts[place]):
            program = place + 1
        elif place == first or texts[place - 1] not in _NAMES_A_PACKAGE:
            for runner in RUNNERS.values():
                if length := runner.words_of_call(texts[place : place + 2]):
                    return Invocation(runner, words, program, place + length)
    script = _PACKAGE_SCRIPT.match(" ".join(texts[program:]))
    if script and expected and expected.name in _PACKAGE_RUNNERS:
        end = program + len(script[0].split())
        if "--" in texts[end:]:
            return Invocation(expected, words, program, texts.index("--", end) + 1)
        return Invocation(expected, words, program, end, "--" if texts[program] == "npm" else "")
    return None


Instrument = Callable[[Runner], tuple[str, str]]
"""Gives the shell words to put before one start of a runner, and those to put after its name."""


def instrumented(command: str, expected: Runner | None, instrument: Instrument) -> str:
    edits: list[tuple[int, int, str]] = []
    for words in simple_commands(command):
        if script := _inner_script(words):
            if (inner := instrumented(script.text, expected, instrument)) != script.text:
                edits.append((script.start, script.end, shlex.quote(inner)))
        elif found := invocation_in(words, expected):
            before, flags = instrument(found.runner)
            start, end = words[found.program].start, words[found.arguments - 1].end
            edits += [(start, start, f"{before} "), (end, end, f" {found.separator} {flags}")]
            edits += [(word.start, word.end, "") for word in _in_the_way(found)]
    for start, end, text in sorted(edits, reverse=True):
        command = command[:start] + text + command[end:]
    return command


def _inner_script(words: Sequence[Word]) -> Word | None:
    """The script of `bash -c '...'`."""
    for shell, option, script in zip(words, words[1:], words[2:], strict=False):
        if basename(shell.text) in ("sh", "bash") and re.fullmatch(r"-[a-z]*c", option.text):
            return script
    return None


def _in_the_way(found: Invocation) -> Iterator[Word]:
    runner, previous = found.runner, ""
    for word in found.words[found.arguments :]:
        name = word.text.partition("=")[0]
        # The value of --bail may be left out.
        is_value = word.text.isdigit() if previous == "--bail" else not name.startswith("-")
        if name in (*runner.dropped_options, *runner.dropped_switches) or (
            previous in runner.dropped_options and is_value
        ):
            yield word
        previous = word.text


def command_for(
    runner: str | None, test_paths: Iterable[str], tree: Iterable[str], template: str | None = None
) -> str | None:
    """The shell command that runs the tests at these paths, or None if they lead to no test.

    `tree` is every file's path after the patch.
    """
    # Like any that writes JUnit XML, an unknown runner is given the touched files as they are.
    chosen = runner_named(runner or recognise(template or "") or "junit")
    if not (template := template or chosen.template):
        raise UsageError("verify.command is needed where verify.runner is junit or is not set")
    if "{tests}" not in template:
        return template
    selections = chosen.select(TouchedFiles(list(test_paths), frozenset(tree), template))
    lines = [line_for(template, selection) for selection in selections]
    if len(lines) < 2:
        return lines[0] if lines else None
    return "; ".join(["failed=0", *(f"({line}) || failed=1" for line in lines), "exit $failed"])


def line_for(template: str, selection: Selection) -> str:
    line = fill(template.strip(), {"tests": shlex.join(selection.arguments)})
    return f"cd {shlex.quote(f'./{selection.folder}')} && {line}" if selection.folder else line


def runner_of_package(manifest: Mapping[str, Any]) -> tuple[str, str | None] | None:
    """The name of the test runner that a package.json uses, or None if it shows none.

    With it comes a template for `command_for`, if the usual one will not do.
    """
    scripts, needs = (
        section if isinstance(section := manifest.get(key), dict) else {}
        for key in ("scripts", "devDependencies")
    )
    for name in sorted(name for name in scripts if name.startswith("test")):
        for words in simple_commands(str(scripts[name])):
            if found := invocation_in(words):
                line = " ".join(word.spelling for word in words)
                template = f'PATH="$PWD/node_modules/.bin:$PATH" {line} {{tests}}'
                is_special = found.program > 0 or any(_NEEDED.match(word.text) for word in words)
                return found.runner.name, template if is_special else None
    return next(((name, None) for name in ("vitest", "jest", "mocha") if name in needs), None)
