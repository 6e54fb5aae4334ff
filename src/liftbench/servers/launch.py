"""A server made ready to start: its program found, its package downloaded, its code noted."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Literal

from liftbench.core.arm import Server
from liftbench.core.errors import PreflightError
from liftbench.core.sandbox import Program
from liftbench.core.text import fill, is_secret_name
from liftbench.sandboxes import runtime
from liftbench.servers import code, packages
from liftbench.servers.named_paths import CONTAINER_PROGRAMS, NamedPath, data_paths

# What MCP clients pass on, and what a program needs to get through a company's proxy.
_INHERITED = re.compile(
    r"HOME|LOGNAME|PATH|SHELL|TERM|USER|LANG|LC_\w+|TZ|TMPDIR|(HTTPS?|NO)_PROXY"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|PYENV_(ROOT|VERSION)",
    re.IGNORECASE,
)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
_MAX_HASHED_BYTES = 64 * 2**20

FIRST_STATELESS_REVISION = "2026-07-28"
Isolation = Literal["companion", "private_host", "copies", "none"]
_ISOLATED = ("companion", "private_host")
_PLACES: dict[Isolation, str] = {
    "companion": "in a companion sandbox",
    "private_host": "on the host, with its writes thrown away and the answers hidden",
    "copies": "on the host without isolation, on copies of the files that its settings name",
    "none": "on the host without isolation",
}


@dataclass(frozen=True)
class Launch:
    """A server that is ready to start: its command line, variables, files and isolation."""

    server: Server
    isolation: Isolation = "none"
    argv: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    mounts: tuple[Path, ...] = ()
    data: tuple[NamedPath, ...] = ()
    installation: Path | None = None
    """The folder of a downloaded package. Some keep their data in it."""
    entry_files: tuple[Path, ...] = ()
    used_files: tuple[Path, ...] = ()
    """The files that the entry files import or read, and the data files that the settings name."""
    hidden_files: tuple[Path, ...] = ()
    """The files that its code or settings name, but that it is not allowed to see."""
    package_version: str | None = None
    image: str | None = None

    @property
    def sandboxed(self) -> bool:
        return self.isolation == "companion"

    @property
    def place(self) -> str:
        if self.server.url:
            return "at its URL"
        place = _PLACES[self.isolation]
        if self.isolation == "copies" and not self.data and self.argv:
            place = _PLACES["none"]
        return place if self.server.network else f"{place}, without network"

    def program(self, values: Mapping[str, str]) -> Program:
        return Program(
            argv=[fill(arg, values) for arg in self.argv],
            env={name: fill(value, values) for name, value in self.env.items()},
            cwd=self.cwd,
            mounts=self.mounts,
            data=[each.path for each in self.data],
            installation=self.installation,
            network=self.server.network,
            image=self.image,
        )

    def code_digest(self) -> str:
        digest = sha256((self.package_version or "").encode())
        for path in filter(Path.is_file, (*self.entry_files, *self.used_files)):
            if path in self.used_files and (status := path.stat()).st_size > _MAX_HASHED_BYTES:
                digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
                continue
            with path.open("rb") as file:
                digest.update(file_digest(file, "sha256").digest())
        return digest.hexdigest()


def starts_a_container(server: Server) -> bool:
    """Whether the command is one like `docker run`, whose reads and writes no sandbox of ours holds."""
    return Path(server.command or "").name in CONTAINER_PROGRAMS


def prepare(
    server: Server,
    environ: Mapping[str, str],
    isolation: Isolation = "none",
    hidden: Collection[Path] = (),
) -> Launch:
    """Find the server's program, download its package, and list the files that it needs.

    Blocks while the package downloads.
    """
    if server.command is None:
        return Launch(server, env={"PATH": environ.get("PATH", os.defpath)}, cwd=server.folder)
    env = {k: v for k, v in environ.items() if server.inherits_env or _INHERITED.fullmatch(k)}
    env.update(server.env)
    folder, search_path = server.cwd or server.folder, env.get("PATH", os.defpath)
    launcher = runtime.find_program(server.command, folder, search_path)
    if launcher is None:
        raise PreflightError(f"there is no program '{server.command}' to run")
    program, args = launcher, server.args
    download_env = {
        name: value
        for name, value in environ.items()
        if name.upper().startswith(("NPM_", "UV_")) or not is_secret_name(name)
    }
    if installed := packages.install(launcher, args, folder, {**download_env, **server.env}):
        program, args = installed.program, installed.args
        env["PATH"] = os.pathsep.join([str(program.parent), search_path])
    named = runtime.named_paths(args, folder)
    data = data_paths(program, args, server.env, folder, is_package=bool(installed))
    pointed_at = [*named, *(each.path for each in data)]
    # A downloaded package has no business in the experiment's folder unless it is pointed there.
    needs_folder = not installed or server.cwd or any(p.is_relative_to(folder) for p in pointed_at)
    mounts = {
        *runtime.runtime_of(program, search_path),
        *runtime.runtime_of(launcher, search_path),  # The server may run its launcher too.
        *map(runtime.with_project, [program, *pointed_at]),
        *runtime.named_paths(_path_values(env, server), folder),
        *server.mounts,
    }
    entry_files = [program] if installed else code.find_entry_files(program, args, folder)
    if installed and installed.source:
        entry_files = code.find_entry_files(program, (), installed.source)
    roots = runtime.named_paths(_path_values({}, server), folder)
    if not server.as_written:  # Otherwise PYTHONPATH leads to another commit's copy of them.
        roots += runtime.editable_sources(program.parent.parent)
    used = [] if installed else code.files_used_by(entry_files, folder, roots)
    wanted = sorted({*used, *(each.path.resolve() for each in data)})
    return Launch(
        server,
        isolation,
        argv=(str(program), *args),
        env=env,
        cwd=folder if needs_folder or isolation != "companion" else None,
        mounts=tuple(sorted(mounts)),
        data=tuple(data),
        installation=program.parent.parent if installed else None,
        entry_files=tuple(entry_files),
        used_files=unchanging_files(used, data, isolation, hidden),
        hidden_files=tuple(path for path in wanted if path in hidden and path.is_file()),
        package_version=installed.version if installed else None,
    )


def unchanging_files(
    used: Sequence[Path], data: Sequence[NamedPath], isolation: Isolation, hidden: Collection[Path]
) -> tuple[Path, ...]:
    """The files that identify the server. Data counts only if its writes cannot change it."""
    files = [p for p in used if p.suffix in runtime.SCRIPT_SUFFIXES or isolation in _ISOLATED]
    if isolation != "none":  # A log changes whenever the server is used, and is not its data.
        files += [each.path for each in data if each.path.is_file() and each.path.suffix != ".log"]
    unseen = [path.resolve() for path in hidden]
    return tuple(p for p in sorted(set(files)) if not any(map(p.resolve().is_relative_to, unseen)))


def _path_values(env: Mapping[str, str], server: Server) -> Iterator[str]:
    yield from (env[name] for name in _CERTIFICATES if name in env)
    for name in ("PYTHONPATH", "NODE_PATH"):
        yield from server.env.get(name, "").split(os.pathsep)
