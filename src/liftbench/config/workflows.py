"""Checks workflows, which are entries under `agents:` that have steps."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from liftbench.config.document import YamlScalar, key_of
from liftbench.config.schema import (
    AgentSection,
    AgentSetup,
    ArmSection,
    ExperimentFile,
    StepSection,
)
from liftbench.core.arm import Arm

MAX_STEPS = 50
_PLACEHOLDERS = ("prompt", "workdir", "handover")


def check_entry(
    name: YamlScalar, entry: AgentSection, agents: Mapping[YamlScalar, AgentSection]
) -> None:
    if bool(entry.command) == bool(entry.steps):
        raise name.error(f"agent '{name}' needs either a command or steps")
    if entry.command:
        return
    if extra := sorted(entry.model_fields_set - {"steps"}):
        raise name.error(f"agent '{name}' has steps, so it cannot have '{extra[0]}'")
    if len(entry.steps) > MAX_STEPS:
        raise name.error(f"{len(entry.steps):,} steps is over the limit of {MAX_STEPS}")
    for number, step in enumerate(entry.steps):
        if step.name in (earlier.name for earlier in entry.steps[:number]):
            raise step.name.error(f"two steps are named '{step.name}'")
        if step.agent is None:
            raise step.name.error(f"step '{step.name}' needs an agent")
        if step.agent in agents and agents[step.agent].steps:
            raise step.agent.error(f"'{step.agent}' is a workflow, so it cannot be a step")
        _check_prompt(step)
    if all(step.prompt and "{prompt}" not in step.prompt for step in entry.steps):
        raise name.error("a step's prompt must hold {prompt}, or no task is shown")


def _check_prompt(step: StepSection) -> None:
    """Refuses misspelt placeholders. Other braces are allowed, as a prompt may quote code."""
    for word in re.findall(r"(?<!\$)\{(\w+)\}", step.prompt or ""):
        near = get_close_matches(word, _PLACEHOLDERS, n=1, cutoff=0.8)
        meant = "prompt" if word == "problem_statement" else near[0] if near else word
        if meant != word:
            raise step.name.error(f"{{{word}}} is not filled in; did you mean {{{meant}}}?")


def steps_of(file: ExperimentFile, arm: Arm) -> list[StepSection]:
    return file.agents[key_of(file.agents, arm.agent)].steps


def in_arm(step: StepSection, arm: ArmSection, *, same_provider: bool) -> ArmSection:
    """Lays a step's keys over its arm's. An endpoint and a key never change provider."""
    of_provider = ("base_url", "api_key_env", "other_models") if same_provider else ()
    keys = {key: getattr(step, key) for key in AgentSetup.model_fields}
    keys |= {key: keys[key] or getattr(arm, key) for key in ("model", "effort", *of_provider)}
    keys["env"] = {**arm.env, **step.env}
    keys["allowed_hosts"] = [*arm.allowed_hosts, *step.allowed_hosts]
    return arm.model_copy(update=keys)
