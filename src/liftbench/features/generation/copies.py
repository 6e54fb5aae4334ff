"""Opens throwaway copies of the state, and gives the generator its tools on one."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from liftbench.core.arm import Server
from liftbench.core.journal import Journal
from liftbench.core.sandbox import WorkArea
from liftbench.core.text import fill, map_text
from liftbench.core.tool import Tool, ToolResult
from liftbench.core.world import OpenWorld, TrialContext, World
from liftbench.features.generation.asking import Generator
from liftbench.features.generation.data import Data, DataError, shown
from liftbench.runner.grading import context_for
from liftbench.state.postgres import Postgres
from liftbench.state.reference import Edit
from liftbench.state.threads import in_thread
from liftbench.state.world import State


@dataclass(frozen=True)
class ServerTool:
    tool: Tool
    only_reads: bool
    """Whether its server or the user says so."""
    is_on_a_copy: bool
    """Whether its server works on state that was made for this copy alone."""


@dataclass(frozen=True)
class Copy:
    """An open copy of the state, with its data and the servers' tools that work on it."""

    data: Data | None
    """None if the data cannot be read directly."""
    is_throwaway: bool
    """False if a part of the state, such as a database elsewhere, was not made for this copy."""
    tools: Sequence[ServerTool]
    world: OpenWorld
    context: TrialContext
    stop_using: Callable[[], Awaitable[None]]
    """Stops the servers and closes the data, so that all their writes are in the files."""

    def safe_tools(self, *, may_write: bool) -> list[Tool]:
        """The tools that only read and, with `may_write`, those that work on this copy alone.

        Of tools with one name, it takes the first arm's. No other tool of a server is ever called.
        """
        safe: dict[str, Tool] = {}
        for each in self.tools:
            if each.only_reads or (may_write and each.is_on_a_copy):
                safe.setdefault(each.tool.name, each.tool)
        return list(safe.values())


@asynccontextmanager
async def open_copy(
    generator: Generator, *, with_servers: bool, read_only: Collection[str] = ()
) -> AsyncIterator[Copy]:
    """Opens a copy of the state and, if asked, starts the servers on it.

    `read_only` names the tools that the user says only read.
    """
    services, ready = generator.prepared.services, generator.ready
    task, sources = generator.prepared.experiment.tasks[0], ready.servers if with_servers else ()
    sandboxed = any(source.launch.sandboxed for source, _ in sources)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        area = await enter(services.sandboxes.work_area(task, sandboxed=sandboxed))
        context = context_for(task, ready.arm, services, area.sandbox, Journal())
        world = await enter(task.world.open(context))
        area = replace(area, placeholders={**area.placeholders, **world.placeholders})
        is_throwaway = _is_throwaway(task.world, world.placeholders)
        in_use, tools = await enter(AsyncExitStack()), []
        for source, _ in sources:
            from liftbench.servers.tools import tools_of

            await source.set_up(area)
            if not source.launch.server.setup_only:
                connection = await in_use.enter_async_context(source.connect(area))
                is_copy = is_throwaway and _is_on_a_copy(connection.server, area, world)
                for tool, listed in zip(tools_of(connection), connection.tools, strict=True):
                    is_marked = bool(listed.annotations and listed.annotations.read_only_hint)
                    only_reads = is_marked or tool.name in read_only
                    tools.append(
                        ServerTool(_portable(tool, world.placeholders), only_reads, is_copy)
                    )
        await world.end_set_up(context)
        data = None
        if isinstance(task.world, State):
            data = await in_thread(_data, task.world, world.placeholders, context)
            in_use.callback(data.close)
        data = None if not data or data.is_empty else data
        yield Copy(data, is_throwaway, tools, world, context, in_use.aclose)


def _is_throwaway(world: World, values: Mapping[str, str]) -> bool:
    """Whether all of the state, with any PostgreSQL database, was made for this copy alone.

    `one_at_a_time: false` may mean only that the user's own tasks never write.
    """
    if not isinstance(world, State) or world.is_exclusive:
        return False
    return not world.start.postgres or values["trial"] in fill(world.start.postgres, values)


def _is_on_a_copy(server: Server, area: WorkArea, world: OpenWorld) -> bool:
    """Whether the server is this copy's own, and its settings hold the trial's name.

    The trial's name is in the path of its folder, and in whatever `setup` makes for it alone.
    """
    name = world.placeholders.get("trial")
    words = (fill(word, area.placeholders) for word in server.templates)
    return bool(name and not server.shared and any(name in word for word in words))


def _data(world: State, values: Mapping[str, str], context: TrialContext) -> Data:
    folder, address = Path(values["state"]), world.start.postgres
    if not address:
        return Data(folder)
    return Data(folder, Postgres(fill(address, values), context.host.environ, folder / "unused"))


def _portable(tool: Tool, values: Mapping[str, str]) -> Tool:
    """The tool with `{state}` standing for this copy's path in its arguments, results and text.

    A task has to name the path in that way too.
    """
    if not (state := values.get("state")):
        return tool

    async def call(arguments: dict[str, Any]) -> ToolResult:
        result = await tool.call(map_text(arguments, lambda text: text.replace("{state}", state)))
        return replace(result, text=result.text.replace(state, "{state}"))

    return replace(tool, call=call, description=tool.description.replace(state, "{state}"))


def query_tool(data: Data) -> Tool:
    return _tool("query", "Runs one SELECT on the data.", lambda sql: shown(data.query(sql)), "sql")


def editing_tools(data: Data) -> list[Tool]:
    if data.databases:
        about = f"Runs one INSERT, UPDATE or DELETE. `database` is one of {data.databases}."
        return [_tool("execute", about, lambda sql, db: data.execute([sql], db), "sql", "database")]
    editing = (
        "Replaces the one place where a file has `old`. An empty `old` appends, or makes the file."
    )
    moving = "Moves a file or folder. An empty `to` deletes a file."
    return [
        _tool("edit", editing, lambda *parts: data.edit(Edit(*parts)), "path", "old", "new"),
        _tool(
            "move",
            moving,
            lambda at, to: data.edit(Edit(at, move_to=to, delete=not to)),
            "path",
            "to",
        ),
    ]


def _tool(name: str, description: str, run: Callable[..., str | None], *texts: str) -> Tool:
    async def call(arguments: dict[str, Any]) -> ToolResult:
        try:
            given = (str(arguments.get(each) or "") for each in texts)
            text: str | None = await in_thread(run, *given)
            return ToolResult(text or "Done.")
        except DataError as error:
            return ToolResult(str(error), error=True)

    properties = {each: {"type": "string"} for each in texts}
    schema = {"type": "object", "properties": properties, "required": [texts[0]]}
    return Tool(name, description, schema, call)
