"""Turns a task's docker-compose.yaml into a stack."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from liftbench.benchmarks.task_folders import compose_schema as schema
from liftbench.benchmarks.task_folders.reading import (
    TaskFolder,
    UnusableError,
    checked,
    lacking,
    unset,
)
from liftbench.core.bounded_yaml import MAX_CHARACTERS
from liftbench.core.stack import Build, Health, Pairs, Service, Stack, Volume

FILE = "docker-compose.yaml"
LOG_MOUNT = "/liftbench-logs"
"""Stands for the host's folders that the makers' harnesses mount to keep logs."""
_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{(\w+)(?:(:?[-?+])((?:[^{}]|\{[^{}]*\})*))?\})")


class Compose:
    """A task's docker-compose.yaml, read and checked, with its variables filled in."""

    def __init__(self, task: TaskFolder, folder: Path, variables: Mapping[str, str]) -> None:
        self._task, self._folder = task, folder
        self._file = task.name(folder / FILE)
        own = self._env_file(".env") if (folder / ".env").is_file() else {}
        self._variables = {**own, **task.variables, **variables}
        self._characters = 0
        self.file = checked(schema.ComposeFile, self._filled(task.yaml(self._file)), self._file)

    def stack(self, main: str, base: Service, *, online: bool) -> Stack:
        """The file's services as a stack. `base` has defaults for the main service."""
        sections = {main: schema.ServiceSection(), **self.file.services}
        services = {name: self._service(name, each, main) for name, each in sections.items()}
        services[main] = _over(base, services[main])
        # Compose tags what it builds, and another service may use that tag.
        built = {sections[name].image: each.build for name, each in services.items() if each.build}
        for name, each in services.items():
            if name != main and each.image and each.image in built:
                services[name] = replace(each, image=None, build=built[each.image])
            elif not (each.image or each.build):
                raise UnusableError(f"{self._file}: {name} has neither an image nor a build")
        self._check_order(services)
        self._check_copies(sections)
        online = self._has_way_out(sections) and online
        return Stack(
            services.pop(main), tuple(services.values()), starts_online=online, online=online
        )

    def _service(self, name: str, section: schema.ServiceSection, main: str) -> Service:
        others, limits = self.file.services.values(), section.deploy.resources.limits
        links = [link.partition(":") for each in others for link in each.links]
        aliases = [
            section.container_name,
            *(alias for each in section.networks.values() for alias in each.aliases),
            *(alias for linked, _, alias in links if linked == name),
        ]
        from_files = [pair for each in section.env_file for pair in self._env_file(each).items()]
        binds = [each for each in section.volumes if each.type == "bind" and not _is_log(each)]
        in_memory = [each.target for each in section.volumes if each.type == "tmpfs"]
        needs = (each.depends_on[name] for each in others if name in each.depends_on)
        return Service(
            name=name,
            image=None if section.build else section.image,
            build=self._build(section),
            entrypoint=section.entrypoint,
            command=section.command,
            user=section.user,
            workdir=section.working_dir,
            health=_health(section.healthcheck),
            env=(*from_files, *self._given(section.environment)),
            after=(*section.depends_on, *(link.partition(":")[0] for link in section.links)),
            runs_once=any(each.condition == "service_completed_successfully" for each in needs),
            copies=tuple((self._task.tree(self._path(b.source)), b.target) for b in binds),
            volumes=self._volumes(name, section, main),
            tmpfs=tuple(each.partition(":")[::2] for each in (*section.tmpfs, *in_memory)),
            hostname=section.hostname,
            aliases=tuple(dict.fromkeys(filter(None, aliases))),
            hosts=tuple(each.replace("=", ":", 1) for each in section.extra_hosts),
            dns=section.dns,
            memory_mb=limits.memory or section.mem_limit,
            shm_mb=section.shm_size,
            cpus=limits.cpus or section.cpus,
        )

    def _path(self, source: str) -> Path:
        path = self._folder / source
        if source.startswith("~") or not path.resolve().is_relative_to(self._task.path):
            name = source.removeprefix(f"{self._folder}/")
            raise lacking(self._file, f"a path outside the task's folder ({name})")
        return path

    def _build(self, section: schema.ServiceSection) -> Build | None:
        if not (build := section.build):
            return None
        context = self._path(build.context)
        return self._task.build(context, build.dockerfile, self._given(build.args))

    def _volumes(self, name: str, section: schema.ServiceSection, main: str) -> tuple[Volume, ...]:
        """A service's volumes. A folder for logs becomes one only if services share it."""
        services = self.file.services.items()
        shared = {
            m.source for n, each in services for m in each.volumes if n != main and _is_log(m)
        }
        if f"{LOG_MOUNT}/logs/verifier" in shared:
            raise lacking(self._file, "a sidecar that can write the reward")
        mounts = [m for m in section.volumes if m.type == "volume" or m.source in shared]
        if name == main:
            targets = {m.target for m in mounts}
            for source in sorted(shared):
                if (target := source.removeprefix(LOG_MOUNT)) not in targets:
                    mounts.append(schema.Mount(type="bind", source=source, target=target))
        return tuple(
            Volume(re.sub(r"[^\w.-]", "-", m.source or f"{name}{m.target}"), m.target, m.read_only)
            for m in mounts
        )

    def _has_way_out(self, sections: Mapping[str, schema.ServiceSection]) -> bool:
        if any(each.network_mode for each in sections.values()):
            if len(sections) > 1:
                raise lacking(self._file, "network_mode beside other services")
            return False
        memberships = {frozenset(each.networks or ["default"]) for each in sections.values()}
        if len(memberships) > 1:
            raise lacking(self._file, "services on different networks")
        declared = self.file.networks
        return not all(name in declared and declared[name].internal for name in memberships.pop())

    def _check_order(self, services: Mapping[str, Service]) -> None:
        for name, each in services.items():
            for needed in set(each.after) - set(services):
                raise UnusableError(f"{self._file}: {name} depends on {needed}, which is not there")
        try:
            TopologicalSorter({name: each.after for name, each in services.items()}).prepare()
        except CycleError as error:
            circle = ", ".join(error.args[1])
            raise UnusableError(f"{self._file}: these depend on each other: {circle}") from None

    def _check_copies(self, sections: Mapping[str, schema.ServiceSection]) -> None:
        """Refuse a host folder that services share and write to, since each gets a copy."""
        binds = [m for each in sections.values() for m in each.volumes if m.type == "bind"]
        uses = Counter(Path(each.source) for each in binds)
        for each in binds:
            is_shared = uses[Path(each.source)] > 1 and not (each.read_only or _is_log(each))
            if is_shared and self._path(each.source).is_dir():
                raise lacking(self._file, f"a folder that two services can change ({each.source})")

    def _given(self, values: Mapping[str, str | None]) -> Pairs:
        found = {
            n: self._variables.get(n) if value is None else value for n, value in values.items()
        }
        return tuple((name, value) for name, value in found.items() if value is not None)

    def _env_file(self, name: str) -> dict[str, str]:
        text = io.StringIO(self._task.text(self._path(name)))
        values = dotenv_values(stream=text, interpolate=False)
        return {key: value for key, value in values.items() if value is not None}

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        if isinstance(value, str) and "\0" in value:
            raise UnusableError(f"{self._file}: a value holds a NUL character")
        return _VARIABLE.sub(self._value_of, value) if isinstance(value, str) else value

    def _value_of(self, found: re.Match[str]) -> str:
        dollar, bare, braced, sign, word = found.groups("")
        value = self._variables.get(bare or braced)
        self._characters += len(value or "")
        if self._characters > MAX_CHARACTERS:
            raise UnusableError(f"{self._file}: expands to over {MAX_CHARACTERS:,} characters")
        is_set = bool(value) if sign.startswith(":") else value is not None
        if dollar:
            return "$"
        if sign.endswith("+"):
            return self._filled(word) if is_set else ""
        if is_set:
            return value or ""
        if sign.endswith("-"):
            return str(self._filled(word))
        raise unset(self._file, bare or braced)


def _over(base: Service, own: Service) -> Service:
    values = ((each, getattr(own, each.name)) for each in fields(Service))
    given = {each.name: value for each, value in values if value != each.default}
    if base.build and not base.image:
        given.pop("image", None)  # Beside `build`, `image` only names what is built.
    return replace(replace(base, **given), env=(*own.env, *base.env))


def _is_log(mount: schema.Mount) -> bool:
    return mount.source.startswith(LOG_MOUNT)


def _health(check: schema.Check | None) -> Health | None:
    if not check or not (check.test or check.disable):
        return None
    kind, *argv = ("NONE",) if check.disable else check.test
    shell = ("/bin/sh", "-c") if kind == "CMD-SHELL" else ()
    return Health((*shell, *argv), check.interval, check.timeout, check.retries, check.start_period)
