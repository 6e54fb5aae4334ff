"""`task generate` with a model: asks for drafts and checks them until enough are kept.

Where the data can be read directly, no server's result reaches a question or its answer. No arm of
the experiment is ever run here, so none decides which tasks are kept.
"""

import asyncio
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError, UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.core.tool import Tool
from liftbench.features.generation import questions, screening
from liftbench.features.generation.asking import (
    Generator,
    array_in,
    open_generator,
    run_to_end,
    without_array,
)
from liftbench.features.generation.changes import ChangeCheck
from liftbench.features.generation.copies import Copy, open_copy, query_tool
from liftbench.features.generation.data import Data
from liftbench.features.generation.drafts import Draft, UnfitDraftError
from liftbench.features.generation.progress import Progress
from liftbench.features.generation.proposals import Kind, Proposal, read_proposal, request
from liftbench.features.generation.target import Target
from liftbench.servers.named_paths import data_paths
from liftbench.state.copies import Copies
from liftbench.state.fixture import Fixture, entry_of
from liftbench.state.sqlite import is_csv
from liftbench.state.threads import in_thread

_DRAFTS_AT_ONCE = 5
_MAX_BARREN_REQUESTS = 3
"""After this many requests in a row that gave no task, a kind of task is given up."""


@dataclass(frozen=True)
class Order:
    """What to generate: for which target, how many tasks, and from which data."""

    target: Target
    count: int
    data: Fixture | None = None
    """What the servers serve, if the tasks have no state but that can be read directly."""
    read_only: Collection[str] = ()
    """The tools that the user says only read, although their server does not."""


@dataclass(frozen=True)
class Outcome:
    """How a generation with a model ended."""

    is_from_servers: bool
    """Whether the answers had to come through the servers."""
    stopped: TrialError | None


def named_database(experiment: Experiment) -> Path | None:
    """The SQLite file that the servers are pointed at, if there is just one."""
    found = set()
    for server in experiment.arms[0].servers:
        program, folder = Path(server.command or ""), server.cwd or server.folder
        for each in data_paths(program, server.args, server.env, folder, is_package=True):
            if each.path.is_file() and entry_of(each.path, each.path.stat()).is_database:
                found.add(each.path.resolve())
    return found.pop() if len(found) == 1 else None


async def generate(experiment: Experiment, order: Order, progress: Progress) -> Outcome:
    async with open_generator(experiment, progress) as generator, AsyncExitStack() as stack:
        work = await _prepare(generator, order, progress, stack)
        return Outcome(not work.data, await run_to_end(generator, work.run()))


async def _prepare(
    generator: Generator, order: Order, progress: Progress, stack: AsyncExitStack
) -> "Generation":
    opening = partial(open_copy, generator, read_only=order.read_only)
    is_exclusive = generator.prepared.experiment.tasks[0].world.is_exclusive
    first = await stack.enter_async_context(opening(with_servers=True))
    offered = [each.tool.name for each in first.tools]
    for name in (name for name in order.read_only if name not in offered):
        raise UsageError(f"--read-only: no server has a tool '{name}'; {suggest(name, offered)}")
    data = first.data
    if order.data:
        folder = await Copies.of(generator.prepared.services.host).original(order.data)
        data = await in_thread(Data, folder)
        stack.callback(data.close)
    if data and order.read_only:
        raise UsageError("leave out --read-only: the data is read directly, and no tool is called")
    if not (data or first.safe_tools(may_write=False)):
        raise UsageError(
            "there is no safe way to look at the data, as no tool is marked readOnlyHint. Name the "
            "data with --state or --data, or each tool that only reads with --read-only"
        )
    # A set-up may make other data each time, which only a second copy shows.
    second = first
    if not (is_exclusive or order.data):
        second = await stack.enter_async_context(opening(with_servers=not data))
    kinds: list[Kind] = ["question by sql" if data else "question by calls"]
    if first.data and first.is_throwaway:
        can_write = any(each.is_on_a_copy and not each.only_reads for each in first.tools)
        if can_write or not first.tools:
            kinds.append("change by sql" if first.data.databases else "change by edits")
    about = await in_thread(data.describe) if data else ""
    return Generation(generator, order, progress, (first, second), data, about, kinds)


@dataclass
class Generation:
    """Asks the model for drafts and checks them, until enough are kept."""

    _generator: Generator
    _order: Order
    _progress: Progress
    _copies: tuple[Copy, Copy]
    """Nothing is written to either."""
    data: Data | None
    _about: str
    """The data's tables and files, in words."""
    _kinds: list[Kind]

    async def run(self) -> None:
        saved, barren = self._progress.saved, dict.fromkeys(self._kinds, 0)
        await self._check_unchecked()
        while (wanted := self._order.count - len(saved.kept)) > 0:
            if not (kinds := [kind for kind in barren if barren[kind] < _MAX_BARREN_REQUESTS]):
                return
            kind, before = min(kinds, key=self._kept_of), len(saved.kept)
            await self._ask_for(kind, min(_DRAFTS_AT_ONCE, -(-wanted // len(kinds)) + 1))
            await self._check_unchecked()
            barren[kind] = 0 if len(saved.kept) > before else barren[kind] + 1

    def _kept_of(self, kind: Kind) -> int:
        is_question = kind.startswith("question")
        return sum(("answer" in each.row) == is_question for each in self._progress.saved.kept)

    @property
    def _all_tools(self) -> list[Tool]:
        return [each.tool for each in self._copies[0].tools]

    @property
    def _reading_tools(self) -> list[Tool]:
        return [query_tool(self.data)] if self.data else self._copies[0].safe_tools(may_write=False)

    async def _ask_for(self, kind: Kind, number: int) -> None:
        saved, tools = self._progress.saved, self._reading_tools
        earlier = [each.question for each in saved.dropped] + [each.question for each in saved.kept]
        prompt = request(kind, number, self._about, self._all_tools, earlier)
        self._progress.say(f"Asking for {number} drafts of a {kind.split()[0]}.")
        try:
            reply = await self._generator.ask(prompt, tools)
        except TrialError as error:
            if CAUSES[error.cause].stops_run:
                raise
            self._progress.say(f"Warning: {self._generator.prepared.services.redact(str(error))}")
            return
        if not (items := array_in(reply)):
            redact = self._generator.prepared.services.redact
            self._progress.say(f"Warning: {without_array(redact(reply), 'drafts')}")
        saved.unchecked += [(kind, item) for item in items[: 4 * _DRAFTS_AT_ONCE]]
        self._progress.save()

    async def _check_unchecked(self) -> None:
        """Checks the waiting proposals in batches, until enough drafts are kept.

        No more are paid for at once than are still wanted. The rest wait for --resume.
        """
        saved = self._progress.saved
        at_once = self._generator.prepared.experiment.execution.max_concurrent
        while saved.unchecked and (wanted := self._order.count - len(saved.kept)) > 0:
            batch = saved.unchecked[: min(wanted, at_once)]
            results = await asyncio.gather(
                *(self._checked(*each) for each in batch),
                return_exceptions=True,
            )
            for entry, result in zip(batch, results, strict=True):
                if isinstance(result, Draft | UnfitDraftError):
                    saved.unchecked.remove(entry)
                    self._settle(entry[1], result)
            for fault in results:
                if isinstance(fault, BaseException) and not isinstance(fault, UnfitDraftError):
                    raise fault

    def _settle(self, item: Any, result: Draft | UnfitDraftError) -> None:
        question = str(item.get("question", item) if isinstance(item, dict) else item)[:4000]
        try:
            if isinstance(result, UnfitDraftError):
                raise result
            # It may repeat a draft that was being checked at the same time.
            self._refuse_repeat(result)
            self._progress.keep(result, self._order.count)
        except UnfitDraftError as error:
            redact = self._generator.prepared.services.redact
            self._progress.drop(replace(error.of(question), detail=redact(str(error))))

    def _refuse_repeat(self, draft: Draft) -> None:
        screening.refuse_duplicate(draft, self._progress.saved.kept)
        if "answer" in draft.row:
            screening.refuse_easy_answer(draft, self._progress.saved.kept)

    async def _checked(self, kind: str, item: object) -> Draft:
        """Turns a proposal into a draft, or raises UnfitDraftError. The free checks come first."""
        proposal = read_proposal(kind, item)
        screening.refuse_echo(proposal.question, self._all_tools)
        screening.refuse_unstable(proposal.question, proposal.sql)
        try:
            if kind.startswith("question"):
                return await self._question(proposal)
            return await self._change(proposal, by_sql=kind == "change by sql")
        except UsageError as error:
            raise UnfitDraftError("malformed", error) from None
        except TrialError as error:
            if CAUSES[error.cause].stops_run:
                raise
            raise UnfitDraftError("could not be checked", error) from None

    async def _question(self, proposal: Proposal) -> Draft:
        question, (first, second) = proposal.question, self._copies
        if self.data:
            answer = await questions.answer_by_sql(proposal, self.data, second.data or self.data)
            solution = " ".join(proposal.sql[0].split()).rstrip(";")
        else:
            tools = (copy.safe_tools(may_write=False) for copy in (first, second))
            await questions.check_calls(proposal, *tools)
            answer = proposal.answer or ""
            calls = ", ".join(f"{each.tool} {each.arguments}" for each in proposal.calls)
            solution = f"{calls}, which give {answer}"
        row = {"question": question, "answer": answer}
        unchanged = {"no_change": True} if self._order.target.has_state else {}
        draft = Draft({**row, **unchanged}, f"From {solution}", solution.casefold())
        self._refuse_repeat(draft)
        self._order.target.task_of(draft)  # A row that a run would refuse spoils the whole file.
        await questions.refuse_guess(self._generator, question, answer)
        await questions.require_second_solution(
            self._generator, question, answer, self._about, self._reading_tools
        )
        return draft

    async def _change(self, proposal: Proposal, *, by_sql: bool) -> Draft:
        assert self.data
        row: dict[str, Any] = {"question": proposal.question}
        databases = self.data.databases
        database = proposal.database if databases[1:] else None
        if by_sql:
            row |= {"database": database or databases[0]} if self._names_database else {}
            row["reference_sql"] = proposal.sql if proposal.sql[1:] else proposal.sql[0]
        else:
            row["reference_edits"] = proposal.edits
        task = self._order.target.task_of(Draft(row))
        check = ChangeCheck(self._generator, task)
        play = partial(check.by_sql, proposal.sql, database) if by_sql else check.by_edits
        if not (changes := await check.digest_of_changes(reference := await play())):
            raise UnfitDraftError("guessable", "it changes nothing, so doing nothing would pass")
        screening.refuse_one_step(proposal.question, proposal.sql if by_sql else proposal.edits)
        self._refuse_repeat(draft := Draft(row, solution=changes))
        if lines := await check.differences(await play(), reference):
            raise UnfitDraftError("unstable", f"its second run differs: {lines}")
        if lines := await check.differences(await check.by_second_solution(self._about), reference):
            raise UnfitDraftError("second solution disagrees", lines)
        return draft

    @property
    def _names_database(self) -> bool:
        """Whether a row must name its `database`: not if the state is just one SQLite file."""
        assert self.data
        first, *others = self.data.databases
        return bool(
            others or is_csv(first) or self._order.target.keys.keys() & {"postgres", "setup"}
        )
