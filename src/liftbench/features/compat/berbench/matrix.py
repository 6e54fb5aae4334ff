"""Blocks add up, and the lists inside a block multiply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import product
from math import prod
from typing import Any, TypeVar

from liftbench.config.document import YamlScalar
from liftbench.config.sweeps import check_size
from liftbench.core.errors import suggest
from liftbench.features.compat.berbench.built_in import Tool
from liftbench.features.compat.berbench.registry import find_tool
from liftbench.features.compat.berbench.schema import Axes, Block, StepAxes, WorkflowStep
from liftbench.features.compat.berbench.setups import Choice

T = TypeVar("T")


@dataclass(frozen=True)
class Cell:
    name: str
    """It follows from the setup alone, so that another evaluation's trials can be reused."""
    place: YamlScalar
    choices: tuple[Choice, ...]
    steps: tuple[WorkflowStep, ...]
    """One for each choice, if it is a workflow."""
    servers: Mapping[YamlScalar, Any]


def cells(blocks: Sequence[Block], tools: dict[str, Tool]) -> Iterator[Cell]:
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


def _over(base: Choice, axes: Axes) -> Iterator[Choice]:
    lists = (_or_unset(axes.model), _or_unset(axes.effort))
    for model, effort in product(*lists):
        for values in product(*axes.options.values()):
            options = {**base.options, **dict(zip(axes.options, values, strict=True))}
            yield replace(
                base, model=model or base.model, effort=effort or base.effort, options=options
            )


def _singles(block: Block, tool: Tool) -> Iterator[Cell]:
    for name in block.steps:
        raise name.error(f"{block.tool} is not a workflow, so it has no steps")
    for version in _or_unset(block.tool_version):
        for choice in _over(Choice(block.tool, tool, version=version, pre=block.pre), block):
            head = "@".join(filter(None, [block.tool, version]))
            words = ["/".join(filter(None, [head, choice.model, choice.effort]))]
            yield Cell(
                " ".join(words + _changed_options(choice, {})), block.tool, (choice,), (), {}
            )


def _workflows(block: Block, tool: Tool, tools: dict[str, Tool]) -> Iterator[Cell]:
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
        for choices in product(*map(_over, bases, swept)):
            changes = (word for words in map(_changes, steps, choices) for word in words)
            yield Cell(" ".join([block.tool, *changes]), block.tool, choices, steps, {})


def _as_defined(
    step: WorkflowStep, tools: dict[str, Tool], model: YamlScalar | None, effort: YamlScalar | None
) -> Choice:
    tool = find_tool(step.tool, tools)
    if tool.steps:
        raise step.tool.error(f"'{step.tool}' is a workflow, so it cannot be a step")
    if not tool.models:
        model = effort = None
    return Choice(step.tool, tool, step.model or model, step.effort or effort, step.options)


def _changes(step: WorkflowStep, choice: Choice) -> list[str]:
    words = [f"{step.name}.{word}" for word in _changed_options(choice, step.options)]
    if (choice.model, choice.effort) == (step.model, step.effort):
        return words
    return [f"{step.name}={'/'.join(filter(None, [choice.model, choice.effort]))}", *words]


def _changed_options(choice: Choice, defined: Mapping[YamlScalar, YamlScalar]) -> list[str]:
    defaults = {name: option.default for name, option in choice.tool.options.items()}
    return [
        f"{name}={value}"
        for name, value in sorted(choice.options.items())
        if value != defined.get(name, defaults.get(name))
    ]
