"""Harbor's task.toml, schema 1.4."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from liftbench.benchmarks.task_folders.compose_schema import Megabytes

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Pause = Annotated[float, Field(ge=0, allow_inf_nan=False)]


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


class Networked(Table):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] | None = None


class Healthcheck(Table):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: int = 3


class McpServer(Table):
    name: str
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    url: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}


class Environment(Networked):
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
    mcp_servers: list[McpServer] = []
    env: dict[str, str] = {}
    skills_dir: str | None = None
    healthcheck: Healthcheck | None = None
    workdir: str | None = Field(None, pattern="^/")
    allow_internet: bool = True


class Collect(Table):
    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: str | None = None


class Verifier(Networked):
    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    user: str | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Collect] = []


class Agent(Networked):
    timeout_sec: Seconds | None = None
    user: str | None = None


class Solution(Table):
    env: dict[str, str] = {}


class ArtifactEntry(Table):
    source: str
    destination: str | None = None
    exclude: tuple[str, ...] = ()
    service: str = "main"


class Package(BaseModel):
    name: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")


class TaskFile(Table):
    schema_version: str | None = None
    version: str | None = None
    source: str | None = None
    task: Package | None = None
    metadata: dict[str, Any] = {}
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    environment: Environment = Environment()
    solution: Solution = Solution()
    steps: list[Any] = []
    multi_step_reward_strategy: str | None = None
    artifacts: list[
        Annotated[
            ArtifactEntry, BeforeValidator(lambda v: {"source": v} if isinstance(v, str) else v)
        ]
    ] = []
