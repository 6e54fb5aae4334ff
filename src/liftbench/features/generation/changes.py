"""Checks a proposed change: its reference runs twice, and a second solution leaves the same state.

No server takes part in a model's draft, so a change that one gets wrong is kept.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256

from liftbench.core.task import Task
from liftbench.features.generation.asking import Generator
from liftbench.features.generation.copies import Copy, editing_tools, open_copy, query_tool
from liftbench.features.generation.data import Data, DataError
from liftbench.features.generation.drafts import UnfitDraftError
from liftbench.state import comparing
from liftbench.state.grader import StateGrader
from liftbench.state.reference import make_calls
from liftbench.state.threads import in_thread
from liftbench.state.world import State

_SOLVE = """\
Do what this user asks, by changing the data with your tools. Change nothing else, and keep to the \
way in which the data is written.

{question}

{about}"""


@dataclass(frozen=True)
class ChangeCheck:
    """Checks a drafted task that changes state, by solving it in several ways and comparing.

    Each `by_` method works on a fresh copy of the state, and returns the evidence of what it left.
    """

    generator: Generator
    task: Task
    """The draft as a run will read it, so that the comparisons here are those of the run."""

    async def by_sql(self, statements: list[str], database: str | None) -> bytes:
        """Runs the statements on a fresh copy, and returns the evidence of what they left."""
        return await self._directly(lambda data: data.execute(statements, database))

    async def by_edits(self) -> bytes:
        world = self.task.world
        assert isinstance(world, State)
        return await self._directly(lambda data: list(map(data.edit, world.reference.edits)))

    async def _directly(self, change: Callable[[Data], object]) -> bytes:
        async def act(copy: Copy) -> None:
            assert copy.data
            try:
                await in_thread(change, copy.data)
            except DataError as error:
                raise UnfitDraftError("does not run", error) from None

        return await self._left_by(act)

    async def by_calls(self) -> bytes:
        """Makes the task's reference calls on a fresh copy. Only recorded sessions have them."""
        world = self.task.world
        assert isinstance(world, State)

        async def call(copy: Copy) -> None:
            tools, journal = copy.safe_tools(may_write=True), copy.context.journal
            if fault := await make_calls(world.reference.calls, tools, {}, journal):
                raise UnfitDraftError("does not run", fault)

        return await self._left_by(call, with_servers=True)

    async def by_second_solution(self, about: str) -> bytes:
        """Has the model solve the task on a fresh copy. It is shown only the task and the data."""

        async def solve(copy: Copy) -> None:
            assert copy.data
            prompt = _SOLVE.format(question=self.task.prompt, about=about)
            await self.generator.ask(prompt, [query_tool(copy.data), *editing_tools(copy.data)])

        return await self._left_by(solve)

    async def _left_by(
        self, act: Callable[[Copy], Awaitable[None]], *, with_servers: bool = False
    ) -> bytes:
        async with open_copy(self.generator, with_servers=with_servers) as copy:
            await act(copy)
            await copy.stop_using()
            if (evidence := await copy.world.capture(copy.context)) is None:
                raise UnfitDraftError("does not run", "it changes more than can be compared")
            return evidence

    async def digest_of_changes(self, evidence: bytes) -> str | None:
        """A digest of the changes that the evidence shows, or None if nothing was changed."""
        async with self._grader.opened(evidence, self.generator.prepared.services.host) as state:
            changes = await in_thread(lambda: sorted(map(ascii, self._grader.changes(state))))
        return sha256("".join(changes).encode()).hexdigest() if changes else None

    async def differences(self, found: bytes, expected: bytes) -> str:
        grader, host = self._grader, self.generator.prepared.services.host
        async with grader.opened(found, host) as one, grader.opened(expected, host) as other:
            return await in_thread(comparing.describe, grader.differences(one, other))

    @property
    def _grader(self) -> StateGrader:
        assert isinstance(self.task.grader, StateGrader)
        return self.task.grader
