"""Completes a harvested prompt with what its hidden tests need, or says why that cannot be done."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from liftbench.core.patch import FileDiff, files_of
from liftbench.core.text import printable
from liftbench.features.repository.harvest.leaks import (
    INTERFACE_HEADING,
    find_leaks,
    redact,
    unguessable_names,
)
from liftbench.features.repository.harvest.repository import LocalClone
from liftbench.features.repository.symptoms import Symptom, described
from liftbench.features.repository.task_files import RepositoryTask
from liftbench.features.repository.task_runs import InvalidTaskError

_HEADINGS = {
    "symptom": "## What goes wrong today",
    "outdated tests": "## Tests that expect the old behaviour",
    "interface": INTERFACE_HEADING,
}
_FEWEST_WORDS, _ENOUGH_WORDS = 5, 15
"""With fewer telling words than the first, a prompt cannot stand alone. From the second, it does."""
_MOST_LISTED, _LONGEST_SIGNATURE = 20, 30
_REFERENCES = re.compile(
    r"\w+://\S+|\[redacted\]|\b[a-z]+-\d[\d-]*|^\w+(?:\(\S*\))?!?: ", re.I | re.M
)
_FILLER = frozenset(
    """add added adds all allow also and are bug but can change changes chore close closes correct
    feat feature fix fixed fixes fixing for from handle has implement improve into issue merge more
    new not now option port backport refactor remove request should some something support test
    tests that the this typo update use util utility utils was when with wrong
    assert assertionerror error expected false true none""".split()  # noqa: SIM905
)
_EXAMPLE = re.compile(r"\w\([^()\n]+\)`? +(?:should|must|gives|returns|raises|throws|is|==|->)\s")
_LACKS_A_NAME = re.compile(
    r"is not (?:a function|a constructor|defined)|has no attribute|cannot import name|No module named"
    r"|unexpected keyword argument|Cannot find (?:module|package)|does not provide an export"
)
_DECLARES = (
    r"^[ \t]*(?:(?:export|default|pub|async|static|abstract) )*"
    r"(?:(?:def|class|func|fn|function|interface|type) (?:\(.*?\) )?{name}\b|{name}\(.*\{{\s*$)"
)
_TEXT = re.compile(r"""(["'`])((?:(?!\1)[^\\\n])*)\1""")
_SHORTEST_MESSAGE = 12


def is_harvested(task: RepositoryTask) -> bool:
    """Whether the task is recorded as made from the history, and has no injected fault.

    A prompt of unknown source may be the user's own writing, which is left as it is.
    """
    return task.prompt_source is not None and not task.mutated


def says_too_little(prompt: str) -> bool:
    """Whether the prompt has too few telling words, and no section on the tests' failures."""
    return _weight(prompt) < _FEWEST_WORDS and _HEADINGS["symptom"] not in prompt


def additions_in(prompt: str) -> tuple[str, ...]:
    return tuple(name for name, heading in _HEADINGS.items() if heading in prompt)


def completed(
    repo: LocalClone, task: RepositoryTask, symptoms: Sequence[Symptom], outdated: Sequence[str]
) -> str:
    """The prompt with sections added for the symptoms, outdated tests and names that tests need.

    Raises InvalidTaskError if it cannot be made to say enough. `outdated` are the visible tests
    that the fix breaks. A section that the prompt already has is kept.
    """
    weight, present = _weight(task.prompt), additions_in(task.prompt)
    telling = list(filter(_shows_behaviour, symptoms))
    if not (telling or "symptom" in present):
        advice = f"Say what is wanted in {task.prompt_file}, and validate again."
        if weight < _FEWEST_WORDS:
            title = task.prompt.strip().partition("\n")[0]
            why = "The failing tests show no wrong behaviour that could be added to it."
            raise InvalidTaskError("prompt_says_too_little", f"{title}\n{why}\n{advice}")
        if outdated and weight < _ENOUGH_WORDS:
            raise InvalidTaskError("reverses_visible_tests", f"{', '.join(outdated[:3])}\n{advice}")
    symptom = described(telling) if outdated or weight < _ENOUGH_WORDS else ""
    told = replace(task, prompt=task.prompt + symptom * ("symptom" not in present))
    messages = list(_messages(repo, told))
    told = replace(told, prompt=" ".join([told.prompt, *messages]))
    sections = {
        "symptom": symptom,
        "outdated tests": _listed([f"`{test}`" for test in outdated], _MOST_LISTED),
        "interface": _listed([*_interface(repo, told), *messages]),
    }
    new = [f"{_HEADINGS[n]}\n\n{text}" for n, text in sections.items() if text and n not in present]
    if not new:
        return task.prompt
    prompt = "\n\n".join([task.prompt.rstrip(), *new]) + "\n"
    return redact(prompt, find_leaks(replace(task, prompt=prompt), repo.roles))


def _weight(prompt: str) -> int:
    """How much the author's text says: its different telling words, plus more for an example."""
    own = re.split("|".join(_HEADINGS.values()), prompt)[0]
    return len(_telling_words(own)) + _ENOUGH_WORDS * bool(_EXAMPLE.search(own))


def _telling_words(text: str) -> set[str]:
    plain = _REFERENCES.sub(" ", text).lower()
    # Chinese, Japanese and Korean have about two characters to a word.
    words = re.findall(r"[\u3040-\ud7af]{2}|[^\W\d_]\w{2,}", plain)
    return set(words) - _FILLER


def _shows_behaviour(symptom: Symptom) -> bool:
    """Whether a test's failure says something about what the code should do.

    That a new function is missing, or that 1 is not 2, does not.
    """
    said = re.sub(r"^[\w.]*(?:Error|Exception)\b:?", "", symptom.message).strip()
    if not said or _LACKS_A_NAME.search(said):
        return False
    name = symptom.test.partition("::")[2] or symptom.test.rpartition(".")[2]
    spaced = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", f"{name} {said}")
    return len(_telling_words(spaced)) >= _FEWEST_WORDS


def _listed(items: Sequence[str], most: int | None = None) -> str:
    more = [f"and {len(items) - most:,} more"] if most and len(items) > most else []
    return printable("\n".join(f"- {item}" for item in [*items[:most], *more]))


def _source_changes(repo: LocalClone, task: RepositoryTask) -> list[FileDiff]:
    return [file for file in files_of(task.reference_patch) if repo.roles[file.path] == "source"]


def _interface(repo: LocalClone, task: RepositoryTask) -> Iterator[str]:
    """Each name that the tests need, with its file and, if the fix declares it, its signature."""
    files = _source_changes(repo, task)
    for name in unguessable_names(repo, task):
        if declared := [(text, f) for f in files if (text := _signature(name, "".join(f.added)))]:
            yield f"`{declared[0][0]}`, in {declared[0][1].path}"
        elif new := [f for f in files if f.is_new and PurePosixPath(f.path).stem == name]:
            yield f"the new file {new[0].path}"
        else:
            yield f"`{name}`, in {next(f.path for f in files if name in ''.join(f.added))}"


def _signature(name: str, added: str) -> str | None:
    """The declaration up to the start of its body, on one line."""
    if not (found := re.search(_DECLARES.format(name=name), added, re.MULTILINE)):
        return None
    text, depth = "\n".join(added[found.start() :].split("\n")[:_LONGEST_SIGNATURE]), 0
    ends = "\n:" if re.match(r"\s*(?:async )?(?:def|class) ", text) else "\n{"
    for place, character in enumerate(text):
        if not depth and character in ends:
            return re.sub(r"(?<=\() |,? (?=\))", "", " ".join(text[:place].split()))
        depth += (character in "([") - (character in ")]")
    return None


def _messages(repo: LocalClone, task: RepositoryTask) -> Iterator[str]:
    """Sentences that the fix brings in and the tests look for, word for word."""
    quoted = (
        text
        for file in _source_changes(repo, task)
        for line in file.added
        for _, text in _TEXT.findall(line)
    )
    brought = "\n".join(quoted)
    tested = (
        text.strip()
        for file in files_of(task.tests_patch)
        for line in file.added
        for _, text in _TEXT.findall(line)
    )
    for text in dict.fromkeys(tested):
        is_sentence = len(text) >= _SHORTEST_MESSAGE and " " in text
        if is_sentence and text in brought and text not in task.prompt:
            search = ("grep", "-IFl", "-e", text, task.base_commit)
            if not repo.git.on_objects(*search, may_fail=True):
                yield f'a message with the words "{text}"'
