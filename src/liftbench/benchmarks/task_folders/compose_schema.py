"""The part of the Compose format that liftbench runs. Any other key is named as unsupported."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_SERVICES = 32
# These keys concern the host, a terminal or the end of a container, so no task notices them.
_WITHOUT_EFFECT = {
    *("ports", "expose", "labels", "logging", "pull_policy", "platform", "tty", "stdin_open"),
    *("init", "restart", "stop_grace_period", "stop_signal", "version"),
}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_MEGABYTES = {"": 2**-20, "k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}


def _duration(value: object) -> float:
    parts = re.findall(r"(\d{1,20}(?:\.\d{1,20})?)(h|ms|m|s|us|ns)", text := str(value))
    if "".join(map("".join, parts)) != text and text != "0":
        raise ValueError("must be a time such as 10s or 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _megabytes(value: object) -> int:
    text = str(value).strip().lower()
    if not (found := re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([kmgt]?)i?b?", text)):
        raise ValueError("must be a size such as 512M or 2G")
    return int(float(found[1]) * _MEGABYTES[found[2]])


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _pairs(value: object) -> object:
    if isinstance(value, list):
        parts = (str(each).partition("=") for each in value)
        return {name: rest if sign else None for name, sign, rest in parts}
    return value


def _keyed(value: object) -> object:
    if isinstance(value, list):
        return {str(each): {} for each in value}
    return {name: each or {} for name, each in value.items()} if isinstance(value, dict) else value


def _listed(value: object) -> object:
    if isinstance(value, dict):
        return [f"{name}:{each}" for name, each in value.items()]
    return [value] if isinstance(value, str) else value


def _volume(value: object) -> object:
    if not isinstance(value, str):
        return value
    source, target, modes = [*value.split(":", 2), "", ""][:3] if ":" in value else ("", value, "")
    kind = "bind" if source.startswith((".", "/", "~")) else "volume"
    return {"type": kind, "source": source, "target": target, "read_only": "ro" in modes.split(",")}


def under(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Megabytes = Annotated[int, BeforeValidator(_megabytes)]
Seconds = Annotated[float, BeforeValidator(_duration)]
Text = Annotated[str, BeforeValidator(_as_text)]
Variables = Annotated[dict[str, Text | None], BeforeValidator(_pairs)]
Words = Annotated[
    tuple[Text, ...], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class ComposeKeys(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_what_has_no_effect(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            key: value
            for key, value in data.items()
            if value is not None and key not in _WITHOUT_EFFECT and not str(key).startswith("x-")
        }


class BuildSection(ComposeKeys):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Variables = {}


class Check(ComposeKeys):
    test: Annotated[
        tuple[str, ...], BeforeValidator(lambda v: ["CMD-SHELL", v] if isinstance(v, str) else v)
    ] = ()
    interval: Seconds = 30
    timeout: Seconds = 30
    retries: int = 3
    start_period: Seconds = 0
    start_interval: Seconds = 5
    disable: bool = False


class Mount(ComposeKeys):
    type: Literal["bind", "volume", "tmpfs"]
    source: str = ""
    target: str = Field(pattern="^/")
    read_only: bool = False


class DependsOn(ComposeKeys):
    condition: Literal["service_started", "service_healthy", "service_completed_successfully"] = (
        "service_started"
    )
    required: bool = True


class NetworkAliases(ComposeKeys):
    aliases: tuple[str, ...] = ()


class ResourceLimits(ComposeKeys):
    memory: Megabytes | None = None
    cpus: float | None = Field(None, gt=0)


class Resources(ComposeKeys):
    limits: ResourceLimits = ResourceLimits()
    reservations: ResourceLimits = ResourceLimits()


class Deploy(ComposeKeys):
    resources: Resources = Resources()


class ServiceSection(ComposeKeys):
    image: str | None = None
    build: Annotated[BuildSection | None, under("context")] = None
    entrypoint: Words | None = None
    command: Words | None = None
    user: str | None = None
    working_dir: str | None = None
    environment: Variables = {}
    env_file: Texts = ()
    healthcheck: Check | None = None
    depends_on: Annotated[dict[str, DependsOn], BeforeValidator(_keyed)] = {}
    links: Texts = ()
    networks: Annotated[dict[str, NetworkAliases], BeforeValidator(_keyed)] = {}
    network_mode: Literal["none"] | None = None
    container_name: str | None = None
    hostname: str | None = None
    extra_hosts: Texts = ()
    dns: Texts = ()
    volumes: list[Annotated[Mount, BeforeValidator(_volume)]] = []
    tmpfs: Texts = ()
    mem_limit: Megabytes | None = None
    shm_size: Megabytes | None = None
    cpus: float | None = Field(None, gt=0)
    deploy: Deploy = Deploy()
    privileged: Literal[False] = False


class NetworkSection(ComposeKeys):
    name: str | None = None
    driver: Literal["bridge"] = "bridge"
    internal: bool = False


class VolumeSection(ComposeKeys):
    name: str | None = None
    driver: Literal["local"] = "local"


class ComposeFile(ComposeKeys):
    name: str | None = None
    services: Annotated[dict[str, ServiceSection], BeforeValidator(_keyed)] = Field(
        max_length=MAX_SERVICES
    )
    networks: Annotated[dict[str, NetworkSection], BeforeValidator(_keyed)] = {}
    volumes: Annotated[dict[str, VolumeSection], BeforeValidator(_keyed)] = {}
