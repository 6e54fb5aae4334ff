"""Expands an evaluation's blocks into setups: blocks add up, and the lists in a block multiply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import product
from math import prod
from typing import Any, TypeVar

from liftbench.agents.clis.codex import NO_OWN_SANDBOX, SANDBOX_FLAGS
from liftbench.agents.registry import AGENTS
from liftbench.config.arms import check_size
from liftbench.config.document import YamlScalar
from liftbench.core.errors import UsageError, suggest
from liftbench.features.compat.berbench.schema import (
    Axes,
    Block,
    ModelEntry,
    OptionEffects,
    StepAxes,
    WorkflowStep,
)
from liftbench.features.compat.berbench.tools import (
    USE_BEDROCK,
    ToolDefinition,
    ToolOption,
    find_tool,
)
from liftbench.gateway.hosts import is_forge
from liftbench.models.names import PROVIDERS, split_name

T = TypeVar("T")


@dataclass(frozen=True)
class ToolChoice:
    """One agent, which BERBench calls a tool, with the model, effort and options chosen for it."""

    name: YamlScalar
    """The tool's name, with the line where the evaluation asked for it."""
    tool: ToolDefinition
    model: YamlScalar | None = None
    effort: YamlScalar | None = None
    options: Mapping[YamlScalar, YamlScalar] = field(default_factory=dict)
    version: YamlScalar | None = None
    pre: Sequence[str] = ()

    def keys(self) -> dict[str, Any]:
        effects = self.effects()
        env = {name: value for each in effects for name, value in each.env.items()}
        options: dict[str, Any] = {
            "version": self.version or self.tool.version,
            "args": self._args()[0],
            "pre": [*dict.fromkeys(line for each in effects for line in each.pre), *self.pre],
            "post": [line for each in effects for line in each.post],
        }
        options = {key: value for key, value in options.items() if value}
        for option, value in self._values():
            options |= option.native.get(value, {})
        hosts = [host for each in effects for host in each.network.allow]
        refuse_forges(hosts, self.name.place)
        model = self._model(on_bedrock=env.pop(USE_BEDROCK, "") in ("1", "true"))
        setup = {"model": model, "effort": self.effort, "options": options, "env": env}
        return {"agent": self.tool.agent, **setup, "allowed_hosts": hosts}

    def effects(self) -> list[OptionEffects]:
        found = []
        for option, value in self._values():
            found.append(OptionEffects(args=[arg.replace("{value}", value) for arg in option.args]))
            found += [option.values[value]] if option.values else []
        return found

    def cautions(self) -> Iterator[str]:
        if self._args()[1] == "workspace-write":
            yield f"sandbox: workspace-write has no effect, as {NO_OWN_SANDBOX}"
        chosen = {str(name): value for name, value in self.options.items()}
        if self.tool.agent == "codex" and chosen.get("approval", "never") != "never":
            yield "approval has no effect, as Codex has nobody to ask"

    def _args(self) -> tuple[list[str], str | None]:
        """Returns the arguments, and apart from them Codex's sandbox mode, which cannot work."""
        given = iter([arg for each in self.effects() for arg in each.args])
        args, mode = [], None
        for arg in given:
            if self.tool.agent == "codex" and arg in SANDBOX_FLAGS:
                mode = next(given, None)
            else:
                args.append(arg)
        if mode not in (None, "danger-full-access", "workspace-write"):
            raise self.name.error(f"sandbox: {mode} cannot be kept, as {NO_OWN_SANDBOX}")
        return args, mode

    def _values(self) -> Iterator[tuple[ToolOption, str]]:
        options = self.tool.options
        for name, given in self.options.items():
            if name not in options:
                hint = f"; {suggest(name, options)}" if options else ""
                raise name.error(f"{self.name} has no option '{name}'{hint}")
            if (values := options[name].values) and given not in values:
                raise given.error(f"{name} has no value '{given}'; {suggest(given, values)}")
            if options[name].is_count and not (given.isdecimal() and given.strip("0")):
                raise given.error(f"{name} must be a whole number above 0, not '{given}'")
        chosen = {str(name): str(value) for name, value in self.options.items()}
        for key, option in options.items():
            if (value := chosen.get(key, option.default)) is not None:
                yield option, value

    def _model(self, *, on_bedrock: bool) -> str | None:
        if not AGENTS[self.tool.agent].uses_model:
            if given := self.model or self.effort:
                raise given.error(f"{self.name} takes no model or effort")
            return None
        if self.model is None:
            raise self.name.error(f"{self.name} needs a model; {suggest('', self.tool.models)}")
        entry = self._entry(self.model)
        if entry.effort and self.effort is None:
            raise self.model.error(f"{self.model} needs an effort; {suggest('', entry.effort)}")
        if entry.effort and self.effort and self.effort not in entry.effort:
            usable = ", ".join(entry.effort)
            raise self.effort.error(f"{self.model} has no effort '{self.effort}'; it has {usable}")
        is_bedrock = on_bedrock or self.model.startswith("bedrock/")
        provider = "bedrock" if is_bedrock else self.tool.provider
        try:
            provider, name = split_name(entry.id, provider, has_base_url=False)
        except UsageError as error:
            raise self.model.error(error) from None
        if provider == "bedrock" and not ("." in name or name.startswith("arn:")):
            raise self.model.error(f"on Bedrock, '{name}' must be an exact model id or an ARN")
        return f"{provider}/{name}"

    def _entry(self, key: YamlScalar) -> ModelEntry:
        if key in self.tool.models:
            return self.tool.models[key]
        if "/" in key and key.partition("/")[0] in PROVIDERS:
            return ModelEntry(id=key)
        raise key.error(
            f"{self.name} has no model '{key}'; {suggest(key, self.tool.models)}\n"
            f"Write any other as provider/name, or add it under `models:` in tools/{self.name}.yaml."
        )


def refuse_forges(hosts: Sequence[str], place: str) -> None:
    for host in hosts:
        if is_forge(host.removeprefix("*.").partition(":")[0].rstrip(".")):
            raise UsageError(f"{place}: {host} cannot be allowed: a code forge may hold the answer")


@dataclass(frozen=True)
class MatrixSetup:
    name: str
    """Derived from the setup alone, so that another evaluation's trials can be reused."""
    place: YamlScalar
    choices: tuple[ToolChoice, ...]
    steps: tuple[WorkflowStep, ...]
    """For a workflow, one step for each choice."""
    servers: Mapping[YamlScalar, Any]


def expand_matrix(
    blocks: Sequence[Block], tools: dict[str, ToolDefinition]
) -> Iterator[MatrixSetup]:
    total = 0
    for block in blocks:
        total += _size(block) * len(block.tool_version or [0]) * len(block.mcp_servers)
        check_size(total, block.tool)
    for block in blocks:
        tool = find_tool(block.tool, tools)
        for cell in _workflows(block, tool, tools) if tool.steps else _singles(block, tool):
            digest = sha256(repr(block.pre).encode()).hexdigest()[:6]
            name = cell.name + (f" pre={digest}" if block.pre else "")
            for servers in block.mcp_servers:
                yield replace(cell, name=" +".join([name, *servers]), servers=servers)


def _size(block: Block) -> int:
    parts: list[Axes] = [block, *block.steps.values()]
    lists = (axis for part in parts for axis in (part.model, part.effort, *part.options.values()))
    return prod(len(axis) or 1 for axis in lists)


def _or_unset(axis: Sequence[T]) -> Sequence[T | None]:
    return axis or [None]


def _choices(base: ToolChoice, axes: Axes) -> Iterator[ToolChoice]:
    lists = (_or_unset(axes.model), _or_unset(axes.effort))
    for model, effort in product(*lists):
        for values in product(*axes.options.values()):
            options = {**base.options, **dict(zip(axes.options, values, strict=True))}
            yield replace(
                base, model=model or base.model, effort=effort or base.effort, options=options
            )


def _singles(block: Block, tool: ToolDefinition) -> Iterator[MatrixSetup]:
    for name in block.steps:
        raise name.error(f"{block.tool} is not a workflow, so it has no steps")
    for version in _or_unset(block.tool_version):
        for choice in _choices(ToolChoice(block.tool, tool, version=version, pre=block.pre), block):
            head = "@".join(filter(None, [block.tool, version]))
            words = ["/".join(filter(None, [head, choice.model, choice.effort]))]
            yield MatrixSetup(
                " ".join(words + _changed_options(choice, {})), block.tool, (choice,), (), {}
            )


def _workflows(
    block: Block, tool: ToolDefinition, tools: dict[str, ToolDefinition]
) -> Iterator[MatrixSetup]:
    for key in ("options", "tool_version"):
        if getattr(block, key):
            raise block.tool.error(f"{block.tool} is a workflow, which has no {key} of its own")
    names = [step.name for step in tool.steps]
    for name in block.steps:
        if name not in names:
            raise name.error(f"{block.tool} has no step '{name}'; {suggest(name, names)}")
    swept = [block.steps.get(name, StepAxes()) for name in names]
    steps = tuple(
        step.model_copy(update={"timeout": axes.timeout or step.timeout})
        for step, axes in zip(tool.steps, swept, strict=True)
    )
    for model, effort in product(_or_unset(block.model), _or_unset(block.effort)):
        bases = [_as_defined(step, tools, model, effort) for step in steps]
        bases[0] = replace(bases[0], pre=block.pre)
        for choices in product(*map(_choices, bases, swept)):
            changes = (word for words in map(_changes, steps, choices) for word in words)
            yield MatrixSetup(" ".join([block.tool, *changes]), block.tool, choices, steps, {})


def _as_defined(
    step: WorkflowStep,
    tools: dict[str, ToolDefinition],
    model: YamlScalar | None,
    effort: YamlScalar | None,
) -> ToolChoice:
    tool = find_tool(step.tool, tools)
    if tool.steps:
        raise step.tool.error(f"'{step.tool}' is a workflow, so it cannot be a step")
    if not tool.models:
        model = effort = None
    return ToolChoice(step.tool, tool, step.model or model, step.effort or effort, step.options)


def _changes(step: WorkflowStep, choice: ToolChoice) -> list[str]:
    words = [f"{step.name}.{word}" for word in _changed_options(choice, step.options)]
    if (choice.model, choice.effort) == (step.model, step.effort):
        return words
    return [f"{step.name}={'/'.join(filter(None, [choice.model, choice.effort]))}", *words]


def _changed_options(choice: ToolChoice, defined: Mapping[YamlScalar, YamlScalar]) -> list[str]:
    defaults = {name: option.default for name, option in choice.tool.options.items()}
    return [
        f"{name}={value}"
        for name, value in sorted(choice.options.items())
        if value != defined.get(name, defaults.get(name))
    ]
