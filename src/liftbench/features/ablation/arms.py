"""Builds an ablation's two experiments: a survey of the tools in use, then an arm without each."""

import glob
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.core.plan import Plan
from liftbench.features.ablation.analysis import ToolGroup, ToolId
from liftbench.runner.execute import Mode, execute
from liftbench.runner.observer import Observer

MAX_PARTS = 200


def choose_arm(experiment: Experiment, name: str | None) -> Arm:
    arms = {a.name: a for a in experiment.arms if not all(s.setup_only for s in a.servers)}
    if not arms:
        raise UsageError("no arm has a server, so there is no tool to hide")
    if not experiment.execution.grade:
        raise UsageError("an ablation needs grades, but the file has `grade: false`")
    if experiment.design.suite:
        raise UsageError("a suite runs no tool, and each case needs its own; ablate a benchmark")
    if name is None and len(arms) > 1:
        raise UsageError(f"several arms have a server, so add --arm; {suggest('', arms)}")
    if name is not None and name not in arms:
        raise UsageError(f"there is no arm '{name}' with a server; {suggest(name, arms)}")
    return arms[name or next(iter(arms))]


def survey(experiment: Experiment, arm: Arm) -> Experiment:
    """The experiment that runs the arm once on each task, to see which tools it calls.

    Its trials choose the tools to hide, so they cannot also be the evidence about them.
    """
    return _stage(experiment, "survey", [arm]).with_design(attempts=1)


class _ToolLister(Observer):
    def __init__(self, say: Callable[[str], None]) -> None:
        self.sizes: dict[ToolId, int] = {}
        self._say = say

    def say(self, line: str) -> None:
        self._say(line)

    def approves(self, plan: Plan) -> bool:
        for server in plan.arms[0].servers:
            for tool, size in zip(server.tools, server.tool_bytes, strict=True):
                self.sizes[server.name, tool] = size
        return False


def definition_sizes(experiment: Experiment, say: Callable[[str], None]) -> dict[ToolId, int]:
    """The size of each tool's definition. It takes a dry run, so that a typo costs nothing."""
    listing = _ToolLister(say)
    execute(experiment, Mode(dry_run=True), listing)
    if not listing.sizes:
        raise UsageError(
            f"arm '{experiment.arms[0].name}' is offered no tool, so none can be hidden"
        )
    return listing.sizes


def ablation(
    experiment: Experiment, arm: Arm, parts: Sequence[ToolGroup], tools: Collection[ToolId]
) -> Experiment:
    return _stage(experiment, "ablation", [arm, *(_without(arm, part, tools) for part in parts)])


def _stage(experiment: Experiment, name: str, arms: Sequence[Arm]) -> Experiment:
    # --resume finds a run by its source, so each stage gets a source of its own.
    source = experiment.source.with_name(f"{experiment.source.name} ({name} of {arms[0].name})")
    unused = (
        ["An ablation writes nothing to output_dir; use -o."]
        if experiment.outputs.output_dir
        else []
    )
    unused += [
        "An ablation has a fixed size, despite until_decided."
    ] * experiment.design.until_decided
    return replace(
        experiment.with_design(until_decided=False, arms=tuple(arms)),
        source=source,
        warnings=(*experiment.warnings, *unused),
    )


def _without(arm: Arm, part: ToolGroup, tools: Collection[ToolId]) -> Arm:
    servers = []
    for server in arm.servers:
        hidden = (glob.escape(tool) for owner, tool in part.tools if owner == server.name)
        servers.append(replace(server, hide_tools=(*server.hide_tools, *hidden)))
    left = {tool[1] for tool in tools if tool not in part.tools}
    return replace(_with_descriptions_for(arm, left), name=part.arm, servers=tuple(servers))


def _with_descriptions_for(arm: Arm, tools: Collection[str]) -> Arm:
    """The arm with its `tool_descriptions`, and those of its steps, narrowed to these tools.

    Preflight refuses a new description for a tool that is not there.
    """
    options = dict(arm.options)
    if wordings := options.get("tool_descriptions"):
        options["tool_descriptions"] = {name: w for name, w in wordings.items() if name in tools}
    steps = tuple(replace(step, arm=_with_descriptions_for(step.arm, tools)) for step in arm.steps)
    return replace(arm, options=options, steps=steps)


def tool_groups(
    tools: Sequence[ToolId], groups: Mapping[str, Sequence[str]], only: Sequence[str]
) -> list[ToolGroup]:
    """The groups, then the tools that `only` names, or else every tool that is in no group."""
    owners = Counter(name for _, name in tools)
    names = {tool: tool[1] if owners[tool[1]] == 1 else "/".join(tool) for tool in tools}

    def matching(patterns: Sequence[str]) -> tuple[ToolId, ...]:
        found: list[ToolId] = []
        for pattern in patterns:
            hits = [
                t for t in tools if fnmatchcase(t[1], pattern) or fnmatchcase("/".join(t), pattern)
            ]
            if not hits:
                raise UsageError(
                    f"the arm has no tool '{pattern}'; {suggest(pattern, names.values())}"
                )
            found += hits
        return tuple(dict.fromkeys(found))

    parts = [ToolGroup(name, matching(patterns)) for name, patterns in groups.items()]
    grouped = {tool for part in parts for tool in part.tools}
    alone = matching(only) if only else [tool for tool in tools if tool not in grouped]
    if twice := groups.keys() & {names[tool] for tool in alone}:
        raise UsageError(f"'{min(twice)}' is a tool's name; give the group another")
    if (total := len(parts) + len(alone)) > MAX_PARTS:
        raise UsageError(f"{total:,} tools is over the limit of {MAX_PARTS}; use --group or --tool")
    return [*parts, *(ToolGroup(names[tool], (tool,)) for tool in alone)]
