"""Turns a folder in Harbor's format into a task. Its task.toml has schema 1.4."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from liftbench.benchmarks.task_folders import compose
from liftbench.benchmarks.task_folders.compose_schema import Megabytes, under
from liftbench.benchmarks.task_folders.harbor_verifier import (
    MAIN,
    Artifact,
    Hook,
    Rewards,
    SeparateRewards,
)
from liftbench.benchmarks.task_folders.reading import (
    FolderSettings,
    Seconds,
    TaskFolder,
    UnusableError,
    checked,
    lacking,
)
from liftbench.benchmarks.task_folders.verifier import Script, folder_task
from liftbench.core.stack import IDLE, Health, OwnServer, Service, Stack
from liftbench.core.task import Task

Pause = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_TEST, _SOLVE = "tests/test.sh", "solution/solve.sh"
_CANARY = re.compile(r"(?=.*canary)(?:<!--.*-->|#.*)", re.IGNORECASE)
_READ_FOR_NAMES = 2**20
FILE = "task.toml"
_LOGS = {
    "VERIFIER_LOGS": "/logs/verifier",
    "AGENT_LOGS": "/logs/agent",
    "ARTIFACTS": "/logs/artifacts",
}
_MAIN_IMAGE = "hb__main"


class Table(BaseModel):
    """Harbor passes over the keys that it does not know, so published tasks have some."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    def unknown_keys(self) -> Iterator[str]:
        yield from self.model_extra or ()
        for name in type(self).model_fields:
            value = getattr(self, name)
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Table):
                    yield from (f"{name}.{key}" for key in each.unknown_keys())


class NetworkTable(Table):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] | None = None


class Healthcheck(Table):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: int = 3


class ServerTable(Table):
    name: str
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    url: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}


class Environment(NetworkTable):
    build_timeout_sec: Seconds = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: float | None = Field(None, gt=0)
    memory_mb: int | None = Field(None, gt=0)
    memory: Megabytes | None = None
    storage_mb: int | None = None
    storage: Megabytes | None = None
    gpus: int = Field(0, ge=0)
    gpu_types: list[str] | None = None
    tpu: Any = None
    mcp_servers: list[ServerTable] = []
    env: dict[str, str] = {}
    skills_dir: str | None = None
    healthcheck: Healthcheck | None = None
    workdir: str | None = Field(None, pattern="^/")
    allow_internet: bool = True


class CollectTable(Table):
    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: str | None = None


class Verifier(NetworkTable):
    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    user: str | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[CollectTable] = []


class AgentTable(NetworkTable):
    timeout_sec: Seconds | None = None
    user: str | None = None


class SolutionTable(Table):
    env: dict[str, str] = {}


class ArtifactEntry(Table):
    source: str
    destination: str | None = None
    exclude: tuple[str, ...] = ()
    service: str = "main"


class PackageTable(BaseModel):
    name: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")


class TaskToml(Table):
    schema_version: str | None = None
    version: str | None = None
    source: str | None = None
    task: PackageTable | None = None
    metadata: dict[str, Any] = {}
    agent: AgentTable = AgentTable()
    verifier: Verifier = Verifier()
    environment: Environment = Environment()
    solution: SolutionTable = SolutionTable()
    steps: list[Any] = []
    multi_step_reward_strategy: str | None = None
    artifacts: list[Annotated[ArtifactEntry, under("source")]] = []


def read(task: TaskFolder, options: FolderSettings) -> tuple[Task, dict[str, Any]]:
    """Return the task and its metadata."""
    file = checked(TaskToml, task.toml(FILE), FILE)
    task.notes.extend(f"{FILE} has the unknown key `{key}`" for key in file.unknown_keys())
    if file.steps:
        raise lacking(FILE, "tasks of several steps")
    if task.has("trajectory.json"):
        raise lacking("trajectory.json", "starting from a trajectory")
    prompt = _instruction(task.text("instruction.md"))
    stack = stack_in(task, "environment", file.environment)
    servers = {each.name: server_of(task, each, stack) for each in file.environment.mcp_servers}
    stack = replace(
        stack,
        user=file.agent.user,
        online=is_online(file.agent, stack.online) and options.agent_network,
        servers=tuple(servers.values()),
    )
    seconds = file.agent.timeout_sec and file.agent.timeout_sec * options.timeout_multiplier
    name = file.task.name.partition("/")[2] if file.task else task.path.name
    made = folder_task(name, prompt, _grader(task, file, stack, options), stack)
    reference = task.script(_SOLVE) if task.has(_SOLVE) else None
    return replace(made, reference=reference, timeout_seconds=seconds), file.metadata


def _instruction(text: str) -> str:
    """The instruction without the canary lines that it opens with."""
    lines = dropwhile(lambda line: _CANARY.fullmatch(line.strip()), text.split("\n"))
    if not (prompt := "\n".join(lines).lstrip("\n")).strip():
        raise UnusableError("instruction.md: it is empty")
    return prompt


def _script(task: TaskFolder, name: str, *, is_in_image: bool = False) -> Script:
    folder = name.partition("/")[0]
    files = () if is_in_image else ((task.tree(folder), f"/{folder}"),)
    if not is_in_image:
        task.script(name)
    return Script(("bash", "-c", f"/{name}"), files, executable=f"/{name}")


def _grader(task: TaskFolder, file: TaskToml, stack: Stack, options: FolderSettings) -> Rewards:
    verifier = file.verifier
    if verifier.environment and verifier.environment_mode == "shared":
        raise UnusableError(f"{FILE}: a shared verifier cannot have a [verifier.environment]")
    for name in {each.service for each in verifier.collect + file.artifacts}:
        if name not in (service.name for service in stack.services):
            raise UnusableError(f"{FILE}: there is no service named {name}")
    own, is_in_image = _verifiers_stack(task, file)
    solution = None
    if task.has(_SOLVE):
        env = (("DEBIAN_FRONTEND", "noninteractive"), *task.resolve(file.solution.env, FILE))
        solution = replace(_script(task, _SOLVE), env=env)
    shared = Rewards(
        tests=replace(
            _script(task, _TEST, is_in_image=is_in_image),
            env=task.resolve(verifier.env, FILE),
            user=verifier.user,
            seconds=verifier.timeout_sec * options.timeout_multiplier,
        ),
        solution=solution,
        online=is_online(verifier, (own or stack).starts_online),
        hooks=tuple(Hook(h.command, h.service, h.timeout_sec, h.user) for h in verifier.collect),
        files=Rewards.files if is_in_image else _reward_files(task),
        key=options.reward_key,
        lowest=options.reward_range[0],
        highest=options.reward_range[1],
    )
    if not own:
        return shared
    own = replace(own, online=shared.online)
    return SeparateRewards(**vars(shared), stack=own, artifacts=_artifacts(file))


def _verifiers_stack(task: TaskFolder, file: TaskToml) -> tuple[Stack | None, bool]:
    """Return the separate verifier's stack, and whether its image has the tests in it."""
    own = file.verifier.environment
    if not (own or file.verifier.environment_mode == "separate"):
        return None, False
    table = (own or file.environment).model_copy(update={"healthcheck": None, "skills_dir": None})
    has_recipe = any(task.has(f"tests/{name}") for name in ("Dockerfile", compose.FILE))
    if has_recipe or (own and own.docker_image):
        table.docker_image = own.docker_image if own else None
        return stack_in(task, "tests", table, uploads=False), True
    table.docker_image = file.environment.docker_image
    return stack_in(task, "environment", table), False


def _artifacts(file: TaskToml) -> tuple[Artifact, ...]:
    found = {("/logs/artifacts", MAIN): Artifact("/logs/artifacts")}
    for each in file.artifacts:
        source = posixpath.normpath(f"/{each.source.lstrip('/')}")
        if ".." in each.source.split("/") or source == "/":
            raise UnusableError(f"{FILE}: {each.source} cannot be an artifact")
        found[source, each.service] = Artifact(source, each.service, each.exclude)
    return tuple(found.values())


def _reward_files(task: TaskFolder) -> tuple[str, ...]:
    """The names of the files that may hold the task's reward.

    Where the tests name only reward.txt, a reward.json is from the code that they ran.
    """
    named = set()
    for path in task.inside("tests").rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as text:
                named.update(re.findall(rb"reward(?:\.txt|\.json|kit)", text.read(_READ_FOR_NAMES)))
    return ("reward.txt",) if named == {b"reward.txt"} else Rewards.files


def is_online(table: NetworkTable, otherwise: bool) -> bool:
    if table.allowed_hosts and table.network_mode != "allowlist":
        raise UnusableError(f'{FILE}: allowed_hosts needs network_mode = "allowlist"')
    if table.allowed_hosts:
        raise lacking(FILE, "a network allowlist")
    return otherwise if table.network_mode is None else table.network_mode == "public"


def stack_in(task: TaskFolder, name: str, table: Environment, *, uploads: bool = True) -> Stack:
    """The stack that the task's folder `name` and its table in task.toml describe.

    `uploads` is false for the tests' own folder, which their image already holds.
    """
    unsupported = {
        "Windows": table.os.lower() != "linux",
        "TPUs": table.tpu,
        "skills_dir": table.skills_dir,
    }
    for feature in filter(unsupported.get, unsupported):
        raise lacking(FILE, feature)
    folder, env = task.path / name, task.resolve(table.env, FILE)
    has_compose = task.has(f"{name}/{compose.FILE}")
    has_dockerfile = task.has(f"{name}/Dockerfile")
    if not (table.docker_image or has_compose or has_dockerfile):
        raise UnusableError(f"there is no {name}/Dockerfile, {compose.FILE} or docker_image")
    main = Service(
        MAIN,
        table.docker_image,
        command=IDLE,
        env=env,
        memory_mb=table.memory_mb or table.memory,
        cpus=table.cpus,
        gpus=table.gpus,
    )
    try:
        main = replace(main, build=task.build(folder) if has_dockerfile else None)
    except UnusableError:
        if not table.docker_image:  # With a prebuilt image, the Dockerfile was only a fallback.
            raise
    online = is_online(table, table.allow_internet)
    stack = Stack(main, starts_online=online, online=online)
    if has_compose:
        services = compose.Compose(task, folder, _variables(task, name, main))
        stack = services.stack(MAIN, main, online=online)
    elif uploads and not has_dockerfile and folder.is_dir():
        stack = replace(stack, main=replace(main, copies=((task.tree(name), "."),)))
    stack = replace(
        stack,
        main=replace(stack.main, workdir=table.workdir or stack.main.workdir),
        open_folders=tuple(_LOGS.values()),
        build_seconds=table.build_timeout_sec,
    )
    if check := table.healthcheck:
        timing = (check.interval_sec, check.timeout_sec, check.retries, check.start_period_sec)
        stack = replace(stack, ready=Health(("bash", "-c", check.command), *timing))
    return stack


def server_of(task: TaskFolder, table: ServerTable, stack: Stack) -> OwnServer:
    if not (table.command if table.transport == "stdio" else table.url):
        needed = "command" if table.transport == "stdio" else "url"
        raise UnusableError(f"{FILE}: the MCP server {table.name} needs a {needed}")
    if table.transport == "stdio":
        return OwnServer(table.name, "stdio", (table.command, *table.args))
    try:
        url = urlsplit(table.url)
        is_own = url.scheme == "http" and url.port != 0 and stack.service_at(url.hostname or "")
    except ValueError as error:
        raise UnusableError(f"{FILE}: the url of {table.name} is not valid: {error}") from None
    if not is_own:
        raise lacking(
            FILE, f"an MCP server ({table.name}) that is not plain HTTP to a service of the task"
        )

    def filled(found: re.Match[str]) -> str:
        return task.resolve({"": found[0]}, FILE)[0][1]

    headers = tuple(
        (key, re.sub(r"\$\{[^}]{0,1000}\}", filled, text)) for key, text in table.headers.items()
    )
    transport: Literal["sse", "http"] = "sse" if table.transport == "sse" else "http"
    return OwnServer(table.name, transport, (), table.url, headers)


def _variables(task: TaskFolder, name: str, main: Service) -> dict[str, str]:
    """The variables that Harbor sets for Compose."""
    return {
        **dict(main.env),
        **{f"ENV_{key}_PATH": path for key, path in _LOGS.items()},
        **{f"HOST_{key}_PATH": compose.LOG_MOUNT + path for key, path in _LOGS.items()},
        "CONTEXT_DIR": str(task.path / name),
        "MAIN_IMAGE_NAME": _MAIN_IMAGE,
        "PREBUILT_IMAGE_NAME": main.image or "",
        "TEST_DIR": "/tests",
        "CPUS": f"{main.cpus or 1:g}",
        "MEMORY": f"{main.memory_mb or 2048}M",
    }
