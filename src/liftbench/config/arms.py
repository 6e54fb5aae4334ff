"""Builds the arms from the file's top-level setup and each arm's own keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any, get_args

from liftbench.agents import Agent
from liftbench.agents.registry import AGENTS, agent_of
from liftbench.config import workflows
from liftbench.config.document import YamlScalar, key_of, typed
from liftbench.config.layers import merge
from liftbench.config.python_values import FunctionName
from liftbench.config.schema import AgentSection, AgentSetup, ArmSection, ExperimentFile, Setup
from liftbench.config.servers import checked_url, to_server
from liftbench.config.validation import check_pattern, validate
from liftbench.core.arm import Arm, CustomAgent, Model, Step
from liftbench.core.errors import UsageError, suggest
from liftbench.models.names import PROVIDERS, base_url_of, split_name

DEFAULT_MODEL = "sonnet"
MAX_SETUPS = 500
_AXES = ("model", "effort")


@dataclass
class ArmBuilder:
    file: ExperimentFile
    file_name: str
    environ: Mapping[str, str]
    for_repositories: bool = False

    def build_all(self, sections: Mapping[str, ArmSection]) -> list[Arm]:
        arms = {name: self._with_agent(name, section) for name, section in sections.items()}
        known = _option_names(arms.values())
        return [self._complete(arm, sections[name], known) for name, arm in arms.items()]

    def _with_agent(self, arm: str, section: AgentSetup) -> Arm:
        file = self.file
        if file.agent and file.agent_harness and file.agent != file.agent_harness:
            raise file.agent_harness.error("agent_harness is another name for agent; keep one")
        name = section.agent or file.agent or file.agent_harness
        if name is None:
            is_claude = self.for_repositories and "claude" in self.model(section).name.lower()
            return Arm(arm, "claude-code" if is_claude else "builtin")
        if isinstance(name, FunctionName):
            if file.infrastructure:
                raise name.error(f"{name} is a function of this process, which no cluster can call")
            return Arm(arm, str(name), function=name.function)
        if own := file.agents.get(name):
            workflows.check_entry(key_of(file.agents, name), own, file.agents)
            if own.steps:
                steps = tuple(
                    Step(self._with_agent(str(step.name), step), step.prompt or None, step.timeout)
                    for step in own.steps
                )
                return Arm(arm, str(name), steps=steps)
            return Arm(arm, str(name), _custom_agent(own, file.max_concurrent))
        if not AGENTS.is_built_in(name.lower()) and name.lower() not in AGENTS.names():
            hint = suggest(name, [*AGENTS.names(), *file.agents])
            raise name.error(f"there is no agent '{name}'; {hint}")
        return Arm(arm, name.lower())

    def _complete(self, arm: Arm, section: ArmSection, known_options: set[str]) -> Arm:
        file = self.file
        prompt = section.agent_prompt or file.agent_prompt
        if prompt and "{problem_statement}" not in prompt:
            raise prompt.error("the prompt must hold {problem_statement}, or no task is shown")
        servers = tuple(to_server(key, server) for key, server in section.mcp_servers.items())
        if len({server.name for server in servers}) < len(servers):
            raise UsageError(f"{self.file_name}: two servers of arm '{arm.name}' have one name")
        arm = replace(arm, prompt=prompt and str(prompt), servers=servers)
        if section.state_access == "direct":
            arm = _with_direct_access(arm)
        if arm.steps:
            return replace(arm, steps=self._steps(arm, section, known_options))
        return self._with_setup(arm, section, known_options)

    def _steps(self, arm: Arm, section: ArmSection, known_options: set[str]) -> tuple[Step, ...]:
        """Completes a workflow's steps, which inherit from their arm as it does from the file."""
        options = merge(self.file.options, section.options)
        builder = replace(self, file=self.file.model_copy(update={"options": options}))
        known = known_options - set(section.options) | _option_names([arm])
        steps = []
        for step, own in zip(arm.steps, workflows.steps_of(self.file, arm), strict=True):
            setup = workflows.in_arm(own, section, same_provider=self._same_provider(own, section))
            steps.append(replace(step, arm=builder._with_setup(step.arm, setup, known)))
        return tuple(steps)

    def _same_provider(self, step: AgentSetup, arm: AgentSetup) -> bool:
        names = (step.model, arm.model or self.file.model)
        has_url = bool(arm.base_url or self.file.base_url)
        return len({self._split(name, has_url)[0] for name in names if name}) < 2

    def _with_setup(self, arm: Arm, section: ArmSection, known_options: set[str]) -> Arm:
        file, agent = self.file, agent_of(arm)
        # A custom command may need no model, and is given no default.
        has_model = agent.uses_model and bool(section.model or file.model or not arm.custom)
        model = self.model(section) if has_model else None
        others = section.other_models or file.other_models if agent.sealed else []
        return replace(
            arm,
            model=model,
            effort=section.effort or file.effort if model else None,
            options=options_of(arm.agent, agent, file, section, known_options, self.file_name),
            env={**file.env, **section.env},
            other_models=tuple(_other_model(model, name) for name in others) if model else (),
            allowed_hosts=(*file.allowed_hosts, *section.allowed_hosts) if agent.sealed else (),
        )

    def model(self, setup: AgentSetup) -> Model:
        """The model that a setup names, or else the one at the top of the file.

        An arm inherits the endpoint and the key only within one provider.
        """
        file = self.file
        name = setup.model or file.model
        provider, model_name = self._split(name, bool(setup.base_url or file.base_url))
        top = self._split(file.model, bool(file.base_url))[0] if file.model else provider
        inherited = file if provider == top else Setup()
        url = setup.base_url or inherited.base_url
        base_url = base_url_of(provider, checked_url(url) if url else None, self.environ)
        if name and provider == "openai-compatible" and base_url is None:
            raise name.error(f"{name} needs a base_url, such as http://localhost:11434/v1")
        key_variable = setup.api_key_env or inherited.api_key_env
        return Model(provider, model_name, base_url, key_variable)

    def _split(self, name: YamlScalar | None, has_base_url: bool) -> tuple[str, str]:
        provider = self.file.provider
        if provider and provider.lower() not in PROVIDERS:
            raise provider.error(f"unknown provider '{provider}'; {suggest(provider, PROVIDERS)}")
        if name is None:
            if has_base_url or (provider and provider.lower() != "anthropic"):
                raise UsageError(f"{self.file_name}: model is missing")
            return split_name(DEFAULT_MODEL, None, has_base_url=False)
        try:
            return split_name(
                name.strip(), provider and provider.lower(), has_base_url=has_base_url
            )
        except UsageError as error:
            raise name.error(error) from None


def _with_direct_access(arm: Arm) -> Arm:
    """Gives the agent the task's state as a folder, and points the prompt and the servers at it.

    The folder lies in the working directory, which an arm's servers can already share.
    """
    from liftbench.state import direct

    place = f"{{workdir}}/{direct.FOLDER}"
    prompt = (
        f"{arm.prompt or '{problem_statement}'}\n\nThe data for this task is in the folder {place}. "
        "Read and change it there, and keep any files of your own outside that folder."
    )

    def moved(text: str) -> str:
        return text.replace("{state}", place) if "{state}" in text else text

    servers = tuple(
        replace(
            server,
            args=tuple(map(moved, server.args)),
            env={name: moved(value) for name, value in server.env.items()},
            setup_command=server.setup_command and moved(server.setup_command),
        )
        for server in arm.servers
    )
    return replace(arm, prompt=prompt, servers=servers, has_direct_access=True)


def _option_names(arms: Iterable[Arm]) -> set[str]:
    agents = [agent_of(setup) for arm in arms for setup in arm.setups]
    return {key for agent in agents if agent.options for key in agent.options.model_fields}


def _other_model(model: Model, name: YamlScalar) -> Model:
    provider, own_name = split_name(name, model.provider, has_base_url=True)
    if provider != model.provider:
        raise name.error(f"other_models must be of the arm's provider, {model.provider}")
    return replace(model, name=own_name)


def _custom_agent(section: AgentSection, max_concurrent: int) -> CustomAgent:
    first = section.command[0]
    if section.publish and max_concurrent > 1:
        raise first.error("only one trial at a time can publish a port; set max_concurrent: 1")
    for path in map(PurePosixPath, section.exclude):
        if path.is_absolute() or ".." in path.parts or not path.parts or "*" in str(path):
            raise first.error(f"exclude takes plain paths inside the workspace, not '{path}'")
    for pattern in (each for patterns in section.failure_reasons.values() for each in patterns):
        check_pattern(pattern, "the pattern")
    return CustomAgent(
        command=tuple(map(str, section.command)),
        folder=first.origin.folder,
        version=section.version,
        install=tuple(section.install),
        publish=section.publish,
        acp=section.acp,
        exclude=tuple(section.exclude),
        failure_reasons={
            str(name): tuple(map(str, patterns))
            for name, patterns in section.failure_reasons.items()
        },
    )


def options_of(
    name: str,
    agent: Agent,
    file: ExperimentFile,
    section: ArmSection,
    known_to_some_arm: set[str],
    file_name: str,
) -> dict[str, Any]:
    fields = agent.options.model_fields if agent.options else {}
    shared: dict[str, Any] = {
        key: value
        for key, value in file.options.items()
        if key in fields or key not in known_to_some_arm
    }
    written = merge(shared, {key: value for key, value in section.options.items()})  # noqa: C416
    if agent.options is None:
        return {}
    data = {
        key: _paths(value) if key in fields and _takes_paths(fields[key].annotation) else value
        for key, value in _for_schema(written).items()
    }
    if file.thinking_budget and "thinking_budget" in fields:
        data.setdefault("thinking_budget", file.thinking_budget)
    if file.claude_code_version and name == "claude-code":
        data.setdefault("version", file.claude_code_version)
    options = validate(agent.options, data, file_name, written).model_dump(mode="json")
    _add_from_servers(options, section, name)
    return {key: value for key, value in options.items() if value not in (None, [])}


def _add_from_servers(options: dict[str, Any], section: ArmSection, agent: str) -> None:
    """Adds the two agent options that mcpbr's files put under the server."""
    for server in section.mcp_servers.values():
        if denied := server.disallowed_native_tools:
            own = _required_option(options, "disallowed_native_tools", agent) or []
            options["disallowed_native_tools"] = [*own, *denied]
        if extra := server.system_prompt_append:
            before = _required_option(options, "system_prompt", agent)
            options["system_prompt"] = f"{before}\n\n{extra}" if before else extra


def _required_option(options: dict[str, Any], key: str, agent: str) -> Any:
    if key not in options:
        raise UsageError(f"the agent {agent} cannot be given {key}")
    return options[key]


def _takes_paths(annotation: Any) -> bool:
    return annotation is Path or any(map(_takes_paths, get_args(annotation)))


def _paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_paths(item) for item in value]
    if isinstance(value, YamlScalar) and not value.path().exists():
        raise value.error(f"there is no {value.path()}")
    return value.path() if isinstance(value, YamlScalar) else value


def _for_schema(value: Any) -> Any:
    """Gives free-form values their YAML types. The schema types all other values."""
    if isinstance(value, list):
        return [_for_schema(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: typed(item) if key in ("arguments", "extra_body") else _for_schema(item)
        for key, item in value.items()
    }


def check_size(setups: int, place: YamlScalar) -> None:
    if setups > MAX_SETUPS:
        raise place.error(f"the matrix has {setups:,} setups or more; the limit is {MAX_SETUPS}")


def multiply_arms(data: dict[str, Any]) -> dict[str, Any]:
    """`calc: {model: [opus, haiku]}` becomes the arms `calc/opus` and `calc/haiku`."""
    if not isinstance(data.get("arms"), dict):
        return data
    arms: dict[str, Any] = {}
    for name, section in data["arms"].items():
        axes = _axes(section) if isinstance(section, dict) else {}
        check_size(len(arms) + prod(map(len, axes.values())), name)
        if not axes:
            arms[name] = section
            continue
        for values in product(*axes.values()):
            full = YamlScalar.at("/".join([name, *values]), name.origin, name.line)
            if full in arms or full in data["arms"]:
                raise name.error(f"two arms would be named '{full}'")
            arms[full] = {**section, **dict(zip(axes, values, strict=True))}
    return {**data, "arms": arms}


def _axes(section: dict[str, Any]) -> dict[str, list[str]]:
    axes = {key: section[key] for key in _AXES if isinstance(section.get(key), list)}
    for key, values in axes.items():
        if not values or not all(isinstance(value, str) for value in values):
            raise key_of(section, key).error(f"{key} must be a name, or a list of names")
    return axes
