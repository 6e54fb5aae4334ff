"""A suite that is run directly: its flags become the keys of an experiment with one arm."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from liftbench.config.document import Origin, YamlScalar
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.features.suites.suite import Suite, read_suite

ARM = "server"
_FLAGS = {"url": "--url", "server": "--server", "headers": "--header", "strict": "--no-strict"}
_MAX_CONCURRENT = 10


def as_experiment(
    path: Path, data: dict[str, Any], overrides: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], Suite]:
    """The experiment's keys, the overrides that are left, and the suite."""
    suite = read_suite(path, data)
    for key in ("benchmark", "dataset"):
        if key in overrides:
            raise UsageError(f"{path} is a suite, so it takes no --{key}")
    if "strict" in overrides:
        suite = replace(suite, file=suite.file.model_copy(update={"strict": overrides["strict"]}))
    benchmark = YamlScalar.at(str(path.absolute()).replace("${", "$${"), _origin(str(path)))
    keys = {"benchmark": benchmark, "max_concurrent": _MAX_CONCURRENT, **arm_keys(overrides)}
    return keys, {key: value for key, value in overrides.items() if key not in _FLAGS}, suite


def refuse_flags(overrides: Mapping[str, Any]) -> None:
    """For any other file."""
    for key, flag in _FLAGS.items():
        if key in overrides:
            raise UsageError(
                f"{flag} is for running a suite's own file, which has `test_cases`. "
                "An experiment names its servers in its file; see `liftbench init --help`"
            )


def arm_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    name = YamlScalar.at(ARM, _origin("--url" if flags.get("url") else "--server"))
    return {"arms": {name: {"mcp_servers": {name: server_keys(flags, "a suite")}}}}


def server_keys(flags: Mapping[str, Any], needed_by: str) -> dict[str, Any]:
    """--server, or --url and --header, as a server's keys."""
    url, command, headers = flags.get("url"), flags.get("server"), flags.get("headers", ())
    if bool(url) == bool(command):
        raise UsageError(
            f'{needed_by} needs one server: either --url URL or --server "COMMAND ARGS"'
        )
    if headers and not url:
        raise UsageError("--header goes with --url")
    return _remote(url, headers) if url else _local(str(command))


def with_either_transport(experiment: Experiment) -> Experiment:
    return experiment.with_design(arms=tuple(map(_either_transport, experiment.arms)))


def _either_transport(arm: Arm) -> Arm:
    return replace(
        arm, servers=tuple(replace(s, either_transport=bool(s.url)) for s in arm.servers)
    )


def _remote(url: str, lines: Sequence[str]) -> dict[str, Any]:
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not (colon and len(name.split()) == 1):  # The line may hold a token, so it is not shown.
            raise UsageError('--header takes "Name: value"')
        headers[name.strip()] = YamlScalar.at(value.strip(), _origin("--header"))
    return {"url": YamlScalar.at(url, _origin("--url")), "headers": headers}


def _local(command: str) -> dict[str, Any]:
    try:
        words = [YamlScalar.at(word, _origin("--server")) for word in shlex.split(command)]
    except ValueError as error:
        raise UsageError(f"--server: {str(error).lower()}") from None
    if not words:
        raise UsageError("--server names no command")
    return {"command": words[0], "args": words[1:]}


def _origin(name: str) -> Origin:
    return Origin(name, Path.cwd())
