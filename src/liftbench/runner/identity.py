"""A trial's fingerprint: all that could change its result, and nothing incidental."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from liftbench.core.arm import Arm, Model, Server
from liftbench.core.experiment import Experiment
from liftbench.core.fingerprint import digest, plain
from liftbench.core.task import Task
from liftbench.core.text import Redactor, keys_among, map_text
from liftbench.core.world import is_hashed

REVISION = 1
"""Raise it when a change to an agent or a grader makes older trials incomparable."""

_RENEWED = "CLAUDE_CODE_OAUTH_TOKEN"
"""This token may come from a login file that changes every few hours, so it is not hashed."""
_LOOPBACK = re.compile(r"//(localhost|127\.\d+\.\d+\.\d+|0\.0\.0\.0|\[::1\])(:\d+)?")


def task_key(task: Task) -> str:
    return digest(identity_of_task(task))


def task_key_in(experiment: Experiment, task: Task) -> str:
    """The task's key, combined with the simulated user's model if the task uses one."""
    if not (task.user.needs_model and (model := _model(experiment.design.user_model))):
        return task_key(task)
    return digest([task_key(task), map_text(model, lambda text: _LOOPBACK.sub("//loopback", text))])


def identity_of_task(task: Task) -> list[Any]:
    name, given = plain(task)
    for incidental in ("stratum", "group", "row_digest", "world", "user"):
        given.pop(incidental, None)
    user = {"user": task.user} if is_hashed(task.user) else {}
    return [name, given | task.world.identity() | user]


def family_key(experiment: Experiment, arm: Arm) -> str:
    """A key that is shared by trials which are alike enough to estimate a cost from."""
    alike = [experiment.design.benchmark, arm.name, arm.agent, str(arm.model), arm.effort]
    return digest(alike)[:8]


def arm_key(experiment: Experiment, arm: Arm, sandbox: str | None, code: Mapping[str, str]) -> str:
    """The arm's part of a trial's fingerprint: its setup, the limits and the sandbox.

    `code` holds a digest of each server's tools and entry file, and of a custom command.
    """
    # Only secrets from variables are blanked. A value in the file counts, even if named SORT_KEY.
    in_variables = {value.strip() for value in experiment.execution.environ.values()}
    redact = Redactor(keys_among(experiment.execution.secrets) & in_variables)
    setup = _setup(arm, experiment.design.judge) | {"servers": list(map(_server, arm.servers))}
    if arm.steps:
        setup["steps"] = [
            [step.arm.name, step.prompt, step.timeout_seconds, _setup(step.arm, None)]
            for step in arm.steps
        ]
    steady = map_text(setup, lambda text: _LOOPBACK.sub("//loopback", redact(text)))
    docker = asdict(experiment.design.docker) if sandbox == "docker" else None
    whole = digest([REVISION, steady, asdict(experiment.design.limits), sandbox, docker, code])
    return f"{family_key(experiment, arm)}.{whole}"


def _setup(arm: Arm, judge: Model | None) -> dict[str, Any]:
    own, options = arm.custom, dict(arm.options)
    if arm.agent == "builtin" and options.get("instruction_files") is False:  # That is its default.
        del options["instruction_files"]
    return {
        "agent": [arm.agent, own and [own.command, own.version, own.install, own.exclude]],
        **({"acp": True} if own and own.acp else {}),
        # No digest of the command's own files covers a package that it imports.
        **({"commit": arm.commit} if own and own.python_path else {}),
        "models": [_model(each) for each in (judge, arm.model, *arm.other_models)],
        "asked": [arm.effort, arm.prompt, options, _variables(arm.env), arm.allowed_hosts],
    }


def _model(model: Model | None) -> list[str | None] | None:
    return [str(model), model.base_url] if model else None


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: "[secret]" if name == _RENEWED else value
        for name, value in env.items()
        if not re.search(r"(^|_)PORT$", name)
    }


def _server(server: Server) -> list[Any]:
    started = [server.command, server.args, _variables(server.env), str(server.cwd)]
    reached = [server.url, dict(server.headers), server.shared, server.where, server.network]
    built = [server.image, server.install, server.setup_command, server.setup_only]
    whole = [server.name, server.version, server.tool_timeout, *started, *reached, *built]
    # The rendering is added only if there is one, so that other servers keep their fingerprints.
    return [*whole, replace(server.render, folder=None)] if server.render else whole


def find_copies(experiment: Experiment) -> dict[str, str]:
    """For each task that differs from an earlier one only in its id, that earlier one's id."""
    prompts = Counter(task.prompt for task in experiment.tasks)
    suspects = [task for task in experiment.tasks if prompts[task.prompt] > 1]
    # `asdict` copies all that it meets, which an application behind a function may not allow.
    arms = (asdict(replace(arm, function=None)) for arm in experiment.arms)
    if not suspects or any("{instance_id}" in str(arm) for arm in arms):
        return {}  # An arm that is given the id can make something else of each task.
    firsts: dict[str, str] = {}
    copies = {}
    for task in suspects:
        first = firsts.setdefault(task_key(replace(task, id="", reference=None)), task.id)
        if first != task.id:
            copies[task.id] = first
    return copies
