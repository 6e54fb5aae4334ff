"""Writes the prompt for injected faults: what the tests show, and nothing that names the place."""

import re
from collections.abc import Sequence
from posixpath import basename

from liftbench.core.text import count
from liftbench.features.repository.mutate.faults import Fault
from liftbench.features.repository.proofs import Proof
from liftbench.features.repository.symptoms import Symptom, described, symptoms_of
from liftbench.graders.runners.runner import TestRun

_PROMPT = """\
# {tests} that used to pass now {fail}

The tests are right, and the code has gone wrong in one or more places. This shows it:

    {command}
"""
_TEST_FILE = re.compile(r"(?<!\S)\S+\.(?:py|[cm]?[jt]sx?)\b\S*")
_HIDDEN_FILE = "TEST_FILE"
"""It stands for a test file that is named after the function."""
_CONSTRUCTORS = ("__init__", "__new__", "constructor")


def prompt_for(faults: Sequence[Fault], proof: Proof, run: TestRun) -> str:
    """The prompt for injected faults: the test command and what fails, without naming the place.

    It reads the same for one fault as for two.
    """
    names = [name for fault in faults for name in _names_of(fault)]
    place = re.compile("|".join(names), re.IGNORECASE)
    symptoms = [
        Symptom(
            each.test,
            "\n".join(line for line in each.message.splitlines() if not place.search(line)),
        )
        for each in symptoms_of(run, proof.fail_to_pass)
    ]
    # A test that is named after the function is shown only by what it says, and only if need be.
    shown = [each for each in symptoms if not place.search(each.test)]
    shown = shown or [
        Symptom("One of them says:", each.message) for each in symptoms if each.message
    ]
    failing = len(proof.fail_to_pass)
    command = _TEST_FILE.sub(
        lambda file: _HIDDEN_FILE if place.search(file[0]) else file[0], proof.command
    ).replace("\n", "\n    ")
    verb = "fails" if failing == 1 else "fail"
    text = _PROMPT.format(tests=count(failing, "test"), fail=verb, command=command)
    text += f"\nYou have to find out which file {_HIDDEN_FILE} is.\n" * (_HIDDEN_FILE in command)
    return f"{text}\n## What fails\n\n{described(shown)}\n" if shown else text


def _names_of(fault: Fault) -> list[str]:
    """Patterns for the file, and for the function in any of the ways that names are written."""
    *owners, name = fault.name.split(".")
    if name in _CONSTRUCTORS and owners:
        name = owners[-1]
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)
    # A name must be whole, though it may be a part of test_name, nameTest or TestName.
    function = rf"(?-i:(?<![a-z])|(?=[A-Z])){'[_ -]?'.join(words)}(?-i:(?![a-z]))"
    return [rf"(?<![\w.]){re.escape(basename(fault.path))}", *[function] * bool(words)]
