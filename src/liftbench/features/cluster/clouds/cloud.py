"""What each cloud has to do, and what its workers have to install."""

import asyncio
import json
import re
import shlex
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any

from liftbench.core.errors import UsageError
from liftbench.core.text import count

PORT = 8786
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_NOT_FOR_WORKERS = {"dev", "demo", "notify", "azure", "aws", "gcp", "kubernetes"}
_ALSO_PINNED = ("anthropic", "openai", "dask", "cloudpickle", "msgpack", "tornado")
_FOLDER = "/opt/liftbench"
_AT_ONCE = 10
_GB_PER_CORE = 4
_INSTALL = f"""set -eu
export DEBIAN_FRONTEND=noninteractive HOME=/root
apt-get -o DPkg::Lock::Timeout=600 update -q
apt-get -o DPkg::Lock::Timeout=600 install -qy --no-install-recommends \\
  bubblewrap ca-certificates docker.io git iptables nodejs npm python3-venv
systemctl enable --now docker
# The metadata service hands out this file, with the cluster's key. No container may ask it.
iptables -I DOCKER-USER -d 169.254.169.254 -p tcp --dport 80 -j REJECT
python3 -m venv tools
tools/bin/pip install -q uv
tools/bin/uv venv --python {PYTHON} venv
tools/bin/uv pip install --python venv -r requirements.txt uv
"""


@dataclass(frozen=True)
class Resource:
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Cloud(ABC):
    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        """All that it creates is named or tagged with this."""
        self.options = dict(options)
        self.is_wanted = True
        self.access = ""
        """Tells the user how to reach machines that were kept."""

    @abstractmethod
    def plan(self) -> list[str]:
        """What `create` would make. It asks the cloud nothing."""

    @abstractmethod
    async def sign_in(self) -> dict[str, Any]:
        """Returns the options that `find` and `delete` need, with the account's defaults filled."""

    @abstractmethod
    async def create(self, security: Any) -> None: ...

    @abstractmethod
    async def reach(self, stack: AsyncExitStack) -> str:
        """The scheduler's address, which is good for as long as `stack` is open."""

    @abstractmethod
    async def find(self) -> list[Resource]:
        """The resources that exist, in the order in which they can be deleted."""

    @abstractmethod
    async def delete(self, resources: Sequence[Resource]) -> None: ...


def requirements() -> list[str]:
    """liftbench's dependencies, and those of each extra that is installed, at this machine's
    versions. liftbench is not among them: no index has it, and the client sends its own copy."""
    by_extra: defaultdict[str, list[str]] = defaultdict(list)
    for line in requires("liftbench") or ():
        extra = re.search(r"extra == ['\"]([\w-]+)", line)
        by_extra[extra[1] if extra else ""].append(re.split(r"[^\w.,\[\]-]", line)[0])
    pins = []
    groups = [names for extra, names in by_extra.items() if extra not in _NOT_FOR_WORKERS]
    for names in (*groups, ["distributed", *_ALSO_PINNED]):
        with suppress(PackageNotFoundError):
            pins += [f"{name}=={version(name.partition('[')[0])}" for name in names]
    return sorted({pin for pin in pins if not pin.startswith("liftbench")})


def dask_command(role: str, keys: str) -> list[str]:
    """The arguments of `dask` that start a scheduler or a worker with the TLS files in `keys`.

    Dask serves plain HTTP even without a dashboard, so that is kept to loopback.
    """
    cert, key = f"{keys}/cert.pem", f"{keys}/key.pem"
    tls = [f"--tls-ca-file={cert}", f"--tls-cert={cert}", f"--tls-key={key}"]
    of_worker = ["--no-nanny", "--nthreads=1", "--memory-limit=0", "--death-timeout=1800"]
    own = [f"--port={PORT}"] if role == "scheduler" else of_worker
    return [role, "--protocol=tls", *tls, "--no-dashboard", "--dashboard-address=127.0.0.1:0", *own]


class Machines(Cloud):
    """A cloud of virtual machines. The first machine also runs the scheduler.

    dask-cloudprovider creates each machine, and takes this object as its `cluster`. That library's
    own cluster classes wait without limit, lose a machine whose creation fails half-way, and open
    the dashboard to all.
    """

    debug = False
    _scheduler: str | None = None

    @property
    def uuid(self) -> str:
        return self.name

    @abstractmethod
    async def create_network(self) -> None: ...

    @abstractmethod
    async def create_machine(self, name: str) -> tuple[str, str]:
        """Returns its private and its public address."""

    def size(self, given: str, pattern: str, cores: Sequence[int]) -> str:
        """The machine type in the option `given`, or else the smallest with enough cores and RAM.

        `pattern` names a family that has 4 GB for each core, and `cores` lists its sizes.
        """
        options = self.options
        if options[given]:
            return str(options[given])
        needed = max(options["cpu_cores"], options["memory_gb"] / _GB_PER_CORE)
        if not (enough := [each for each in cores if each >= needed]):
            most = f"{cores[-1]} cores and {cores[-1] * _GB_PER_CORE} GB"
            raise UsageError(f"infrastructure: for more than {most}, name the {given}")
        return pattern.format(enough[0])

    def describe_machines(self, size: str, place: str) -> str:
        self._ssh_keys()
        machines, disk = count(self.options["machines"], "machine"), self.options["disk_gb"]
        return (
            f"{machines} of size {size} in {place}, each with a {disk} GB disk and a public address"
        )

    @property
    def open_ports(self) -> list[int]:
        return [PORT, 22] if self.options["ssh_key_path"] else [PORT]

    def describe_opening(self) -> str:
        ssh = " and 22 (SSH)" if self.options["ssh_key_path"] else ""
        return f"open to {self.options['allowed_cidr']} on port {PORT} (mutual TLS){ssh}"

    async def create(self, security: Any) -> None:
        self._security = security
        await self.create_network()
        if not self.is_wanted:
            return
        self._scheduler, self._public = await self.create_machine(f"{self.name}-0")
        self.access = f", whose first machine is {self._public}"
        numbers = iter(range(1, self.options["machines"]))

        async def create_next() -> None:
            try:
                while self.is_wanted and (number := next(numbers, None)):
                    await self.create_machine(f"{self.name}-{number}")
            except Exception:
                self.is_wanted = False
                raise

        # Every request is awaited, even if one fails, so that deletion finds all that there is.
        creating = (create_next() for _ in range(_AT_ONCE))
        ends = await asyncio.gather(*creating, return_exceptions=True)
        if fault := next(filter(None, ends), None):
            raise fault

    async def reach(self, stack: AsyncExitStack) -> str:
        return f"tls://{self._public}:{PORT}"

    def _ssh_keys(self) -> list[str]:
        if not (path := self.options["ssh_key_path"]):
            return []
        public = path if path.suffix == ".pub" else Path(f"{path}.pub")
        if not public.is_file():
            raise UsageError(f"ssh_key_path: there is no public key {public} beside it")
        return [public.read_text(errors="replace").strip()]

    def _start_script(self) -> str:
        """The shell script that starts a machine's Dask worker, and on the first the scheduler.

        The script ends with the scheduler, which under `auto_shutdown` ends once no client has
        called for a while.
        """
        scheduler, options = dask_command("scheduler", "."), self.options
        if options["auto_shutdown"]:
            scheduler.append(f"--idle-timeout={'24h' if options['preserve_on_error'] else '1h'}")
        worker = [*dask_command("worker", "."), f"tls://{self._scheduler or '127.0.0.1'}:{PORT}"]
        lines = ['export PATH="$PWD/venv/bin:$PATH" LIFTBENCH_HOME="$PWD/state"']
        if not self._scheduler:
            lines.append(f"dask {shlex.join(scheduler)} &")
        return "\n".join([*lines, f"dask {shlex.join(worker)}", "wait", ""])

    # What dask-cloudprovider calls.

    def render_process_cloud_init(self, machine: object) -> str:
        files = {
            "cert.pem": self._security.tls_ca_file,
            "key.pem": self._security.tls_worker_key,
            "requirements.txt": "\n".join(requirements()),
            "install.sh": _INSTALL,
            "start.sh": self._start_script(),
        }
        commands = [f"cd {_FOLDER} && sh install.sh && HOME=/root sh start.sh"]
        if self.options["auto_shutdown"]:
            minutes = 24 * 60 if self.options["preserve_on_error"] else 0
            commands = [f"{commands[0]} && shutdown -h now || shutdown -h +{minutes}"]
        config: Mapping[str, object] = {
            "ssh_pwauth": False,
            **({"ssh_authorized_keys": keys} if (keys := self._ssh_keys()) else {}),
            "write_files": [
                {"path": f"{_FOLDER}/{name}", "permissions": "0600", "content": content}
                for name, content in files.items()
            ],
            "runcmd": commands,
        }
        # The file is YAML, of which JSON is a subset.
        return f"#cloud-config\n{json.dumps(config)}\n"

    async def call_async(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        return await asyncio.to_thread(function, *args, **keywords)

    def get_tags(self) -> dict[str, str]:
        return {"liftbench": self.name}

    def _log(self, line: object) -> None:
        return
