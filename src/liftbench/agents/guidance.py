"""Hands skills and instruction files to an agent that has no way of its own to load them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from posixpath import normpath
from typing import Any

from liftbench.core.errors import UsageError, suggest
from liftbench.core.guidance import LOAD_SKILL, SKILL_FILE, Skill
from liftbench.core.reading import MAX_TEXT_BYTES
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.tool import Tool, ToolResult
from liftbench.sandboxes import files

_SECONDS = 120
_MAX_FILES_LISTED = 100
_CATALOGUE = (
    "You have these skills, each with instructions for one kind of task. If the task fits a "
    f"skill's description, call {LOAD_SKILL} with its name before anything else, and follow them."
)
# Any letter case is taken, so that a file which agents pass over for its name is noticed too.
_FIND_INSTRUCTIONS = f"""for file in * .[!.]* .claude/*.md .claude/rules/*.md .github/*.md; do
    case $file in
    [Aa][Gg][Ee][Nn][Tt]*.[Mm][Dd] | [Cc][Ll][Aa][Uu][Dd][Ee]*.[Mm][Dd] | .goosehints \\
    | CONTEXT.md | .claude/rules/* \\
    | [Gg][Ee][Mm][Ii][Nn][Ii].[Mm][Dd] | [Qq][Ww][Ee][Nn].[Mm][Dd] \\
    | .claude/[Cc][Ll][Aa][Uu][Dd][Ee].md | .github/copilot[-_]instructions.md)
        [ -f "$file" ] && printf '%s\\0' "$file" \\
            && head -c {MAX_TEXT_BYTES} "./$file" | tr -d '\\000' && printf '\\0';;
    esac
done; true"""


async def instruction_files_in(sandbox: Sandbox) -> dict[str, str]:
    """The text of each file atop the workspace that looks meant for an agent, by its path."""
    outcome = await sandbox.run(Command(["sh", "-c", _FIND_INSTRUCTIONS], timeout=_SECONDS))
    parts = [part.decode("utf-8-sig", errors="replace") for part in outcome.stdout.split(b"\0")]
    found = zip(parts[::2], parts[1::2], strict=False)
    return {name: text.replace("\r\n", "\n").strip() for name, text in found if text.strip()}


def skills_folder(sandbox: Sandbox) -> str:
    return f"{sandbox.home}/.agents/skills"


async def place_skills(sandbox: Sandbox, skills: Sequence[Skill]) -> None:
    """Copy the skills into the sandbox, outside the workspace, replacing an earlier step's."""
    contents = {
        f"{skill.folder.name}/{name}": content
        for skill in skills
        for name, content in {**skill.files, SKILL_FILE: skill.text.encode()}.items()
    }
    programs = {f"{skill.folder.name}/{name}" for skill in skills for name in skill.programs}
    script = 'rm -rf "$1" && mkdir -p "$1" && cd "$1" && tar -xof -'
    argv = ["sh", "-c", script, "sh", skills_folder(sandbox)]
    outcome = await sandbox.run(Command(argv, files.archive(contents, programs), _SECONDS))
    files.require(outcome, "copying the skills")


def check_skills(skills: Sequence[Skill]) -> None:
    if fault := next((skill.fault for skill in skills if skill.fault), None):
        raise UsageError(fault)
    if skills and not any(skill.is_for_model for skill in skills):
        path = skills[0].folder / SKILL_FILE
        raise UsageError(f"{path} has disable-model-invocation, so the model would never see it")


def catalogue(skills: Sequence[Skill]) -> Iterator[str]:
    """The part of the system prompt that names the skills, if there are any."""
    if lines := [f"- {each.name}: {each.description}" for each in skills if each.is_for_model]:
        yield "\n".join([_CATALOGUE, *lines])


def skill_tools(skills: Sequence[Skill], shell: Sandbox | None) -> Iterator[Tool]:
    """The tools by which the model loads a skill and reads its files.

    `shell` is the sandbox that holds the skills, if the agent can run commands there.
    """
    by_name = {skill.name: skill for skill in skills if skill.is_for_model}
    name = {"name": {"type": "string", "enum": list(by_name)}}
    if by_name:
        load = partial(_load, by_name, skills_folder(shell) if shell else None)
        yield Tool(LOAD_SKILL, "Get a skill's instructions.", _schema(name), load)
    if any(skill.files for skill in by_name.values()):
        schema = _schema({**name, "path": {"type": "string"}})
        about = "Show a text file of a skill, by its path in the skill's folder."
        yield Tool("read_skill_file", about, schema, partial(_read, by_name))


def _schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _no_such(noun: str, name: str, known: Mapping[str, object]) -> ToolResult:
    return ToolResult(f"There is no {noun} {name!r}; {suggest(name, known)}", error=True)


async def _load(
    skills: Mapping[str, Skill], folder: str | None, arguments: dict[str, Any]
) -> ToolResult:
    if not (skill := skills.get(name := str(arguments.get("name")))):
        return _no_such("skill", name, skills)
    parts = [skill.body or "It has no further instructions."]
    if names := list(skill.files):
        more = ["..."] * (len(names) > _MAX_FILES_LISTED)
        parts.append("\n".join(["The skill's other files:", *names[:_MAX_FILES_LISTED], *more]))
        parts += [f"In the shell, they are in {folder}/{skill.folder.name}."] * bool(folder)
    return ToolResult("\n\n".join(parts))


async def _read(skills: Mapping[str, Skill], arguments: dict[str, Any]) -> ToolResult:
    if not (skill := skills.get(name := str(arguments.get("name")))):
        return _no_such("skill", name, skills)
    readable = {**skill.files, SKILL_FILE: skill.text.encode()}
    if (content := readable.get(path := normpath(str(arguments.get("path"))))) is None:
        return _no_such("file", path, readable)
    if b"\0" in content:
        return ToolResult(f"{path} is not a text file.", error=True)
    return ToolResult(content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))
