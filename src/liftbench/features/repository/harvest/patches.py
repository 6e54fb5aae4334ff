"""Splits a change into the hidden tests and the reference fix."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from liftbench.features.repository.harvest.git import ChangedFile
from liftbench.features.repository.harvest.paths import Roles

# No line of a hunk or of a binary patch can begin like this.
_FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_DATA = re.compile(
    r".*\.(?:json|ya?ml|xml|csv|tsv|txt|bin|dat|png|jpe?g|gif|pdf|zip|gz|golden|pem)"
)


@dataclass(frozen=True)
class Split:
    tests: bytes
    reference: bytes
    protected_paths: tuple[str, ...]


def split(patch: bytes, files: Sequence[ChangedFile], roles: Roles) -> Split:
    """`files` are those of `patch`, in its order. Submodules and noise go into neither part."""
    sections = iter(_FILE_START.split(patch)[1:])
    # A file that becomes a link is written as a removal and an addition.
    whole = {
        file: next(sections) + (next(sections) if file.status == "T" else b"") for file in files
    }
    parts = {
        f: text for f, text in whole.items() if not f.is_submodule and roles[f.path] != "noise"
    }
    tests = {file for file in parts if roles[file.path] == "test"}
    tests |= _data_of_tests(parts, tests, roles)
    fixed = [file.path for file in parts if file not in tests]
    protected = set()
    for file in tests:
        folder = roles.test_folder(file.path)
        is_free = folder and not any(path.startswith(folder) for path in fixed)
        protected.add(folder if folder and is_free else file.path)
    return Split(
        b"".join(text for file, text in parts.items() if file in tests),
        b"".join(text for file, text in parts.items() if file not in tests),
        tuple(sorted(protected)),
    )


def _data_of_tests(
    parts: dict[ChangedFile, bytes], tests: set[ChangedFile], roles: Roles
) -> set[ChangedFile]:
    """New data files elsewhere that only the tests name. No agent could guess their content."""
    data = {file for file in parts if file.status == "A" and _DATA.fullmatch(file.path)} - tests
    code = [text for f, text in parts.items() if roles[f.path] == "source" and f not in data]
    names = {file: os.fsencode(PurePosixPath(file.path).name) for file in data if code}
    return {
        file
        for file, name in names.items()
        if any(name in parts[test] for test in tests) and not any(name in text for text in code)
    }
