"""Builds a Study from the file of `liftbench tokens`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from liftbench.config import layers
from liftbench.config.document import Origin, YamlScalar, key_of, typed
from liftbench.config.schema import Lines, Located, RenderSection, Section, ServerSection
from liftbench.config.secrets import find_secrets
from liftbench.config.servers import checked_url, server_keys, to_rendering, to_server
from liftbench.config.validation import OneOrMany, validate
from liftbench.core.arm import Arm, Rendering, Server
from liftbench.core.errors import UsageError, suggest
from liftbench.core.reading import read_text
from liftbench.core.text import fill, map_text
from liftbench.features.tokens import counting
from liftbench.features.tokens.study import Scenario, Study

MAX_SCENARIOS = 10_000
MAX_FIXTURE_BYTES = 16 * 2**20
_BUILT_IN = {name: Rendering(name) for name in ("markdown", "toon", "compact")}
_ONLY_IN_TRIALS = (
    "render",
    "image",
    "install",
    "mounts",
    "setup_only",
    "disallowed_native_tools",
    "system_prompt_append",
)
_CAPTURE_KEYS = ("mcp_server", "scenarios", "variables", "sweep", "workdir")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_FLAGS = Origin("the command line", Path())


class ScenarioSection(Section):
    name: Located | None = Field(None, description="Default: the tool's.")
    tool: Located = Field(description="The tool to call.")
    arguments: dict[str, Any] = Field({}, description="Its arguments.")
    fixture: Any = Field(None, description="The result, as text or data. No tool is then called.")
    fixture_file: Located | None = Field(None, description="A file that holds such a result.")


class TokensFile(Section):
    mcp_server: ServerSection | None = Field(
        None, description="As in an experiment. It runs on the host."
    )
    workdir: Located | None = Field(
        None, description="The server's root, and {workdir}. Default: this file's folder."
    )
    scenarios: list[ScenarioSection] = Field([])
    allow_tools: Lines = Field(
        [], description="Tools to call although they are not marked read-only."
    )
    variables: dict[Located, Any] = Field(
        {}, description="They fill {name} in arguments, fixtures and the server's settings."
    )
    sweep: dict[Located, Annotated[list[Any], Field(min_length=1), OneOrMany]] = Field(
        {}, description="Values for a variable. Scenarios that use it run once for each."
    )
    renderings: dict[Located, RenderSection] = Field({})
    tokenizer: str = Field(
        counting.DEFAULT,
        description="One of tiktoken's, hf:OWNER/MODEL, anthropic:MODEL or approx.",
    )
    base_url: Located | None = Field(None, description="The endpoint for an anthropic: tokenizer.")


def load_study(
    path: Path | None,
    pinned: Mapping[str, str],
    swept: Mapping[str, str],
    *,
    replays: bool,
    server_flags: Mapping[str, Any] | None = None,
) -> Study:
    """Reads the file and flags of `liftbench tokens` into a Study.

    `pinned` and `swept` are the command line's variables.
    """
    warnings: list[str] = []
    folder = path.absolute().parent if path else Path.cwd()
    environ = layers.read_environment(folder, warnings)
    data = layers.read_with_parents(path) if path else {}
    if {"arms", "benchmark", "test_cases"} & data.keys():
        raise UsageError(
            f"{path} is for `liftbench run`. This command takes a file of `scenarios`, "
            'or --server "COMMAND ARGS" or --url URL to count the tools\' definitions'
        )
    if server_flags:
        keys = server_keys(server_flags, "this command")
        data = {**data, YamlScalar.at("mcp_server", _FLAGS): keys}
    if replays:  # Dropped, so that the server's variables need not be set.
        data = {key: value for key, value in data.items() if key not in _CAPTURE_KEYS}
    expanded = layers.expand(data, environ)
    file = validate(TokensFile, expanded, str(path))
    workdir = file.workdir.path() if file.workdir else folder
    if file.workdir and not workdir.is_dir():
        raise file.workdir.error(f"there is no folder {workdir}")
    variables, sweep = _variables(file, pinned, swept)
    values = {"workdir": str(workdir), **variables}
    scenarios = _scenarios(file.scenarios, values, sweep)
    server = None
    if not replays and (not scenarios or any(each.fixture is None for each in scenarios)):
        if not file.mcp_server:
            raise UsageError(
                f"{path}: it needs an `mcp_server`, --server or --url, unless every scenario has a fixture"
            )
        server = _server(key_of(data, "mcp_server"), file.mcp_server, variables, sweep)
    used = {*_placeholders([data.get("scenarios"), data.get("mcp_server")])}
    warnings += [f"nothing uses the variable {v}" for v in (*variables, *sweep) if v not in used]
    renderings = dict(_renderings(file))
    warnings += [
        f"the rendering {name} covers no scenario's tool"
        for name, rendering in renderings.items()
        if not (replays or any(rendering.covers(each.tool) for each in scenarios))
    ]
    fixtures = [each.fixture_file.path() for each in file.scenarios if each.fixture_file]
    return Study(
        server=server,
        workdir=workdir,
        scenarios=scenarios,
        allowed_tools=tuple(file.allow_tools),
        variables={**variables, **sweep},
        renderings={**_BUILT_IN, **renderings},
        tokenizer=str(file.tokenizer),
        base_url=checked_url(file.base_url) if file.base_url else None,
        folder=folder,
        inputs=(*([path] if path else []), *fixtures, *layers.env_files(folder)),
        warnings=tuple(warnings),
        environ=environ,
        secrets=find_secrets(
            [Arm("", "noop", servers=(server,) if server else ())],
            [],
            environ,
            {"mcp_server": expanded.get("mcp_server")},
        ),
    )


def _renderings(file: TokensFile) -> Iterator[tuple[str, Rendering]]:
    for name, section in file.renderings.items():
        if name in _BUILT_IN:
            raise name.error(f"'{name}' is always measured; give your own rendering another name")
        yield str(name), to_rendering(name, section)


def _variables(
    file: TokensFile, pinned: Mapping[str, str], swept: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    variables, sweep = typed(file.variables), typed(file.sweep)
    defaults = {**{name: values[0] for name, values in sweep.items()}, **variables}

    def typed_like_default(name: str, text: str) -> Any:
        if name not in defaults:
            hint = suggest(name, defaults) if defaults else "declare it under `variables`"
            raise UsageError(f"the file has no variable '{name}'; {hint}")
        return typed(YamlScalar.at(text, _FLAGS, plain=not isinstance(defaults[name], str)))

    for name, listed in swept.items():
        sweep[name] = [typed_like_default(name, text.strip()) for text in listed.split(",")]
    for name, text in pinned.items():
        variables[name] = typed_like_default(name, text)
        sweep.pop(name, None)
    for key in file.variables:
        if variables[key] is None and key not in sweep:
            raise key.error(f"{key} has no value; give it one, or add --set {key}=VALUE")
    return {name: value for name, value in variables.items() if name not in sweep}, sweep


def _server(
    key: YamlScalar, section: ServerSection, variables: Mapping[str, Any], sweep: Mapping[str, Any]
) -> Server:
    refused = [name for name in _ONLY_IN_TRIALS if getattr(section, name)]
    if refused or section.where == "sandbox":
        hint = "; list it under `renderings`" if section.render else ""
        raise key.error(f"'{(*refused, 'where')[0]}' has an effect only in an experiment{hint}")
    if names := sweep.keys() & set(_placeholders([section.args, section.env])):
        raise key.error(f"the server is started once, so it cannot use the swept {min(names)}")
    server, texts = to_server(key, section), _as_texts(variables)
    return replace(
        server,
        args=tuple(fill(arg, texts) for arg in server.args),
        env={name: fill(value, texts) for name, value in server.env.items()},
    )


def _scenarios(
    sections: Sequence[ScenarioSection], values: Mapping[str, Any], sweep: Mapping[str, list[Any]]
) -> tuple[Scenario, ...]:
    scenarios: dict[str, Scenario] = {}
    for section in sections:
        name, used = (
            section.name or section.tool,
            {*_placeholders([section.arguments, section.fixture])},
        )
        given = [bool(section.arguments), section.fixture is not None, bool(section.fixture_file)]
        if sum(given) > 1:
            raise name.error(f"'{name}' can have only one of arguments, fixture and fixture_file")
        own = {variable: each for variable, each in sweep.items() if variable in used}
        if len(scenarios) + prod(map(len, own.values())) > MAX_SCENARIOS:
            raise name.error(f"there are over {MAX_SCENARIOS:,} scenarios")
        for combination in product(*own.values()):
            swept = dict(zip(own, combination, strict=True))
            label = ",".join(f"{variable}={value}" for variable, value in swept.items())
            whole, known = f"{name}[{label}]" if swept else str(name), {**values, **swept}
            if whole in scenarios:
                raise name.error(f"there is already a scenario named '{whole}'")
            arguments = {str(key): _filled(item, known) for key, item in section.arguments.items()}
            fixture = _fixture(section, known)
            scenarios[whole] = Scenario(whole, str(section.tool), arguments, fixture, swept)
    return tuple(scenarios.values())


def _fixture(section: ScenarioSection, values: Mapping[str, Any]) -> str | None:
    if place := section.fixture_file:
        try:
            return read_text(place.path(), MAX_FIXTURE_BYTES).removesuffix("\n")
        except UsageError as error:
            raise place.error(error) from None
    if section.fixture is None:
        return None
    return _as_text(_filled(section.fixture, values, strict=False))


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: _as_text(value) for name, value in values.items()}


def _sole_placeholder(value: Any) -> YamlScalar | None:
    """The name, if the value is a single placeholder. Unquoted, YAML reads one as a mapping."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        name: YamlScalar = next(iter(value))
        return name
    found = _PLACEHOLDER.fullmatch(value) if isinstance(value, YamlScalar) else None
    return YamlScalar.at(found[1], value.origin, value.line) if found else None


def _placeholders(value: Any) -> Iterator[str]:
    if name := _sole_placeholder(value):
        yield name
    elif isinstance(value, str):
        yield from _PLACEHOLDER.findall(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _placeholders(item)


def _filled(value: Any, values: Mapping[str, Any], *, strict: bool = True) -> Any:
    """Fills in placeholders. A value that is only a placeholder keeps its variable's type."""
    if (name := _sole_placeholder(value)) and name in values:
        return values[name]
    if name and strict and (isinstance(value, str) or get_close_matches(name, values)):
        raise name.error(f"there is no variable '{name}'; {suggest(name, values)}")
    if isinstance(value, dict):
        return {str(key): _filled(item, values, strict=strict) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values, strict=strict) for item in value]
    return map_text(typed(value), lambda text: fill(text, _as_texts(values)))
