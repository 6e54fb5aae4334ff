"""Checks how each arm reaches the tasks' state, and whether trials can be kept apart in it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import filter as matching
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import normpath
from typing import Any

from liftbench.core.arm import Arm, Server
from liftbench.core.errors import PreflightError, TrialError, UsageError, suggest
from liftbench.core.task import Task
from liftbench.core.text import count, fill
from liftbench.runner.preflight.servers import sample_area
from liftbench.runner.services import Prepared
from liftbench.servers.named_paths import data_paths
from liftbench.state import postgres
from liftbench.state.expectations import Calls
from liftbench.state.grader import StateGrader
from liftbench.state.world import State

_NO_ARM = Arm("preflight", "noop")
_ALLOW_MORE_ARGUMENTS = ("additionalProperties", "patternProperties", "oneOf", "anyOf", "allOf")


async def check(prepared: Prepared) -> Prepared:
    """Check that each arm can reach the tasks' state.

    Returns `prepared` with each world told whether its trials must run one at a time.
    """
    experiment = prepared.experiment
    sample, world = _sample(experiment.tasks)
    if world.start.postgres:
        postgres.require_driver()
    values = await _values(prepared, sample) if world.start.setup else None
    values = values or {"state": "/lb0/state", "trial": "lb0", "instance_id": sample.id}
    for arm in experiment.arms:
        for server in arm.servers:
            _check_server(server, world, values)
        _check_paths(arm, experiment.tasks)
    _check_access(prepared, world, values)
    is_apart = _is_kept_apart(experiment.arms, world, values)
    tasks = tuple(
        replace(task, world=replace(task.world, one_at_a_time=not is_apart))
        if isinstance(task.world, State) and task.world.one_at_a_time is None
        else task
        for task in experiment.tasks
    )
    return replace(prepared, experiment=experiment.with_design(tasks=tasks))


def _sample(tasks: Sequence[Task]) -> tuple[Task, State]:
    """The task to check on: one with state outside its folder, else with a set-up command.

    A row may have commands of its own, so tasks differ in this.
    """
    pairs = [(task, task.world) for task in tasks if isinstance(task.world, State)]
    return max(pairs, key=lambda pair: (pair[1].is_elsewhere, bool(pair[1].start.setup)))


async def _values(prepared: Prepared, sample: Task) -> Mapping[str, str]:
    try:
        async with sample_area(prepared, _NO_ARM, sample, sandboxed=False) as area:
            return area.placeholders
    except TrialError as error:
        why = prepared.services.redact(f"task {sample.id} cannot be set up: {error}")
        raise PreflightError(why) from None


def _names_in(words: Sequence[str]) -> set[str]:
    """The names of the `{placeholders}` in those words that have no spaces or quotes.

    The other words may be code or JSON, which have braces of their own.
    """
    plain = (word for word in words if not re.search(r"""[\s'"]""", word))
    return {name for word in plain for name in re.findall(r"(?<!\$)\{([A-Za-z_]\w*)\}", word)}


def _check_server(server: Server, world: State, values: Mapping[str, str]) -> None:
    if server.shared and any(server.mentions(f"{{{name}}}") for name in values):
        raise UsageError(f"server {server.name} is tied to one trial, so it cannot be shared")
    unknown = _names_in([*server.templates, world.start.postgres or ""]) - {*values, "workdir"}
    if unknown and world.start.setup:
        name = min(unknown)
        raise UsageError(f"{{{name}}} has no value, as `setup` prints no line of {name}=...")
    fixture, folder = world.start.fixture.path, server.cwd or server.folder
    named = data_paths(Path(server.command or ""), server.args, server.env, folder, is_package=True)
    for each in named if fixture else ():
        if fixture and each.path.resolve().is_relative_to(fixture):
            inside = each.path.resolve().relative_to(
                fixture if fixture.is_dir() else fixture.parent
            )
            raise UsageError(
                f"server {server.name} names the fixture itself, {each.text}. Give it the trial's "
                f'own copy: "{Path("{state}", inside)}"'
            )


def _check_paths(arm: Arm, tasks: Sequence[Task]) -> None:
    """Raise UsageError if the arm's servers are given a `{state}/...` path that looks mistyped.

    Given a wrong name, many servers make an empty database there, and would fail every task.
    """
    words = " ".join(word for server in arm.servers for word in server.templates)
    given = [normpath(path) for path in re.findall(r"\{state\}((?:/[\w.-]*)*)", words)]
    worlds = [task.world for task in tasks if isinstance(task.world, State)]
    if not given or "." in given or arm.has_direct_access or any(w.start.setup for w in worlds):
        return
    names = {name for fixture in {w.start.fixture for w in worlds} for name in fixture.entries}
    names |= {name for world in worlds for name in world.start.files}
    names |= {sql.database for w in worlds for sql in (w.start.sql, w.reference.sql) if sql}
    if any(f"/{name}".startswith(tuple(given)) for name in names):
        return
    # A server may also find its files beside one that it makes, so there must be a likely slip.
    stems = {Path(path).stem.casefold() for path in given}
    alike = sorted(name for name in names if Path(name).stem.casefold() in stems)
    if meant := alike or worlds[0].start.fixture.databases:
        raise UsageError(
            f"arm '{arm.name}': its servers are given {{state}}{given[0]}, which is not in the "
            f'state. Did you mean "{{state}}/{meant[0]}"?'
        )


def _is_given(arm: Arm, world: State, names: Sequence[str]) -> bool:
    of_task = [value for _, value in world.server.env] if world.server else []
    words = [*of_task, *(word for server in arm.servers for word in server.templates)]
    words += ["{state}"] * arm.has_direct_access
    return any(f"{{{name}}}" in word for name in names for word in words)


def _check_access(prepared: Prepared, world: State, values: Mapping[str, str]) -> None:
    arms = [arm for arm in prepared.experiment.arms if arm.agent not in ("reference", "noop")]
    names = [name for name in values if name != "instance_id"]
    may_be_elsewhere = world.is_elsewhere or world.start.setup
    cut_off = [
        arm
        for arm in arms
        if not (_is_given(arm, world, names) or (may_be_elsewhere and arm.servers))
    ]
    if len(cut_off) == len(arms) and any(arm.servers for arm in arms):
        raise UsageError(
            "no server is told where the trial's state is. Write {state} in its `args` or `env`, "
            'as in "{state}/shop.db"'
        )
    for arm in cut_off:
        advice = "" if world.is_elsewhere else " For a fair baseline, set `state_access: direct`."
        prepared.services.warnings.append(
            f"Arm '{arm.name}' has no way to reach the state.{advice}"
        )
    for arm in (arm for arm in arms if arm.has_direct_access and world.is_elsewhere):
        if not (world.start.fixture.entries or world.start.files):
            raise UsageError(
                f"arm '{arm.name}': `state_access: direct` gives the agent the state's folder, but "
                "this state lies elsewhere. Give the baseline a general server for it instead"
            )


def _is_kept_apart(arms: Sequence[Arm], world: State, values: Mapping[str, str]) -> bool:
    """Whether trials that run at the same time each have state of their own.

    State outside the trial's folder is separate only if servers find it under the trial's own name.
    """
    if not (world.is_elsewhere or world.start.setup):
        return True
    trial = values["trial"]
    own = [name for name, value in values.items() if trial in value]
    if world.is_elsewhere:
        own = [name for name in own if values["state"] not in values[name]]
    if world.start.postgres and trial not in fill(world.start.postgres, values):
        return False
    if with_servers := [arm for arm in arms if arm.servers or world.server]:
        return all(_is_given(arm, world, own) for arm in with_servers)
    return not world.is_elsewhere or bool(world.start.postgres)


def check_expected_calls(prepared: Prepared) -> None:
    """Refuse, or warn of, expected calls that name a tool or argument which the servers lack.

    With a misspelt tool or argument, `never_calls` would always pass and `calls` never.
    """
    offered = {
        name: [tool for _, offer in ready.servers for tool in (*offer.tools, *offer.hidden_tools)]
        for name, ready in prepared.arms.items()
        if ready.arm.agent != "noop"
    }
    if not offered:  # Every arm does nothing, so no tool could be called anyway.
        return
    known, warnings = sorted(set().union(*offered.values())), prepared.services.warnings
    offers = (offer for ready in prepared.arms.values() for _, offer in ready.servers)
    definitions = [each for offer in offers for each in offer.definitions]
    needing: dict[str, set[str]] = {}
    for task in prepared.experiment.tasks:
        if not isinstance(task.grader, StateGrader) or task.world.server:
            continue
        for each in (each for each in task.grader.expectations if isinstance(each, Calls)):
            _check_arguments(task, each, definitions)
            if not matching(known, each.tool):
                if near := get_close_matches(each.tool, known, n=1, cutoff=0.85):
                    why = f"no server has a tool '{each.tool}'; did you mean '{near[0]}'?"
                    raise UsageError(f"task {task.id}: {why}")
                warnings += {f"The tasks name the tool {each.tool}, which no server has."} - {
                    *warnings
                }
            for arm in (arm for arm, tools in offered.items() if not matching(tools, each.tool)):
                needing.setdefault(arm, set()).update([task.id] * bool(each.least))
    warnings.extend(
        f"Arm '{arm}' lacks a tool that must be called in {count(len(tasks), 'task')}, so its "
        "failures there say nothing about the outcome."
        for arm, tasks in needing.items()
        if tasks
    )


def _check_arguments(task: Task, calls: Calls, definitions: Sequence[Mapping[str, Any]]) -> None:
    schemas = [
        d.get("inputSchema") or {} for d in definitions if fnmatchcase(d["name"], calls.tool)
    ]
    known = {name for each in schemas for name in each.get("properties") or ()}
    is_open = any(
        not each.get("properties") or any(map(each.get, _ALLOW_MORE_ARGUMENTS)) for each in schemas
    )
    if known and not is_open and (unknown := sorted(calls.arguments.keys() - known)):
        why = f"{calls.tool} has no argument '{unknown[0]}'; {suggest(unknown[0], sorted(known))}"
        raise UsageError(f"task {task.id}: {why}")
