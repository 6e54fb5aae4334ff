"""Checks each arm's agents: their settings, their models' keys and prices, and that they start."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from liftbench.agents.command import code_digest
from liftbench.agents.guidance import check_skills
from liftbench.agents.registry import agent_of
from liftbench.core.arm import Arm
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.guidance import GuidanceReader
from liftbench.core.python_functions import digest_of
from liftbench.core.task import Task
from liftbench.models.names import OF_GOOGLE, MissingKeyError, api_key
from liftbench.runner.services import (
    Prepared,
    ReadyAgent,
    ReadyArm,
    Services,
    install_for_agent,
    install_for_arm,
)

_GATEWAYS_VARIABLE = re.compile(
    r"(ANTHROPIC|OPENAI|OPENROUTER|CODEX|COPILOT_PROVIDER)_(API_KEY|AUTH_TOKEN|BASE_URL)"
    r"|AWS_BEARER_TOKEN_BEDROCK"
)
# With another model, these may be meant for a tool of the agent's.
_GATEWAYS_FOR_GOOGLE = re.compile(r"(GEMINI|GOOGLE)_API_KEY|GOOGLE_(GEMINI|VERTEX)_BASE_URL")


def check(arm: Arm, tasks: Sequence[Task], reader: GuidanceReader) -> ReadyArm:
    agents = []
    for setup in arm.setups:
        label = f"arm '{arm.name}'" + (f", step {setup.name}" if arm.steps else "")
        agent = agent_of(setup)
        try:
            agent.check(setup, tasks)
            guidance = reader.read(setup.options)
            if setup.agent == "builtin":
                check_skills(guidance.skills)
        except UsageError as error:
            raise UsageError(f"{label}: {error}") from None
        code = code_digest(setup.custom) if setup.custom else None
        code = digest_of(setup.function) if setup.function else code
        agents.append(ReadyAgent(setup, agent, label, code, guidance=guidance))
    takes_one_message = arm.steps or not agents[0].agent.start_session
    if takes_one_message and (talk := next((t for t in tasks if t.user.keeps_session), None)):
        raise UsageError(
            f"arm '{arm.name}': task {talk.id} is a conversation, but {arm.agent} takes only one message"
        )
    return ReadyArm(arm, agents)


async def connect_models(prepared: Prepared, *, need_keys: bool) -> Prepared:
    """Connect the agents', judge's and user's models. Without `need_keys`, a missing key only warns."""
    experiment, services, arms = prepared.experiment, prepared.services, dict(prepared.arms)
    try:
        for name, ready in prepared.arms.items():
            arms[name] = replace(ready, agents=[await _connect(a, services) for a in ready.agents])
        if services.models and (judge := experiment.design.judge):
            client = services.models.client(judge, None, {"cache": False})
            services = replace(services, judge=client)
        if services.models and (user := experiment.design.user_model):
            services = replace(services, user_model=services.models.client(user, None, {}))
    except MissingKeyError as error:
        message = "\n".join([str(error), *experiment.execution.key_advice])
        if need_keys:
            raise MissingKeyError(message) from None
        services.warnings.append(message)
    await refuse_identical_arms(prepared)
    return replace(prepared, services=services, arms=arms)


def can_connect_late(prepared: Prepared) -> bool:
    """Whether every key is there, and nothing slow comes before the first server's start."""
    experiment = prepared.experiment
    servers = [server for arm in experiment.arms for server in arm.servers]
    try:
        for model in experiment.models:
            api_key(model, experiment.execution.environ)
    except UsageError:
        return False
    return (
        bool(servers)
        and all(s.command and not (s.wants_sandbox or s.setup_only) for s in servers)
        and all(model.provider not in ("bedrock", *OF_GOOGLE) for model in experiment.models)
        and not (experiment.design.judge or experiment.design.user_model or experiment.design.suite)
        and not any(ready.always_needs_sandbox for ready in prepared.arms.values())
        and not any(task.workspace or task.grader.needs.sandbox for task in experiment.tasks)
    )


async def connect_models_late(prepared: Prepared) -> Prepared:
    """Imports the providers' SDKs while the first server starts, as each takes about a second."""
    await prepared.services.server_started.wait()
    for model in prepared.experiment.models:
        from liftbench.models.providers import import_sdk

        await asyncio.to_thread(import_sdk, model)
    return await connect_models(prepared, need_keys=True)


async def _connect(ready: ReadyAgent, services: Services) -> ReadyAgent:
    arm = ready.arm
    if ready.login_hosts:
        if services.ledger.budget is not None:
            raise UsageError(f"{ready.label} has a login of its own, so no budget can be kept")
    elif arm.model and ready.agent.sealed:
        names = [*filter(_GATEWAYS_VARIABLE.fullmatch, arm.env)]
        if arm.model.provider in OF_GOOGLE:
            names += filter(_GATEWAYS_FOR_GOOGLE.fullmatch, arm.env)
        if taken := next(iter(names), None):
            raise UsageError(f"{ready.label}: the gateway sets {taken}; remove it from `env`")
        for model in (arm.model, *arm.other_models):
            (await services.network.gateway()).route(model)
    elif arm.model and services.models:
        return replace(ready, model=services.models.client(arm.model, arm.effort, arm.options))
    return ready


async def try_out(arms: Sequence[ReadyArm], sample: Task, services: Services) -> None:
    """Install and start the agents that run in a sandbox."""
    for ready in arms:
        try:
            for agent in ready.agents:
                label = agent.label
                await install_for_agent(agent, sample, services)
            label = f"arm '{ready.arm.name}'"
            together = await install_for_arm(ready, sample, services)
            if ready.arm.steps and together.install:
                async with services.sandboxes.open(sample.workspace, together):
                    pass  # Opening it runs the install steps, which may not get on with each other.
        except TrialError as error:
            raise PreflightError(services.redact(f"{label}: {error}")) from None


async def refuse_identical_arms(prepared: Prepared) -> None:
    """Raise UsageError if two arms are written differently but would send the same requests.

    Arms that are also written alike are allowed, since that is how users measure noise.
    """
    if not (pool := prepared.services.models):
        return
    from liftbench.models.providers import request_body

    bodies: dict[str, list[bytes | None]] = {}
    arms = [(arm, _without_settings(arm)) for arm in prepared.experiment.arms]
    for (first, rest), (second, other_rest) in combinations(arms, 2):
        if rest != other_rest or replace(first, name=second.name) == second:
            continue
        for arm in (arm for arm in (first, second) if arm.name not in bodies):
            bodies[arm.name] = [
                await request_body(s.model, s.effort, s.options, may_think=pool.may_think)
                for s in arm.setups
                if s.agent == "builtin" and s.model
            ]
        sent = bodies[first.name]
        if sent and None not in sent and sent == bodies[second.name]:
            raise UsageError(
                f"arms '{first.name}' and '{second.name}' would send the very same requests: "
                f"{first.models[0]} makes no distinction in {_differences(first, second)}. "
                "Remove one of them, or choose values that the model takes."
            )


def _without_settings(arm: Arm) -> Arm:
    """The arm without its name, and without what the built-in agent turns into request settings."""
    from liftbench.models.providers import REQUEST_OPTIONS

    if arm.steps:
        steps = tuple(replace(step, arm=_without_settings(step.arm)) for step in arm.steps)
        return replace(arm, name="", steps=steps)
    if arm.agent != "builtin":
        return replace(arm, name="")
    options = {name: value for name, value in arm.options.items() if name not in REQUEST_OPTIONS}
    return replace(arm, name="", effort=None, options=options)


def _differences(first: Arm, second: Arm) -> str:
    found = []
    for setups in zip(first.setups, second.setups, strict=True):
        one, other = ({"effort": setup.effort, **setup.options} for setup in setups)
        found += [
            f"{name} ({_shown(one.get(name))} and {_shown(other.get(name))})"
            for name in one | other
            if one.get(name) != other.get(name)
        ]
    return ", ".join(found)


def _shown(value: object) -> str:
    return "not set" if value is None else str(value)


def skills_without_a_shell(ready: ReadyArm, tasks: Sequence[Task]) -> Iterator[str]:
    if ready.arm.agent == "builtin" and not any(map(ready.needs_sandbox, tasks)):
        for skill in ready.agents[0].guidance.skills:
            if any(name.startswith("scripts/") for name in skill.files):
                yield (
                    f"arm '{ready.arm.name}': the skill {skill.name} has scripts, which the builtin "
                    "agent cannot run on tasks without a workspace. Give them one, or use a CLI."
                )
