"""The file's top-level setup and each arm's overrides to Arms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from liftbench.agents import AGENTS, agent_of
from liftbench.config import workflows
from liftbench.config.document import YamlScalar, key_of
from liftbench.config.layers import merge
from liftbench.config.options import options_of
from liftbench.config.schema import AgentSection, AgentSetup, ArmSection, ExperimentFile, Setup
from liftbench.config.servers import checked_url, to_server
from liftbench.config.validation import check_pattern
from liftbench.core.arm import Arm, CustomAgent, Model, Step
from liftbench.core.errors import UsageError, suggest
from liftbench.models.names import PROVIDERS, split_name

DEFAULT_MODEL = "sonnet"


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
        if arm.steps:
            return replace(arm, steps=self._steps(arm, section, known_options))
        return self._with_setup(arm, section, known_options)

    def _steps(self, arm: Arm, section: ArmSection, known_options: set[str]) -> tuple[Step, ...]:
        """What a step leaves out comes from its arm, as an arm's comes from the top of the file."""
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
            other_models=tuple(_beside(model, name) for name in others) if model else (),
            allowed_hosts=(*file.allowed_hosts, *section.allowed_hosts) if agent.sealed else (),
        )

    def model(self, setup: AgentSetup) -> Model:
        """An arm inherits the endpoint and the key only within one provider."""
        file = self.file
        name = setup.model or file.model
        provider, model_name = self._split(name, bool(setup.base_url or file.base_url))
        top = self._split(file.model, bool(file.base_url))[0] if file.model else provider
        inherited = file if provider == top else Setup()
        url = setup.base_url or inherited.base_url
        variable = f"{provider.upper().replace('-', '_')}_BASE_URL"
        base_url = checked_url(url) if url else self.environ.get(variable) or None
        if name and provider == "openai-compatible" and base_url is None:
            raise name.error(f"{name} needs a base_url, such as http://localhost:11434/v1")
        if base_url:
            base_url = base_url.rstrip("/").removesuffix("/chat/completions")
        return Model(provider, model_name, base_url, setup.api_key_env or inherited.api_key_env)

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


def _option_names(arms: Iterable[Arm]) -> set[str]:
    agents = [agent_of(setup) for arm in arms for setup in arm.setups]
    return {key for agent in agents if agent.options for key in agent.options.model_fields}


def _beside(model: Model, name: YamlScalar) -> Model:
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
        exclude=tuple(section.exclude),
        failure_reasons={
            str(name): tuple(map(str, patterns))
            for name, patterns in section.failure_reasons.items()
        },
    )
