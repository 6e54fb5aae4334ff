"""Runs one build, by the classic builder or by BuildKit, without leaving passwords in the image.

An image's history holds the value of each build argument that its Dockerfile declares. Docker
leaves out only its predefined proxy arguments, as long as they are not declared. So the declared
arguments get the addresses without their logins, and one predefined argument that nothing uses any
more carries the whole addresses to each RUN step.
"""

import asyncio
import json
import os
import re
import shutil
import tarfile
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

from liftbench.sandboxes.builds import without_login
from liftbench.sandboxes.docker import endpoint
from liftbench.sandboxes.docker.archive import Archive
from liftbench.sandboxes.docker.engine import Engine, EngineError

_CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
CARRIER = "ftp_proxy"
_RESTORE = f'eval "${CARRIER}"; unset {CARRIER};'
_INSTRUCTION = re.compile(
    r"^(?![ \t]*#)(?:.*\\[ \t]*\r?\n(?:[ \t]*(?:#.*)?\r?\n)*)*.*", re.MULTILINE
)
_RUN = re.compile(r"([ \t]*RUN\s+(?:--\S+[\s\\]+)*)(.*)", re.IGNORECASE | re.DOTALL)
_ARG = re.compile(r"[ \t]*ARG\s(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class BuildRequest:
    context: Path
    """A tar archive."""
    dockerfile: str
    """The Dockerfile's name in the archive."""
    tag: str
    platform: str | None
    arguments: Mapping[str, str]
    labels: Mapping[str, str]
    host_network: bool
    no_cache: bool


def classic_builder_fails(info: Mapping[str, Any], platform: str | None) -> bool:
    """Whether the classic builder may fail on this engine, so that BuildKit is needed.

    With the containerd image store, it fails on a base image of another platform. On arm64 that can
    be any build, since many tasks have only amd64 bases. Docker Desktop uses that store by default.
    """
    native = _ARCHITECTURES.get(info["Architecture"], info["Architecture"])
    may_be_foreign = native != "amd64" or (platform is not None and native not in platform)
    return may_be_foreign and _CONTAINERD_STORE in (info.get("DriverStatus") or [])


def read_dockerfile(context: Path, name: str) -> str:
    """Reads the Dockerfile as it was first packed, before any replacement."""
    with tarfile.open(context) as tar:
        for entry in tar:
            if os.path.normpath(entry.name) == name and entry.isreg():
                file = tar.extractfile(entry)
                return file.read().decode("utf-8-sig", "surrogateescape") if file else ""
    return ""


def replace_dockerfile(context: Path, name: str, text: str) -> None:
    """Appends a new Dockerfile to the archive. Of two entries with one name, the later is used."""
    with Archive(context, "a") as tar:
        tar.file(name, text.encode(errors="surrogateescape"))


async def with_classic_builder(
    request: BuildRequest, engine: Engine, logins: dict[str, Any]
) -> AsyncGenerator[str, None]:
    response = await engine.send(
        "POST",
        "build",
        request.context,
        {"X-Registry-Config": endpoint.header(logins)},
        t=request.tag,
        dockerfile=request.dockerfile,
        nocache=request.no_cache or None,
        platform=request.platform,
        forcerm=True,
        networkmode="host" if request.host_network else None,
        labels=json.dumps(request.labels),
        buildargs=json.dumps(request.arguments),
    )
    async for event in engine.events(response):
        text = event.get("stream", "")
        if not text.startswith((" ---> ", "Removing intermediate")):
            yield text


async def buildkit_client(environ: Mapping[str, str]) -> str | None:
    """The `docker` command, if it can use BuildKit. From version 23 that takes the buildx plugin."""
    if not (program := shutil.which("docker", path=environ.get("PATH"))):
        return None
    process = await asyncio.create_subprocess_exec(
        *(program, "build", "--help"),
        env={**environ, "DOCKER_BUILDKIT": "1"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    return program if b"--progress" in (await process.communicate())[0] else None


async def with_buildkit(
    request: BuildRequest, program: str, environ: Mapping[str, str]
) -> AsyncGenerator[str, None]:
    """Builds with BuildKit, and yields the output.

    It runs the `docker` command, since BuildKit needs a session that only its own client provides.
    """
    argv = [program, "build", "--progress=plain", f"--tag={request.tag}"]
    argv += [f"--file={request.dockerfile}"]
    argv += [f"--platform={request.platform}"] * bool(request.platform)
    argv += ["--network=host"] * request.host_network + ["--no-cache"] * request.no_cache
    argv += [f"--label={name}={value}" for name, value in request.labels.items()]
    # Another builder than the engine's own would not leave the image in the engine.
    env = {name: value for name, value in environ.items() if name != "BUILDX_BUILDER"}
    env |= {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    for name, value in request.arguments.items():
        # These may hold passwords, and other users of the machine can read a command line.
        if name == CARRIER or env.get(name) == value:
            env[name] = value
            argv += ["--build-arg", name]
        else:
            argv += ["--build-arg", f"{name}={value}"]
    with request.context.open("rb") as context:
        process = await asyncio.create_subprocess_exec(
            *argv,
            "-",
            env=env,
            stdin=context,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
    assert process.stdout
    try:
        while output := await process.stdout.read(2**16):
            yield output.decode(errors="replace")
        if code := await process.wait():
            raise EngineError(f"`docker build` exited with code {code}")
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()


def protect(dockerfile: str, variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Rewrites a Dockerfile so that the logins in `variables` stay out of the image's history.

    Returns the Dockerfile to build, and the build arguments to pass in place of `variables`.
    """
    declarations = map(_ARG.match, _INSTRUCTION.findall(dockerfile))
    declared = {
        word.partition("=")[0] for found in declarations if found for word in found[1].split()
    }
    public = {name: without_login(value) for name, value in variables.items() if name in declared}
    secret = [name for name, value in public.items() if value != variables[name]]
    if not secret:
        return dockerfile, dict(variables)
    # A step that has been given another value, or none, keeps it.
    carried = "; ".join(
        f'if [ "${{{name}-}}" = {quote(public[name])} ]; then export {name}={quote(variables[name])}; fi'
        for name in secret
    )
    rewritten = _INSTRUCTION.sub(lambda found: _restoring(found[0]), dockerfile)
    return rewritten, {**variables, **public, CARRIER: carried}


def _restoring(instruction: str) -> str:
    if _ARG.match(instruction):  # Declaring the carrier would put it into the history.
        return re.sub(rf"(?<=\s){CARRIER}\b", f"unused_{CARRIER}", instruction)
    if not (run := _RUN.match(instruction)):
        return instruction
    with suppress(ValueError):
        argv = json.loads(re.sub(r"\\[ \t]*\r?\n", "", run[2]))
        if isinstance(argv, list):
            return run[1] + json.dumps(["/bin/sh", "-c", f'{_RESTORE} exec "$@"', "sh", *argv])
    return f"{run[1]}{_RESTORE} {run[2]}"
