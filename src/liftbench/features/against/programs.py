"""Makes a server or a custom agent run the commit's code in place of the working tree's.

A control that still ran the new code would hide any harm, and one that lacked its data would make
the change look good. So what git does not track is lent if it is data, and refused if it is code.
"""

import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from liftbench.core.arm import CustomAgent, Server
from liftbench.core.errors import UsageError
from liftbench.features.against.checkout import Checkout
from liftbench.sandboxes import runtime
from liftbench.sandboxes.runtime import SCRIPT_SUFFIXES
from liftbench.servers import code
from liftbench.servers.named_paths import CONTAINER_PROGRAMS, NamedPath, data_paths

# They run the project in the folder where they are started.
_PROJECT_RUNNERS = {"npm", "pnpm", "yarn", "bun", "deno", "uv", "poetry", "pdm", "hatch", "go",
                    "cargo", "dotnet", "make"}  # fmt: skip
_MAX_SOURCE_BYTES = 4 * 2**20


@dataclass
class Program:
    """A command as the experiment's file gives it, in the working tree or at the commit."""

    words: Sequence[str]
    folder: Path
    checkout: Checkout
    environ: Mapping[str, str]
    env: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._now, self._then = self.checkout.now(self.folder), self.checkout.then(self.folder)
        self._search_path = self.env.get("PATH") or self.environ.get("PATH")
        self._name = Path(self.words[0]).name
        found = (
            runtime.find_program(self.words[0], each, self._search_path)
            for each in (self._now, self._then)
        )
        self._found = next(filter(None, found), None)

    @cached_property
    def _data(self) -> dict[str, NamedPath]:
        is_package = self._name in ("npx", "uvx")
        found = data_paths(
            Path(self._name), self.words[1:], self.env, self._now, is_package=is_package
        )
        # A folder of code can look like data, as in `node --no-warnings .`.
        return {each.word: each for each in found if not runtime.is_project(each.path)}

    def _is_own(self, path: Path) -> bool:
        """Whether the path is in the repository, but outside `node_modules` and virtualenvs."""
        if (inside := self.checkout.inside(path)) is None:
            return False
        above = (self.checkout.tree / each for each in inside.parents)
        return not any(p.name == "node_modules" or (p / "pyvenv.cfg").exists() for p in above)

    @cached_property
    def _named_code(self) -> list[Path]:
        # A script may be named inside an argument, as in `sh -c "..."`.
        args = (word for word in self.words[1:] if word not in self._data)
        words = [each for word in args for each in (word, *word.split())]
        named = runtime.named_paths(words, self._now)
        named += map(self.checkout.now, runtime.named_paths(words, self._then))
        named = [
            p for p in named if p.suffix in SCRIPT_SUFFIXES or p.is_dir() or os.access(p, os.X_OK)
        ]
        return list(filter(self._is_own, [*filter(None, [self._found]), *named]))

    @cached_property
    def _python_folders(self) -> list[Path]:
        """Where Python finds the repository's modules, if it is not told by a script's place."""
        is_shell = self._name in ("sh", "bash", "env") or self._name.endswith(".sh")
        python = runtime.find_program("python3", self._now, self._search_path) if is_shell else None
        prefixes = [each.parent.parent for each in (self._found, python) if each]
        editable = [path for each in prefixes for path in runtime.editable_sources(each)]
        if any(path.is_relative_to(self.checkout.root) for path in editable):
            raise UsageError(
                f"--against-build has installed the code of {self.checkout.ref} into your own Python "
                "environment. Install yours again, and build in a new environment"
            )
        project = next(
            (p for p in (self._now, *self._now.parents) if (p / "pyproject.toml").exists()), None
        )
        if project and self._is_of(project):
            editable += filter(Path.is_dir, [project / "src", project])
        return [path for path in dict.fromkeys(editable) if self._is_own(path)]

    def _is_of(self, project: Path) -> bool:
        """Whether this program is one of the project's commands or modules, however installed."""
        if self._module and _has_module(self._module, [project, project / "src"]):
            return True
        with suppress(OSError, ValueError, LookupError, TypeError):
            with (project / "pyproject.toml").open("rb") as file:
                keys = tomllib.load(file)
            sections = (keys.get("project", {}), keys.get("tool", {}).get("poetry", {}))
            return any(self._name in each.get("scripts", ()) for each in sections)
        return False

    @property
    def _module(self) -> str | None:
        words = self.words
        return words[words.index("-m") + 1].partition(".")[0] if "-m" in words[:-1] else None

    @property
    def runs_own_code(self) -> bool:
        if self._name in CONTAINER_PROGRAMS:
            return False
        if self._named_code or (self._name in _PROJECT_RUNNERS and self._is_own(self._now)):
            return True
        folders = [*self._python_folders, *filter(self._is_own, [self._now, *self._python_path])]
        if self._module:
            return _has_module(self._module, folders)
        # The script that pip writes for a command only imports the package.
        imported = re.findall(r"^from (\w+)", _source(self._found), re.MULTILINE)
        return any(_has_module(name, folders) for name in imported)

    @property
    def _python_path(self) -> list[Path]:
        return runtime.named_paths(self.env.get("PYTHONPATH", "").split(os.pathsep), self._now)

    def require_at_commit(self) -> None:
        ref, untracked = self.checkout.ref, self.checkout.untracked
        for path in self._named_code:
            if not self.checkout.then(path).exists() and (
                path.is_file() or runtime.is_project(path)
            ):
                build = " If a build makes it, give that command as --against-build."
                hint = build * any(map(path.is_relative_to, untracked))
                raise UsageError(f"--against: {ref} has no {self.checkout.inside(path)}.{hint}")

    def words_then(self) -> tuple[str, ...]:
        first, *args = self.words
        if self._found and self._is_own(self._found):
            first = str(self.checkout.then(self._found))
        elif os.sep in first and not runtime.find_program(self.moved(first), self._then):
            first = str(self._found or first)  # Such as the Python of a virtual environment.
        return (first, *map(self._word_then, args))

    def env_then(self) -> dict[str, str]:
        env = {name: self._word_then(value) for name, value in self.env.items()}
        if folders := list(map(str, self.python_folders_then())):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *folders]))
        return env

    def python_folders_then(self) -> tuple[Path, ...]:
        return tuple(map(self.checkout.then, self._python_folders))

    def _word_then(self, word: str) -> str:
        if (data := self._data.get(word)) and data.path.exists():
            then = self.checkout.then(data.path)
            return data.with_path(then if then.exists() else data.path)
        for path in runtime.named_paths([word], self._now):
            if not self._is_own(path) and ".." in word:
                return word[: word.find("=") + 1 if word.startswith("-") else 0] + str(path)
            if not Path(word).is_absolute() and self._now == self._then and word[0] != "-":
                return str(self.checkout.then(path)) if self._is_own(path) else word
        return self.moved(word)

    def moved(self, text: str) -> str:
        """The text with each absolute path of the repository's own files moved to the commit."""

        def moved(found: re.Match[str]) -> str:
            is_own = self._is_own(Path(found[0], "any"))
            return f"{self.checkout.root}{found[1] or ''}" if is_own else found[0]

        ends = r"\s:;\"'"
        return re.sub(
            rf"{re.escape(str(self.checkout.tree))}(/[^{ends}]*)?(?![^{ends}])", moved, text
        )

    def lend_data(self, private: Collection[Path]) -> Iterator[Path]:
        """Copies untracked data that the program's code names into the checkout; yields each path.

        A database is an example of such data. `.env` files are copied too, whether named or not.
        """
        entries = code.find_entry_files(self._found or Path(), self.words[1:], self._now)
        files = [*entries, *code.files_used_by(entries, self._now, self._python_folders)]
        sources = (_source(each) for each in files if each.suffix in SCRIPT_SUFFIXES)
        quoted = (
            text for each in sources for text in re.findall(r"""["'`]([\w./-]+)["'`]""", each)
        )
        names = {name for text in quoted for name in text.split("/")} - {"node_modules"}
        for path in self.checkout.untracked:
            target, parts = self.checkout.then(path), path.relative_to(self.checkout.tree).parts
            # Libraries read it unnamed. Where today's is hidden from servers, so is this copy.
            if path.name == ".env" and path.is_file() and _is_free(target):
                shutil.copy2(path, target)
            is_named = not names.isdisjoint(parts[-2:] if path.is_file() else parts[-1:])
            if (
                is_named
                and path.exists()
                and not os.path.lexists(target)
                and _is_data(path, private)
            ):
                target.parent.mkdir(parents=True, exist_ok=True)
                if path.is_dir():
                    shutil.copytree(path, target, symlinks=True)
                else:
                    shutil.copy2(path, target)
                yield Path(*parts)


def _is_free(path: Path) -> bool:
    return path.parent.is_dir() and not os.path.lexists(path)


def _has_module(name: str, folders: Sequence[Path]) -> bool:
    return any((each / name).is_dir() or (each / f"{name}.py").is_file() for each in folders)


def _source(path: Path | None) -> str:
    is_small = path and path.is_file() and path.stat().st_size <= _MAX_SOURCE_BYTES
    return path.read_text(errors="replace") if path and is_small else ""


def _is_data(path: Path, private: Collection[Path]) -> bool:
    if any(each.is_relative_to(path) or path.is_relative_to(each) for each in private):
        return False
    files = (each for each in (path, *path.rglob("*")) if each.is_file())
    return not any(each.suffix in (*SCRIPT_SUFFIXES, ".pyc") or _is_program(each) for each in files)


def _is_program(path: Path) -> bool:
    return not path.suffix and os.access(path, os.X_OK)


def program_of(
    owner: Server | CustomAgent, checkout: Checkout, environ: Mapping[str, str]
) -> Program | None:
    """The command of a server or an agent, or None unless it runs the repository's own code."""
    if isinstance(owner, CustomAgent):
        program = Program(owner.command, owner.folder, checkout, environ)
    elif owner.command:
        words = (owner.command, *owner.args)
        program = Program(words, owner.cwd or owner.folder, checkout, environ, owner.env)
    else:
        return None
    return program if program.runs_own_code else None


def server_then(server: Server, program: Program | None, checkout: Checkout) -> Server:
    if program is None:  # It is the same program in both arms, and so gets the same files.
        place, cwd = checkout.now, server.cwd
        return replace(server, folder=place(server.folder), cwd=cwd and place(cwd))
    program.require_at_commit()
    if not (start := checkout.then(program.folder)).is_dir():
        start.mkdir(parents=True)
    command, *args = program.words_then()
    mounts = (checkout.then(p) if checkout.then(p).exists() else p for p in server.mounts)
    packages = (path for path in checkout.untracked if path.name == "node_modules")
    return replace(
        server,
        command=command,
        args=tuple(args),
        env=program.env_then(),
        folder=start,
        cwd=server.cwd and start,
        mounts=(*mounts, *packages),
        setup_command=server.setup_command and program.moved(server.setup_command),
        version=None,  # The user's word that it has not changed is about the working tree.
        as_written=server,
    )


def agent_then(agent: CustomAgent, program: Program | None, checkout: Checkout) -> CustomAgent:
    if program is None:
        return replace(agent, folder=checkout.now(agent.folder))
    program.require_at_commit()
    folder = checkout.then(agent.folder)
    command, python_path = program.words_then(), program.python_folders_then()
    return replace(agent, command=command, folder=folder, python_path=python_path, version=None)
