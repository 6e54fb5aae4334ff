"""The `infrastructure` block: a cluster to join, or machines to create. The keys are mcpbr's."""

import sys
from collections.abc import Mapping
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from liftbench.config.document import YamlScalar, key_of
from liftbench.config.schema import Lines, Located, Names, Section
from liftbench.config.validation import Lowercased, validate
from liftbench.core.experiment import Infrastructure
from liftbench.core.http import is_loopback

_FILES = ("tls_ca_file", "tls_cert", "tls_key", "ssh_key_path")
_WITHOUT_EFFECT = {
    "quota_check_timeout": "Azure itself refuses a machine over the quota",
    "backoff_limit": "Kubernetes restarts a worker for as long as the run lasts",
    "ttl_seconds_after_finished": "the pods are deleted when the run ends",
}


class _Workers(Section):
    env_keys_to_export: Lines = Field([])
    files: Names = Field([])
    wait_seconds: float = Field(60, gt=0)


class _Dask(_Workers):
    address: Located
    tls_ca_file: Located | None = None
    tls_cert: Located | None = None
    tls_key: Located | None = None
    workers: int = Field(1, ge=1)


class _Rented(_Workers):
    preserve_on_error: bool = False
    wait_seconds: float = Field(900, gt=0)


class _Machines(_Rented):
    machines: int = Field(1, ge=1, le=1000)
    cpu_cores: int = Field(8, ge=1)
    memory_gb: int = Field(32, ge=1)
    disk_gb: int = Field(1000, ge=10)
    auto_shutdown: bool = True
    ssh_key_path: Located | None = None
    python_version: str | None = None
    allowed_cidr: IPv4Network = IPv4Network("0.0.0.0/0")


class _Azure(_Machines):
    resource_group: str = Field(pattern=r"^[\w.()-]{1,90}$")
    subscription_id: str | None = None
    location: str = "eastus"
    vm_size: str | None = None
    disk_gb: int = Field(1000, ge=30, le=4095)
    zone: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    quota_check_timeout: int | None = None
    endpoint: str = Field("https://management.azure.com", pattern=r"^https://")


class _Aws(_Machines):
    region: str = "us-east-1"
    instance_type: str | None = None
    ami: str | None = None
    vpc_id: str | None = None
    subnet_id: str | None = None
    security_group_ids: Lines = Field([])
    iam_role: str | None = None
    tags: dict[str, str] = Field({})


class _Gcp(_Machines):
    project_id: str | None = None
    region: Located | None = None
    zone: str | None = None
    machine_type: str | None = None
    disk_type: Literal["pd-standard", "pd-balanced", "pd-ssd"] = "pd-balanced"
    image_family: str = "ubuntu-2404-lts-amd64"
    image_project: str = "ubuntu-os-cloud"
    preemptible: bool = False
    spot: bool = False
    labels: dict[str, str] = Field({})
    service_account: str | None = None
    scopes: Lines = Field([])
    endpoint: str | None = None


class _Kubernetes(_Rented):
    context: str | None = None
    namespace: str = "mcpbr-benchmarks"
    image: str | None = None
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    cpu_request: str = "2000m"
    cpu_limit: str = "4000m"
    memory_request: str = "4Gi"
    memory_limit: str = "8Gi"
    parallelism: int = Field(10, ge=1, le=1000)
    backoff_limit: int | None = None
    ttl_seconds_after_finished: int | None = None
    enable_dind: bool = True
    auto_cleanup: bool = True
    node_selector: dict[str, str] = Field({})
    tolerations: list[dict[str, str]] = Field([])
    labels: dict[str, str] = Field({})


class _Block(Section):
    mode: Annotated[Literal["local", "dask", "azure", "aws", "gcp", "kubernetes"], Lowercased] = (
        "local"
    )
    dask: _Dask | None = None
    azure: _Azure | None = None
    aws: _Aws | None = None
    gcp: _Gcp | None = None
    kubernetes: _Kubernetes | None = None
    cloudflare: dict[str, Any] | None = None


class _File(Section):
    infrastructure: _Block = _Block()


def read_infrastructure(
    data: dict[str, Any], label: str, environ: Mapping[str, str], warnings: list[str]
) -> Infrastructure | None:
    written = {key: value for key, value in data.items() if key == "infrastructure"}
    block = validate(_File, written, label).infrastructure
    if (mode := block.mode) == "local":
        if block.model_fields_set and "mode" not in block.model_fields_set:
            place = key_of(data, "infrastructure").place
            warnings.append(f"{place}: 'infrastructure' has no effect, as it has no mode")
        return None
    outer = data["infrastructure"]
    if (section := getattr(block, mode)) is None:
        raise key_of(outer, "mode").error(f"mode is {mode}, so it needs a block named '{mode}'")
    _review(section, outer[mode], environ, warnings)
    options: dict[str, Any] = {
        name: str(v) if isinstance(v, str | IPv4Network) else v for name, v in section
    }
    options |= {name: _existing(getattr(section, name)) for name in _FILES if options.get(name)}
    if isinstance(section, _Dask):
        options["address"] = _address(section)
    if isinstance(section, _Gcp):
        options["zone"] = _zone(section)
    return Infrastructure(
        mode=mode,
        workers=next(options[n] for n in ("workers", "machines", "parallelism") if n in options),
        wait_seconds=section.wait_seconds,
        variables=tuple(section.env_keys_to_export),
        files=tuple(map(_existing, options.pop("files"))),
        keys=tuple(options[name] for name in _FILES if options.get(name)),
        options=options,
    )


def _review(
    section: _Workers, written: dict[str, Any], environ: Mapping[str, str], warnings: list[str]
) -> None:
    reasons = dict(_WITHOUT_EFFECT)
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    if isinstance(section, _Machines) and section.python_version != ours:
        reasons["python_version"] = f"Dask needs this machine's Python {ours} on all"
    if isinstance(section, _Aws) and section.security_group_ids:
        reasons["allowed_cidr"] = "security_group_ids decides who may connect"
    if isinstance(section, _Gcp) and not section.service_account:
        reasons["scopes"] = "the machines have no service_account"
    for key in (key_of(written, name) for name in reasons if name in section.model_fields_set):
        warnings.append(f"{key.place}: '{key}' has no effect, as {reasons[key]}")
    for name in (name for name in section.env_keys_to_export if name not in environ):
        place = key_of(written, "env_keys_to_export").place
        warnings.append(f"{place}: the variable {name} is not set, so the workers do not get it")


def _existing(name: YamlScalar) -> Path:
    if not name.path().exists():
        raise name.error(f"there is no {name.path()}")
    return name.path()


def _address(section: _Dask) -> str:
    written = section.address
    try:
        parts = urlsplit(written.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port and parts.scheme in ("tls", "tcp")):
        raise written.error("expected an address such as tls://scheduler.example.com:8786")
    if parts.scheme == "tcp" and not is_loopback(f"//{parts.netloc}"):
        raise written.error("keys are sent to the workers, so beyond loopback it must be tls://")
    if parts.scheme == "tcp" and (section.tls_ca_file or section.tls_cert or section.tls_key):
        raise written.error("TLS files are given, so the address must begin with tls://")
    return f"{parts.scheme}://{parts.netloc}"


def _zone(section: _Gcp) -> str:
    region, zone = section.region, section.zone
    if region and zone and not zone.startswith(f"{region}-"):
        raise region.error(f"the zone {zone} is not in {region}")
    # Not every region has a zone a.
    return zone or (f"{region}-b" if region else "us-central1-a")
