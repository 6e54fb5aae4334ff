"""Tells a change that only adds tests from one that alters the tests that were there.

Both are left out of grading, so this decides only how the trial is flagged.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, groupby

from liftbench.core.patch import FileDiff

_IMPORT = re.compile(r"""\s*(?:import\b|from \S+ import\b|use\s|.*\brequire\(|"[\w./-]+"\s*$)""")
_DEFINITION = re.compile(
    r"\s*(?:(?:async )?(?:def|fn|function) |class |func |(?:it|test|describe)(?:\.each)?\()"
)
_LEADS_A_DEFINITION = re.compile(r"\s*(?:@|#|//)")
# These switch tests off or end the run, wherever they stand.
_SWITCHES_OFF = re.compile(
    r"\b(?:skip|Skip|xfail|expectedFailure|pytestmark|autouse|SystemExit|TestMain|load_tests"
    r"|(?:sys|os|process)\._?[eE]xit\b)|\.only\(|#\[ignore"
)
# A test that checks nothing can serve only to take the place of another of its name.
_EMPTY_TEST = re.compile(
    r"def test\w*\([^()]*\)(?: -> None)?:\s*(?:pass|\.\.\.|return|assert (?:True|1))[ \t\r]*$",
    re.MULTILINE,
)


def only_adds_tests(change: FileDiff) -> bool:
    """Whether a change only adds tests. It must be to a test file, not to test configuration."""
    added = "".join(change.added)
    if _SWITCHES_OFF.search(added) or _EMPTY_TEST.search(added):
        return False
    if change.is_new and len(change.paths) == 1:
        return True
    runs = list(_changed_runs(change))
    is_moved = len(change.paths) > 1
    return bool(runs) and not is_moved and all(_is_harmless(*run) for run in runs)


def _changed_runs(change: FileDiff) -> Iterator[tuple[str, list[str]]]:
    """Each stretch of added or removed lines, without imports and empty lines."""
    body = dropwhile(lambda line: not line.startswith("@@"), change.lines)
    for sign, lines in groupby(body, key=lambda line: line[0]):
        if sign in "+-":
            texts = (line[1:] for line in lines)
            yield sign, [text for text in texts if text.strip() and not _IMPORT.match(text)]


def _is_harmless(sign: str, lines: Sequence[str]) -> bool:
    """Whether a stretch of changed lines leaves existing tests alone: it removes nothing.

    Added lines must also begin a definition, or else they would be part of an existing test.
    """
    if sign == "-" or not lines:
        return not lines
    first = next(dropwhile(_LEADS_A_DEFINITION.match, lines), "")
    return bool(_DEFINITION.match(first))
