"""An environment of a Harbor task, the agent's or a separate verifier's, to a stack."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

from liftbench.benchmarks.task_folders import compose
from liftbench.benchmarks.task_folders.harbor_schema import Environment, McpServer, Networked
from liftbench.benchmarks.task_folders.harbor_verifier import MAIN
from liftbench.benchmarks.task_folders.reading import TaskFolder, UnusableError, lacking
from liftbench.core.stack import IDLE, Health, OwnServer, Service, Stack

FILE = "task.toml"
_LOGS = {
    "VERIFIER_LOGS": "/logs/verifier",
    "AGENT_LOGS": "/logs/agent",
    "ARTIFACTS": "/logs/artifacts",
}
_MAIN_IMAGE = "hb__main"


def is_online(table: Networked, otherwise: bool) -> bool:
    if table.allowed_hosts and table.network_mode != "allowlist":
        raise UnusableError(f'{FILE}: allowed_hosts needs network_mode = "allowlist"')
    if table.allowed_hosts:
        raise lacking(FILE, "a network allowlist")
    return otherwise if table.network_mode is None else table.network_mode == "public"


def stack_in(task: TaskFolder, name: str, table: Environment, *, uploads: bool = True) -> Stack:
    """`uploads` is false for the tests' own folder, which their image already holds."""
    unsupported = {
        "Windows": table.os.lower() != "linux",
        "TPUs": table.tpu,
        "skills_dir": table.skills_dir,
    }
    for feature in filter(unsupported.get, unsupported):
        raise lacking(FILE, feature)
    folder, env = task.path / name, task.resolve(table.env, FILE)
    has_compose, has_dockerfile = (
        task.has(f"{name}/{each}") for each in (compose.FILE, "Dockerfile")
    )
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
        if not table.docker_image:  # Otherwise it was only to fall back on.
            raise
    online = is_online(table, table.allow_internet)
    stack = Stack(main, starts_online=online, online=online)
    if has_compose:
        stack = compose.Compose(task, folder, _variables(task, name, main)).stack(
            MAIN, main, online=online
        )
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


def server_of(task: TaskFolder, table: McpServer, stack: Stack) -> OwnServer:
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
    return OwnServer(
        table.name, "sse" if table.transport == "sse" else "http", (), table.url, headers
    )


def _variables(task: TaskFolder, name: str, main: Service) -> dict[str, str]:
    """What Harbor sets for Compose."""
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
