"""What a server did to a repository task: files of its own that it left, or a fix that it leaked."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from liftbench.core.arm import Server
from liftbench.core.journal import Event
from liftbench.core.patch import paths_of, split
from liftbench.core.sandbox import Command, Sandbox
from liftbench.sandboxes import files

# Tools that an agent runs make these for the project, without the agent naming them.
_OF_PROJECTS = re.compile(
    r"\.(git(hub|lab|ignore|attributes|keep).*|changeset|.*(rc|config|ignore)(\..+)?)"
)
_GENERIC_WORDS = {"mcp", "server", "tools", "python", "python3", "node", "main", "index", "latest"}
_MIN_LINE_CHARACTERS = 12
_SHARE_OF_LINES = 0.6


async def top_level_names(sandbox: Sandbox) -> frozenset[str]:
    listing = await sandbox.run(Command(["ls", "-A"], timeout=60))
    files.require(listing, "listing the workspace")
    return frozenset(listing.stdout.decode(errors="replace").splitlines())


def paths_of_servers(
    patch: str,
    names_at_start: Collection[str],
    servers: Sequence[Server],
    events: Sequence[Event],
    reference: str,
) -> set[str]:
    """Find the patch's paths that are a server's notes, index or cache.

    They are new, the agent never wrote their path, and they lie in a new hidden folder, in one that
    bears the server's name, or where its settings point. In doubt a file stays in the patch.
    """
    asked = json.dumps([_written_by_the_agent(event) for event in events], ensure_ascii=False)
    pointed_at = {path for server in servers for path in _workspace_paths(server)}
    words = {word for server in servers for word in _names_of(server)}
    own = set()
    for path in set(paths_of(patch)) - set(paths_of(reference)):
        top = PurePosixPath(path).parts[0]
        if top in names_at_start or path in asked:
            continue
        is_hidden = top.startswith(".") and not _OF_PROJECTS.fullmatch(top)
        is_named = words & set(re.split(r"[\W_]+", top.lower()))
        if is_hidden or is_named or any(path.startswith(each) for each in pointed_at):
            own.add(path)
    return own


def _written_by_the_agent(event: Event) -> object:
    return event["arguments"] if event["type"] == "tool" else None


def _workspace_paths(server: Server) -> Iterator[str]:
    for word in (*server.args, *server.env.values()):
        yield from re.findall(r"\{workdir\}/([^\s\"']+)", word)


def _names_of(server: Server) -> set[str]:
    program = next((arg for arg in server.args if not arg.startswith("-")), "")
    is_package = PurePosixPath(server.command or "").name in ("npx", "uvx")
    names = f"{server.name} {program.rpartition('/')[2] if is_package else ''}".lower()
    return {word for word in re.split(r"[\W_]+", names) if len(word) > 3} - _GENERIC_WORDS


def _bare(text: str) -> str:
    """Letters and digits alone, so that no quoting or layout hides a line."""
    return re.sub(r"\\+(?:[nrt]|u[0-9a-f]{4})?|&#?\w{2,6};|[\W_]", "", text)


def has_leaked(fix: str, events: Iterable[Event], networked: Collection[str]) -> bool:
    """Lines that the agent had already seen or written do not count: a server may read its files."""
    old = _bare("".join(line for line in fix.splitlines() if not line.startswith("+")))
    added = {_bare(line) for section in split(fix) for line in section.added}
    lines = {line for line in added if len(line) >= _MIN_LINE_CHARACTERS and line not in old}
    unknown, leaked = set(lines), set()
    for event in events:
        is_from_outside = event["type"] == "tool" and event["server"] in networked
        known = _bare(json.dumps(event["arguments"] if is_from_outside else event, default=str))
        unknown = {line for line in unknown if line not in known}
        if is_from_outside:
            result = _bare(event["result"])
            leaked |= {line for line in unknown if line in result}
    return bool(leaked) and len(leaked) >= _SHARE_OF_LINES * len(leaked | unknown)
