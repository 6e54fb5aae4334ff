"""An arm's guidance: the skills and instruction files that it gives its agent.

Skills follow the Agent Skills specification, at agentskills.io.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from liftbench.core import bounded_yaml
from liftbench.core.errors import UsageError
from liftbench.core.fingerprint import digest
from liftbench.core.reading import decode, read_bytes, read_text, too_large

SKILL_FILE = "SKILL.md"
LOAD_SKILL = "load_skill"
"""The built-in agent's tool, and so the call that a suite expects when a skill should trigger."""
LEFT_OUT = (".git", ".env", ".venv", "__pycache__", ".DS_Store")
"""History and keys are no part of a skill or a plugin, all of which the agent can read."""
MAX_SKILL_BYTES = 256 * 2**20
MAX_SKILL_FILES = 20_000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_VALUE_WITH_COLON = re.compile(r"^([\w-]+): +([^\s\"'|>\[{].*: .*)$", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    """SKILL.md without its front matter."""
    folder: Path
    text: str = field(default="", repr=False)
    """All of SKILL.md."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Its other files, by their paths in its folder."""
    programs: frozenset[str] = frozenset()
    """Those of its files that are executable."""
    is_for_model: bool = True
    """False if it says that only a user may invoke it."""
    fault: str | None = None
    """Why an agent that keeps to the specification cannot offer it."""
    plugin: str | None = None

    @cached_property
    def version(self) -> str:
        files = {name: sha256(content).hexdigest() for name, content in self.files.items()}
        return digest([self.folder.name, self.text, files, sorted(self.programs)])


@dataclass(frozen=True)
class Guidance:
    skills: tuple[Skill, ...] = ()
    instructions: Mapping[str, str] = field(default_factory=dict)
    """The text of each instruction file, by the file's name."""

    @property
    def instructions_text(self) -> str:
        return "\n\n".join(self.instructions.values())


NO_GUIDANCE = Guidance()


class GuidanceReader:
    """Reads the skills and instruction files that an arm's options name.

    Each is read once, so that all arms have it as it was when the run began.
    """

    def __init__(self, hidden: Collection[Path] = ()) -> None:
        """`hidden` are paths to leave out of a skill, such as the experiment and its answers."""
        self._hidden = {path.resolve() for path in hidden}
        self._skills: dict[Path, Skill] = {}
        self._read_text = cache(read_text)

    def read(self, options: Mapping[str, Any]) -> Guidance:
        skills = [self._skill(each) for each in skills_in(_paths(options, "skills"))]
        if twice := _repeated(skill.name for skill in skills):
            raise UsageError(f"skills: two are named '{twice}'")
        for plugin in _paths(options, "plugins"):
            found = sorted(plugin.glob(f"skills/*/{SKILL_FILE}"))
            own = (self._skill(file.parent, plugin.name) for file in found)
            taken = {each.name for each in skills}
            skills += [skill for skill in own if skill.name not in taken]
        return Guidance(tuple(skills), self._instructions(_paths(options, "instructions")))

    def _skill(self, folder: Path, plugin: str | None = None) -> Skill:
        if folder not in self._skills:
            self._skills[folder] = read_skill(folder, self._hidden)
        return replace(self._skills[folder], plugin=plugin)

    def _instructions(self, paths: Sequence[Path]) -> dict[str, str]:
        texts = {}
        for path in paths:
            if path.name in texts:
                raise UsageError(f"instructions: two files are named '{path.name}'")
            texts[path.name] = self._read_text(path).strip()
            if not texts[path.name]:
                raise UsageError(f"instructions: {path} is empty")
        return texts


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, times in Counter(names).items() if times > 1), None)


def _paths(options: Mapping[str, Any], key: str) -> list[Path]:
    return [Path(each) for each in options.get(key, ())]


def skills_in(paths: Sequence[Path]) -> list[Path]:
    """The folder of each skill. A path is a skill's folder, its SKILL.md, or a folder of skills."""
    folders = []
    for given in paths:
        path = given.parent if given.name == SKILL_FILE else given
        found = [*path.glob(SKILL_FILE)] or sorted(path.glob(f"*/{SKILL_FILE}"))
        if not found:
            near = (each for each in (*path.glob("*"), *path.glob("*/*")) if _is_misnamed(each))
            hint = next((f"; agents read only that name, so rename {each}" for each in near), "")
            raise UsageError(f"skills: there is no {SKILL_FILE} in {path} or in its folders{hint}")
        folders += [file.parent for file in found]
    if twice := _repeated(folder.name for folder in folders):
        raise UsageError(f"skills: two folders are named '{twice}'")
    return folders


def _is_misnamed(path: Path) -> bool:
    return path.name.lower() in ("skill.md", "skills.md")


def read_skill(folder: Path, hidden: Collection[Path] = ()) -> Skill:
    """A fault in SKILL.md is kept and not raised, as some agents take what others refuse."""
    path = folder / SKILL_FILE
    content = read_bytes(path)
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    front, keys, fault = _FRONT_MATTER.match(text), {}, None
    try:
        decode(content, path)
        keys = _front_matter(front[1], path) if front else {}
    except UsageError as error:
        fault = str(error)
    name, description = (_words(keys.get(key)) for key in ("name", "description"))
    if not description:
        fault = fault or f"{path}: its front matter, between two lines of ---, needs a description"
    files = dict(_other_files(folder, hidden))
    return Skill(
        name=name or folder.name,
        description=description,
        body=text[front.end() if front else 0 :].strip(),
        folder=folder,
        text=text,
        files=files,
        programs=frozenset(each for each in files if os.access(folder / each, os.X_OK)),
        is_for_model=str(keys.get("disable-model-invocation")).lower() != "true",
        fault=fault,
    )


def _words(value: object) -> str:
    return "" if isinstance(value, dict | list | None) else " ".join(str(value).split())


def _front_matter(text: str, path: Path) -> dict[str, Any]:
    # The empty first line stands for the `---`, so that an error gives the line in the file.
    try:
        keys = bounded_yaml.load(f"\n{text}".encode(), str(path))
    except UsageError:
        # Many published skills have a colon in an unquoted description, which agents accept.
        if not _VALUE_WITH_COLON.search(text):
            raise
        mended = _VALUE_WITH_COLON.sub(r"\1: >-\n \2", text)
        keys = bounded_yaml.load(f"\n{mended}".encode(), str(path))
    return keys if isinstance(keys, dict) else {}


def _other_files(folder: Path, hidden: Collection[Path]) -> Iterator[tuple[str, bytes]]:
    room, files_left = MAX_SKILL_BYTES, MAX_SKILL_FILES
    for parent, folders, names in os.walk(folder, followlinks=True):
        for listed in (folders, names):
            kept = (n for n in listed if n not in LEFT_OUT)
            listed[:] = sorted(n for n in kept if Path(parent, n).resolve() not in hidden)
        if (files_left := files_left - len(folders) - len(names)) < 0:
            raise UsageError(f"{folder}: a skill may have at most {MAX_SKILL_FILES:,} files")
        for path in (Path(parent, name) for name in names):
            if path.is_file() and path != folder / SKILL_FILE:
                if (room := room - path.stat().st_size) < 0:
                    raise too_large(folder, MAX_SKILL_BYTES)
                yield path.relative_to(folder).as_posix(), read_bytes(path, MAX_SKILL_BYTES)
