"""Each arm as its model sees it, and what differs between two arms."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import unified_diff
from itertools import islice
from os.path import relpath
from typing import Any, Literal

from liftbench.core.arm import Server
from liftbench.core.fingerprint import digest
from liftbench.core.guidance import Skill
from liftbench.core.plan import Difference
from liftbench.core.text import CHARACTERS_PER_TOKEN, Redactor, map_text, shorten
from liftbench.runner.services import ReadyAgent, ReadyArm
from liftbench.servers.secrets import without_secrets
from liftbench.servers.wording import Wording

_MAX_DIFF_CHARACTERS = 6_000
_MAX_DIFFED_CHARACTERS = 200_000  # Comparing longer texts line by line can take minutes.
_SHOWN_OTHERWISE = (
    *("skills", "instructions", "plugins", "system_prompt", "instruction_files"),
    *("tool_descriptions", "server_instructions"),
)
Key = tuple[str, str]
"""The kind of a part, and its name."""


@dataclass(frozen=True)
class Part:
    """One piece of an arm's setup that is compared between arms, such as a setting."""

    text: str
    sent: str = ""
    """What each request holds of it."""
    sent_if_loaded: str = ""
    is_private: bool = False
    """Whether its text is kept out of reports, which then say only that it differs."""
    within: Key | None = None
    """It is named only if both arms have this other part."""


View = Mapping[Key, Part]


def view_of(ready: ReadyArm, redact: Redactor) -> View:
    arm = ready.arm
    parts = {("commit", ""): Part(arm.commit)} if arm.commit else {}
    parts |= {("setting", "agent"): Part(arm.agent)} | dict(_servers(ready, redact))
    if arm.prompt:
        parts["prompt", ""] = Part(arm.prompt, arm.prompt.replace("{problem_statement}", ""))
    if arm.has_direct_access:
        parts["setting", "state_access"] = Part("direct")
    for step, agent in zip(arm.steps or [None], ready.agents, strict=True):
        own = dict([*_texts(ready, agent), *_settings(agent, redact)])
        if step:
            own["prompt", ""] = Part(step.prompt or "{prompt}", step.prompt or "")
            own["setting", "timeout_seconds"] = Part(json.dumps(step.timeout_seconds))
            within, suffix = ("step", step.arm.name), f" in step {step.arm.name}"
            parts[within] = Part("")
            own = {
                (kind, (name + suffix).strip()): replace(part, within=within)
                for (kind, name), part in own.items()
            }
        parts |= own
    return parts


def _servers(ready: ReadyArm, redact: Redactor) -> Iterator[tuple[Key, Part]]:
    for source, offer in ready.servers:
        server = source.launch.server
        yield (within := ("server", server.name)), Part("")
        yield ("server code", server.name), Part(offer.code, is_private=True, within=within)
        for key, part in _server_settings(server.as_written or server, redact):
            yield ("setting", f"{key} of server {server.name}"), replace(part, within=within)


def _server_settings(server: Server, redact: Redactor) -> Iterator[tuple[str, Part]]:
    words = [server.command or "", *server.args]
    yield "command", Part(" ".join(without_secrets(list(map(redact.setting, words)))))
    yield "render", Part(str(server.render or "as sent"))
    private = {
        "url": server.url,
        "headers": dict(server.headers),
        "env": dict(server.env),
        "cwd": server.cwd and relpath(server.cwd, server.folder),
        "setup_command": server.setup_command,
        "render's tools or program": server.render and [server.render.tools, server.render.code],
    }
    yield from ((key, Part(digest(value), is_private=True)) for key, value in private.items())
    for key in ("version", "image", "install", "shared", "where", "network", "tool_timeout"):
        yield key, Part(_as_text(getattr(server, key), redact))


def _texts(ready: ReadyArm, agent: ReadyAgent) -> Iterator[tuple[Key, Part]]:
    if not agent.agent.uses_model:
        return
    wording = Wording.from_options(agent.arm.options)
    names = Counter(tool for _, offer in ready.servers for tool in offer.tools)
    for source, offer in ready.servers:
        server = source.launch.server.name
        if said := wording.instructions(server, offer.instructions):
            yield ("server instructions", server), Part(said, said)
        for definition in offer.definitions:
            name = definition["name"]
            yield (
                ("tool", f"{server}/{name}" if names[name] > 1 else name),
                _tool(definition, wording),
            )
    if system_prompt := agent.arm.options.get("system_prompt"):
        yield ("system prompt", ""), Part(system_prompt, system_prompt)
    for name, text in agent.guidance.instructions.items():
        yield ("instruction file", name), Part(text, text)
    for skill in agent.guidance.skills:
        yield from _skill(skill)


def _tool(definition: Mapping[str, Any], wording: Wording) -> Part:
    description, schema = definition.get("description") or "", definition.get("inputSchema")
    if definition["name"] in wording.tool_descriptions:
        from mcp import types

        plain = types.Tool(
            name=definition["name"], description=description, input_schema=schema or {}
        )
        reworded = wording.tool(plain)
        description, schema = reworded.description or "", reworded.input_schema
    text = f"{description}\n{json.dumps(schema, indent=1, sort_keys=True, ensure_ascii=False)}"
    sent = json.dumps([definition["name"], description, schema], separators=(",", ":"))
    return Part(text, sent)


def _skill(skill: Skill) -> Iterator[tuple[Key, Part]]:
    listed = f"- {skill.name}: {skill.description}" * skill.is_for_model
    yield (within := ("skill", skill.name)), Part(skill.text, listed, skill.body)
    for name, content in skill.files.items():
        is_text = len(content) <= _MAX_DIFFED_CHARACTERS and b"\0" not in content
        text = content.decode(errors="replace") if is_text else digest(content)
        yield ("skill file", f"{skill.name}/{name}"), Part(text, "", "", not is_text, within)


def _settings(agent: ReadyAgent, redact: Redactor) -> Iterator[tuple[Key, Part]]:
    arm = agent.arm
    shown = {
        "agent": arm.agent,
        "model": arm.model and str(arm.model),
        "effort": arm.effort,
        "other_models": list(map(str, arm.other_models)),
        "allowed_hosts": arm.allowed_hosts,
        "plugins": [each.rpartition("/")[2] for each in map(str, arm.options.get("plugins", ()))],
        **{key: value for key, value in arm.options.items() if key not in _SHOWN_OTHERWISE},
    }
    for key, value in shown.items():
        if value not in (None, [], ()):
            sent = json.dumps(value) if key in ("examples", "distractors") else ""
            yield ("setting", key), Part(_as_text(value, redact), sent)
    yield ("setting", "instruction_files"), Part(json.dumps(reads_workspace(agent)))
    folders = (each.name for kit in agent.installs.values() for each in kit.shared_folders)
    private = {
        "base_url": arm.model and arm.model.base_url,
        "the agent's own files": agent.code,
        "the plugins' files": sorted({name for name in folders if name.startswith("plugins-")}),
        **{f"variable {name}": value for name, value in arm.env.items()},
    }
    for key, value in private.items():
        if value:
            yield ("setting", key), Part(digest(value), is_private=True)


def _as_text(value: Any, redact: Redactor) -> str:
    value = map_text(value, redact.setting)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def reads_workspace(agent: ReadyAgent) -> bool:
    return bool(agent.arm.options.get("instruction_files"))


def rest_of(view: View) -> str:
    """A digest of an arm's setup without `instruction_files` and `pre`, for `ArmPlan.rest`."""
    left_out = {("setting", "instruction_files"), ("setting", "pre")}
    return digest(sorted([*key, part.text] for key, part in view.items() if key not in left_out))


def treatments_of(ready: ReadyArm) -> dict[str, dict[str, str]]:
    """A digest of each skill, instruction file, wording and server that must reach the model.

    They are by kind and name, for `ArmPlan.treatments`.
    """
    found: dict[str, dict[str, str]] = {"skill": {}, "instructions": {}, "wording": {}}
    for agent in ready.agents:
        # A plugin may do its work by a hook or a server, without any of its skills.
        found["skill"] |= {s.name: s.version for s in agent.guidance.skills if not s.plugin}
        texts = Wording.from_options(agent.arm.options).texts()
        for kind, named in (("instructions", agent.guidance.instructions), ("wording", texts)):
            found[kind] |= {name: digest(text) for name, text in named.items()}
    # A custom command may show its model the tools under names of its own.
    if all(agent.agent.sealed and not agent.arm.custom for agent in ready.agents):
        found["server"] = {s.launch.server.name: o.version for s, o in ready.servers if o.tools}
    return {kind: named for kind, named in found.items() if named}


def differences(control: View, arm: View, redact: Redactor) -> Iterator[Difference]:
    for key in {**arm, **control}:
        before, after = control.get(key), arm.get(key)
        part = after or before
        assert part
        if before and after and before.text == after.text:
            continue
        if part.within and not (part.within in control and part.within in arm):
            continue
        change: Literal["added", "removed", "changed"] = (
            "changed" if before and after else "added" if after else "removed"
        )
        old, new = before or Part(""), after or Part("")
        is_shown = not (old.is_private or new.is_private)
        is_value = is_shown and key[0] in ("setting", "commit")
        has_diff = is_shown and not is_value and change == "changed"
        yield Difference(
            kind=key[0],
            name=redact(key[1]),
            change=change,
            tokens=_tokens(new.sent) - _tokens(old.sent),
            tokens_if_loaded=_tokens(new.sent_if_loaded) - _tokens(old.sent_if_loaded),
            before=redact(old.text) if is_value and before else None,
            after=redact(new.text) if is_value and after else None,
            diff=_diff(redact(old.text), redact(new.text)) if has_diff else "",
        )


def _tokens(text: str) -> int:
    return round(len(text) / CHARACTERS_PER_TOKEN)


def _diff(before: str, after: str) -> str:
    old, new = (text[:_MAX_DIFFED_CHARACTERS].splitlines() for text in (before, after))
    lines = islice(unified_diff(old, new, n=1, lineterm=""), 3, None)  # Past its headings.
    marked = ("@@" if line.startswith("@@") else line for line in lines)
    return shorten("\n".join(marked), _MAX_DIFF_CHARACTERS)
