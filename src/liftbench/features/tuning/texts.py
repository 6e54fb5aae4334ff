"""The texts of an arm that can be rewritten, and the arm that has new ones in their place."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from liftbench.agents.registry import agent_of
from liftbench.analysis.treatments import reached
from liftbench.config.layers import merge
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError, suggest
from liftbench.core.guidance import SKILL_FILE, Guidance, Skill
from liftbench.core.plan import ServerPlan
from liftbench.core.trial import Trial
from liftbench.core.writing import write_output
from liftbench.servers.wording import instructions_label

Candidate = dict[str, str]
"""A wording for each text, by the text's name."""
MAX_CHARACTERS = 200_000
_SHORT_TEXTS = ("tool", "argument", "skill description")
_LONGEST_SHORT_TEXT = 1024  # The limit of the Agent Skills spec, and of Azure OpenAI for a tool.
_ROOM_FOR_A_LONG_TEXT = 4000
_GROUP_OF_KIND = {
    "tool": "tools",
    "argument": "tools",
    "server instructions": "server_instructions",
    "skill description": "skills",
    "skill": "skills",
    "file": "instructions",
    "system prompt": "system_prompt",
}
_DESCRIPTION = re.compile(r"""^["']?description["']?\s*:.*(?:\n[ \t].*|\n(?=\n))*""", re.MULTILINE)


@dataclass(frozen=True)
class Text:
    """One text of an arm that can be rewritten, such as a tool's description."""

    kind: str
    owner: str
    """The tool, server, skill or file that it belongs to."""
    original: str
    argument: str = ""
    schema: str = ""
    """The JSON Schema of a tool's arguments, which the rewriter reads but cannot change."""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.owner}{'.' * bool(self.argument)}{self.argument}".strip()

    @property
    def longest(self) -> int:
        if self.kind in _SHORT_TEXTS:
            return max(len(self.original), _LONGEST_SHORT_TEXT)
        return max(2 * len(self.original), _ROOM_FOR_A_LONG_TEXT)


@dataclass(frozen=True)
class Changes:
    """The options and files that give an arm a candidate's texts."""

    options: dict[str, Any] = field(default_factory=dict)
    files: dict[Path, bytes] = field(default_factory=dict)
    programs: set[Path] = field(default_factory=set)

    def write_files(self) -> None:
        for path, content in self.files.items():
            write_output(path, content)
            if path in self.programs:
                path.chmod(0o755)


@dataclass(frozen=True)
class Texts:
    """The texts of one arm that are being tuned."""

    arm: Arm
    guidance: Guidance
    by_name: Mapping[str, Text]

    @property
    def original(self) -> Candidate:
        return {name: text.original for name, text in self.by_name.items()}

    def changed(self, candidate: Candidate) -> list[tuple[Text, str]]:
        pairs = ((text, candidate[name]) for name, text in self.by_name.items())
        return [(text, new) for text, new in pairs if new != text.original]

    def withheld_in(self, trials: Sequence[Trial]) -> list[str]:
        """The names of the texts that the agent did not show its model in these trials.

        Some agents list skills by name alone, and some drop a server's instructions.
        """
        has_names_only = any("skill_names_only" in trial.flags for trial in trials)
        sent = [reached(trial, "wording") for trial in trials if trial.turns]

        def is_withheld(text: Text) -> bool:
            if text.kind == "server instructions":
                return {each.get(instructions_label(text.owner)) for each in sent} == {False}
            return text.kind == "skill description" and has_names_only

        return [name for name, text in self.by_name.items() if is_withheld(text)]

    def without(self, names: Collection[str]) -> "Texts":
        return replace(self, by_name={n: t for n, t in self.by_name.items() if n not in names})

    def changes(self, candidate: Candidate, folder: Path) -> Changes:
        """The options and files that put the candidate's texts into the arm.

        Skills and instruction files are copied into `folder`, so the user's own stay untouched.
        """
        changes, changed = Changes(), self.changed(candidate)
        for text, new in changed:
            changes.options.update(merge(changes.options, _as_options(text, new)))
        new_texts = {(text.kind, text.owner): new for text, new in changed}
        if any(kind.startswith("skill") for kind, _ in new_texts):
            own = (skill for skill in self.guidance.skills if not skill.plugin)
            changes.options["skills"] = [_skill_folder(s, new_texts, folder, changes) for s in own]
        if any(kind == "file" for kind, _ in new_texts):
            paths = [Path(each) for each in self.arm.options["instructions"]]
            for place, path in enumerate(paths):
                if new := new_texts.get(("file", path.name), ""):
                    paths[place] = folder / "instructions" / path.name
                    changes.files[paths[place]] = f"{new}\n".encode()
            changes.options["instructions"] = paths
        return changes


def with_options(arm: Arm, name: str, options: Mapping[str, Any]) -> Arm:
    """The arm under a new name, with these options laid over its own."""
    merged = merge(dict(arm.options), json.loads(json.dumps(options, default=str)))
    if tools := merged.get("tool_descriptions"):
        blank: dict[str, Any] = {"description": None, "parameters": {}}
        merged["tool_descriptions"] = {tool: blank | own for tool, own in tools.items()}
    return replace(arm, name=name, options=merged)


def _as_options(text: Text, new: str) -> dict[str, Any]:
    by_kind: dict[str, dict[str, Any]] = {
        "tool": {"tool_descriptions": {text.owner: {"description": new}}},
        "argument": {"tool_descriptions": {text.owner: {"parameters": {text.argument: new}}}},
        "server instructions": {"server_instructions": {text.owner: new}},
        "system prompt": {"system_prompt": new},
    }
    return by_kind.get(text.kind, {})


def _skill_folder(
    skill: Skill, new_texts: Mapping[tuple[str, str], str], folder: Path, changes: Changes
) -> Path:
    description, body = (
        new_texts.get((kind, skill.name)) for kind in ("skill description", "skill")
    )
    if not (description or body):
        return skill.folder
    head = skill.text.rstrip().removesuffix(skill.body).rstrip()
    if description:
        line = f"description: {json.dumps(description, ensure_ascii=False)}"
        head = _DESCRIPTION.sub(lambda _: line, head, count=1)
    copy = folder / "skills" / skill.folder.name
    changes.files[copy / SKILL_FILE] = f"{head}\n\n{body or skill.body}\n".encode()
    changes.files.update({copy / name: content for name, content in skill.files.items()})
    changes.programs.update(copy / name for name in skill.programs)
    return copy


def find_texts(
    arm: Arm, servers: Sequence[ServerPlan], guidance: Guidance, patterns: Sequence[str]
) -> Texts:
    """Finds the arm's texts to tune: those that match `patterns`, if there are any.

    Otherwise they are those of the servers, skills and files, or else the system prompt.
    """
    options = agent_of(arm).options
    known = [
        *_of_tools(arm, servers),
        *_of_servers(arm, servers),
        *_of_guidance(guidance),
        *[Text("system prompt", "", arm.options.get("system_prompt", ""))]
        * bool(options and "system_prompt" in options.model_fields),
    ]
    if patterns:
        chosen = [text for pattern in patterns for text in _matching(known, pattern)]
    else:
        # Some agents cannot show a server's instructions, so they are not added unasked.
        chosen = [text for text in known if text.kind != "server instructions" or text.original]
        # Whoever tunes a server or skill cannot ship the system prompt of its users.
        chosen = [text for text in chosen if text.kind != "system prompt"] or chosen
    if not chosen:
        raise UsageError(f"arm '{arm.name}' has no server, skill or system prompt to rewrite")
    by_name = {text.name: text for text in chosen}
    if (
        size := sum(len(text.original + text.schema) for text in by_name.values())
    ) > MAX_CHARACTERS:
        raise UsageError(
            f"the texts have {size:,} characters, over the limit of {MAX_CHARACTERS:,}; "
            "choose some with --text"
        )
    return Texts(arm, guidance, by_name)


def _matching(texts: Sequence[Text], pattern: str) -> list[Text]:
    found = [
        text
        for text in texts
        if pattern == _GROUP_OF_KIND[text.kind] or (text.owner and fnmatchcase(text.owner, pattern))
    ]
    if not found:
        names = {name: None for t in texts for name in (_GROUP_OF_KIND[t.kind], t.owner) if name}
        raise UsageError(f"--text: the arm has no '{pattern}'; {suggest(pattern, names)}")
    return found


def _of_tools(arm: Arm, servers: Sequence[ServerPlan]) -> Iterator[Text]:
    """Yields the description of each tool, and of each of its arguments.

    A wording is given by tool name, so a name that two servers share is left alone.
    """
    tools = [tool for server in servers for tool in server.definitions]
    owners = Counter(tool["name"] for tool in tools)
    for tool in (each for each in tools if owners[each["name"]] == 1):
        name, schema = tool["name"], dict(tool.get("inputSchema") or {})
        own = arm.options.get("tool_descriptions", {}).get(name, {})
        arguments = {
            key: dict(value)
            for key, value in (schema.get("properties") or {}).items()
            if isinstance(value, dict)
        }
        described = {key: value.pop("description", "") for key, value in arguments.items()}
        description = (
            tool.get("description") if own.get("description") is None else own["description"]
        )
        bare = json.dumps({**schema, "properties": arguments}, ensure_ascii=False)
        yield Text("tool", name, description or "", schema=bare)
        for key, text in (described | own.get("parameters", {})).items():
            yield Text("argument", name, str(text), key)


def _of_servers(arm: Arm, servers: Sequence[ServerPlan]) -> Iterator[Text]:
    own = arm.options.get("server_instructions", {})
    for server in servers:
        yield Text("server instructions", server.name, own.get(server.name, server.instructions))


def _of_guidance(guidance: Guidance) -> Iterator[Text]:
    for skill in guidance.skills:
        if not (skill.plugin or skill.fault):
            yield Text("skill description", skill.name, skill.description)
            yield Text("skill", skill.name, skill.body)
    yield from (Text("file", name, text) for name, text in guidance.instructions.items())
