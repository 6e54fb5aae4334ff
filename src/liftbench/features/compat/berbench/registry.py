"""The built-in tools, under the user's overlays and then the project's."""

from dataclasses import replace
from pathlib import Path

from liftbench.config import document
from liftbench.config.document import YamlScalar, key_of
from liftbench.config.validation import validate
from liftbench.core.errors import suggest
from liftbench.features.compat.berbench.built_in import TOOLS, Option, Tool
from liftbench.features.compat.berbench.schema import OptionEntry, ToolFile
from liftbench.features.repository.project import Project

_OURS = ("install", "invoke", "auth", "network", "artifacts")
_OF_OVERLAYS = ("extends", "version", "models", "options")


def yaml_files(folder: Path) -> list[Path]:
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(p for p in found if p.suffix in (".yaml", ".yml") and p.name[0] != ".")


def read_tools(project: Project) -> dict[str, Tool]:
    tools = dict(TOOLS)
    for folder in (project.user_folder / "tools", project.tools_folder):
        seen: dict[str, Path] = {}
        for path in yaml_files(folder):
            file = _read(path)
            if (other := seen.setdefault(file.tool, path)) != path:
                raise file.tool.error(f"{other} defines '{file.tool}' too")
            is_workflow = file.type or file.kind == "Workflow"
            tools[str(file.tool)] = _workflow(file) if is_workflow else _overlaid(file, tools)
    return tools


def find_tool(name: YamlScalar, tools: dict[str, Tool]) -> Tool:
    if name not in tools:
        raise name.error(f"there is no tool '{name}'; {suggest(name, tools)}")
    return tools[name]


def _read(path: Path) -> ToolFile:
    data = document.read_file(path)
    for key in (key_of(data, name) for name in _OURS if name in data):
        raise key.error(
            f"a tool's file cannot set '{key}'; to run a command of your own, "
            "put it under `agents:` in an experiment file"
        )
    return validate(ToolFile, data, str(path))


def _workflow(file: ToolFile) -> Tool:
    name = file.tool
    if name in TOOLS:
        raise name.error(f"'{name}' is a built-in tool; give the workflow another name")
    if not file.steps:
        raise name.error(f"the workflow '{name}' has no steps")
    for key in (key for key in _OF_OVERLAYS if getattr(file, key)):
        raise name.error(f"a workflow cannot have '{key}'; its steps' tools have")
    return Tool(str(name), steps=tuple(file.steps))


def _overlaid(file: ToolFile, tools: dict[str, Tool]) -> Tool:
    name = file.tool
    if file.steps:
        raise name.error("a tool with steps needs `type: workflow`")
    if name not in TOOLS:
        raise name.error(f"there is no built-in tool '{name}' to extend; {suggest(name, TOOLS)}")
    below = tools[name]
    return replace(
        below,
        version=file.version or below.version,
        models={**below.models, **{str(key): entry for key, entry in file.models.items()}},
        options={
            **below.options,
            **{key: _option(key, each) for key, each in file.options.items()},
        },
    )


def _option(name: YamlScalar, entry: OptionEntry) -> Option:
    if not (entry.values or entry.args):
        raise name.error(f"the option '{name}' needs values")
    if entry.values and entry.default and entry.default not in entry.values:
        hint = suggest(entry.default, entry.values)
        raise entry.default.error(f"the default '{entry.default}' is not among the values; {hint}")
    values = {str(value): effects for value, effects in entry.values.items()}
    return Option(entry.default, values, tuple(entry.args))
