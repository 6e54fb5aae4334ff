"""Builds a server's Docker image, since what was installed for the host may not run in one."""

import re
import shlex
from datetime import date
from pathlib import Path

from liftbench.core.arm import Server
from liftbench.core.errors import PreflightError
from liftbench.sandboxes import runtime
from liftbench.sandboxes.builds import download_variables
from liftbench.sandboxes.docker import archive
from liftbench.sandboxes.docker.backend import DockerBackend
from liftbench.sandboxes.docker.container import output_of
from liftbench.sandboxes.docker.images import run_line
from liftbench.sandboxes.layout import HOME
from liftbench.servers import code
from liftbench.servers.launch import Launch, unchanging_files
from liftbench.servers.named_paths import data_paths
from liftbench.servers.packages import PackageCall, read_call

_NODE_PROGRAMS = {"node", "npx", "npm", "yarn", "pnpm", "corepack"}
_PINNED = re.compile(r".(@|==)\d+\.\d+\.\d+")
_FOUND = "/sandbox/package"
"""This file has two lines: the package's program, and its version."""

# npm's rule: the package's only program, else the one named after it.
_FIND_NPM_PROGRAM = f"""
const fs = require('fs'), path = require('path'), [word, isCommand] = process.argv.slice(1)
const manifest = at => fs.existsSync(at + '/package.json') ? require(at + '/package.json') : {{}}
const bins = process.env.PATH.split(':'), root = path.join(bins[0], '../..')
let name = word.replace(/(?<=.)@.*/, '')
const installed = Object.keys(manifest(root).dependencies || {{}})
if (root.includes('/_npx/') && installed.length == 1) name = installed[0]
const {{bin}} = manifest(root + '/node_modules/' + name)
const only = typeof bin == 'object' && new Set(Object.values(bin)).size == 1
const command = isCommand ? word : only ? Object.keys(bin)[0] : name.split('/').pop()
const program = bins.map(at => at + '/' + command).find(fs.existsSync)
if (!program) {{ console.error('the package has no program ' + command); process.exit(1) }}
let at = fs.realpathSync(program)
while (at != '/' && !manifest(at).version) at = path.dirname(at)
fs.writeFileSync('{_FOUND}', program + '\\n' + (manifest(at).version || ''))
"""
_FIND_PYTHON_PROGRAM = f"""
import importlib.metadata, pathlib, sys
program = pathlib.Path(sys.prefix, 'bin', sys.argv[1])
if not program.exists():
    sys.exit('the package has no program ' + program.name)
scripts = importlib.metadata.entry_points(group='console_scripts', name=program.name)
version = next((script.dist.version for script in scripts), '')
pathlib.Path('{_FOUND}').write_text(str(program) + '\\n' + version)
"""
_UV = "/sandbox/uv"
_INSTALL_UV = f"command -v uv || python3 -m pip install -q --no-cache-dir --prefix {_UV} uv"
# Debian's pip puts programs under `local`.
_UV_PATH = f'ENV PATH="$PATH:{_UV}/bin:{_UV}/local/bin"'
_UV_MIRROR = '[ -z "$PIP_INDEX_URL" ] || export UV_DEFAULT_INDEX="$PIP_INDEX_URL"'


async def prepare_in_container(server: Server, backend: DockerBackend) -> Launch:
    settings = backend.settings
    folder, command, args = server.cwd or server.folder, _command(server), server.args
    runner = Path(command).name
    package = read_call(runner, args)
    named = runtime.named_paths([*args, *[command] * ("/" in command), *_search(server)], folder)
    own_args = package.args if package else args
    data = data_paths(Path(command), own_args, server.env, folder, is_package=bool(package))
    named += [each.path for each in data if each.path.exists()]
    # A downloaded package has no business in the experiment's folder unless it is pointed there.
    is_pointed = server.cwd or server.install or any(p.is_relative_to(folder) for p in named)
    cwd = folder if is_pointed or not package else None
    needed = [*server.mounts, *filter(None, [cwd])]
    for path in needed:
        if not archive.is_copied(path):
            raise PreflightError(
                f"{path} cannot be copied into a container: it is missing, is no file or folder, "
                "or would overwrite the image's own. Change `cwd` or `mounts`."
            )
    paths = [*map(runtime.with_project, named), *needed]

    def fill(context: archive.Archive) -> None:
        context.folder(f"files{HOME}", 0o777)
        # Without this, copying a file into /tmp would make the folder read-only for other users.
        context.folder("files/tmp", 0o1777)
        for parent in sorted({each.path.parent for each in data if not each.path.is_dir()}):
            if archive.is_copied(parent):  # A database needs room beside it for its journal.
                context.folder(f"files{parent}", 0o777)
        context.in_place(paths, settings.private_paths(), under="files", writable=True)

    default = settings.docker.node_image if runner in _NODE_PROGRAMS else settings.docker.image
    base = await backend.images.named(server.image or default)
    lines = _dockerfile(server, runner, package, cwd)
    image = await backend.images.derived(base, f"server {server.name}", lines, fill)
    version = base.id.partition(":")[2][:12] if server.image else ""
    if package:
        found = await output_of(backend.engine, image.id, f"cat {_FOUND}")
        command, _, version = found.partition("\n")
        args = package.args
    variables = download_variables(settings.environ)
    proxies = {name: value for name, value in variables.items() if "PROXY" in name.upper()}
    entry_files = code.find_entry_files(folder / command, args, folder) if cwd else []
    used = code.files_used_by(entry_files, folder, runtime.named_paths(_search(server), folder))
    return Launch(
        server,
        "companion",
        argv=(command, *args),
        env={**proxies, **server.env},
        cwd=cwd,
        data=tuple(data),
        entry_files=tuple(entry_files),
        used_files=unchanging_files(used, data, "companion", settings.hidden),
        package_version=version or None,
        image=image.id,
    )


def _command(server: Server) -> str:
    """The server's command as it is run in its image.

    A path to the host's interpreter becomes the image's own, unless `install` may create that path.
    """
    command = server.command or "sh"
    name = Path(command).name
    on_host = "/" in command and runtime.find_program(command, server.cwd or server.folder)
    if on_host and not (server.install and on_host.is_relative_to(server.cwd or server.folder)):
        if re.fullmatch(r"python[\d.]*", name):
            return "python3"
        if name in {*_NODE_PROGRAMS, "uv", "uvx"}:
            return name
    return command


def _search(server: Server) -> list[str]:
    return [p for name in ("PYTHONPATH", "NODE_PATH") for p in server.env.get(name, "").split(":")]


def _dockerfile(
    server: Server, runner: str, package: PackageCall | None, cwd: Path | None
) -> list[str]:
    lines = [f"ENV HOME={HOME}"]
    if runner in ("uv", "uvx"):
        lines += [run_line(_INSTALL_UV), _UV_PATH]
    place = str(cwd or HOME)
    lines += ["COPY files/ /", "WORKDIR " + re.sub(r"""[$'"\\]""", r"\\\g<0>", place)]
    steps = [*server.install, *([_download_step(runner, package)] if package else [])]
    if steps:
        # The server runs as the agent's user, who differs from task to task.
        # In a step of its own, this would copy every file into another layer.
        steps[-1] = f"({steps[-1]}\n) && chmod -R a+rwX {HOME} {shlex.quote(place)}"
    return [*lines, *map(run_line, steps)]


def _download_step(runner: str, call: PackageCall) -> str:
    """Downloads the package and writes `_FOUND`."""
    if runner == "uvx":
        find = ["python", "-c", _FIND_PYTHON_PROGRAM, call.word]
        step = f"{_UV_MIRROR}\n{shlex.join(['uvx', *call.download, *find])}"
    else:
        find = ["node", "-e", _FIND_NPM_PROGRAM, call.word, "yes" if call.is_command else ""]
        step = shlex.join(["npx", *call.download, *find])
    if not call.is_command:  # What `install` put beside the code comes first, as it does for npx.
        local = f'"$PWD/node_modules/.bin/"{shlex.quote(call.word)}'
        step = f"if [ -f {local} ]; then echo {local} >{_FOUND}; else {step}; fi"
    # Neither our cache nor the engine's may keep "the latest" for longer than a day.
    return step if any(map(_PINNED.search, call.download)) else f": {date.today()}\n{step}"
