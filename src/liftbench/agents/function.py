"""An agent that is a Python function. It runs in the calling process, so nothing seals it."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple
from typing import Any

from liftbench.agents import Agent, Job
from liftbench.core.arm import Arm
from liftbench.core.conversation import Reply, Session
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.python_functions import call, describe_raised
from liftbench.core.task import Task
from liftbench.core.text import encodable
from liftbench.core.trial import Tokens


def _asked_for(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """The items of `offered` that the function names among its parameters.

    Its first parameter is skipped, since that takes the message whatever its name.
    """
    _, *names = [*inspect.signature(function).parameters, ""]
    return {name: value for name, value in offered.items() if name in names}


def _check(arm: Arm, tasks: Sequence[Task]) -> None:
    assert arm.function
    if arm.servers or arm.has_direct_access:
        raise UsageError(f"{arm.agent} brings its own tools, so the arm can give it none")
    for task in tasks:
        needs = {
            "a workspace": task.workspace,
            "images": task.images,
            "tools": task.conversation or task.world.server,
        }
        if need := next((name for name, value in needs.items() if value), None):
            raise UsageError(f"task {task.id} has {need}, which {arm.agent} cannot be given")
    offered = {**tasks[0].placeholders, "history": []}
    try:
        given = _asked_for(arm.function, offered)
        inspect.signature(arm.function).bind("", **given)
    except (TypeError, ValueError) as error:
        names = ", ".join(f"`{name}`" for name in offered)
        raise UsageError(
            f"{arm.agent} must take a message, and may take {names}: {error}"
        ) from None
    if "history" not in given and any(task.user.keeps_session for task in tasks):
        raise UsageError(
            f"{arm.agent} needs a parameter `history`, as some tasks are conversations"
        )


class _FunctionSession(Session):
    def __init__(self, job: Job) -> None:
        self._job = job
        self._history: list[dict[str, str]] = []

    async def send(self, message: str) -> str:
        job, journal = self._job, self._job.journal
        job.ledger.admit()
        reply = Reply("")  # The cost is unknown unless the function returns and states it.
        try:
            reply = await self._ask(message)
        finally:
            journal.usage.add(reply.tokens or Tokens(), reply.cost_usd)
            journal.flags.update([] if reply.tokens else ["usage_missing"])
            job.ledger.charge_stated(reply.cost_usd)
        journal.reply = encodable(reply.text)
        tokens = asdict(reply.tokens or Tokens())
        journal.note(
            "model",
            text=journal.reply,
            tool_calls=[],
            model=job.arm.agent,
            tokens=tokens,
            cost_usd=reply.cost_usd,
        )
        self._history.append({"role": "user", "content": message})
        self._history.append({"role": "assistant", "content": reply.text})
        return journal.reply

    async def _ask(self, message: str) -> Reply:
        arm, history = self._job.arm, list(map(dict, self._history))
        assert arm.function
        given = _asked_for(arm.function, {**self._job.task.placeholders, "history": history})
        try:
            result = await call(arm.function, message, **given)
        except Exception as error:
            # It may be a provider's outage, which must not count as the arm's failure.
            raise TrialError("function_error", describe_raised(error)) from None
        reply = result if isinstance(result, Reply) else Reply(result)
        if not isinstance(reply.text, str):
            kind = type(reply.text).__name__
            raise TrialError("function_error", f"{arm.agent} must reply with text, not {kind}")
        cost, tokens = reply.cost_usd or 0, reply.tokens or Tokens()
        if not (isinstance(cost, int | float) and 0 <= cost < math.inf):
            raise TrialError("function_error", f"a Reply's cost_usd cannot be {cost!r:.60}")
        counts = astuple(tokens) if isinstance(tokens, Tokens) else [None]
        if not all(isinstance(each, int) and each >= 0 for each in counts):
            raise TrialError("function_error", "a Reply's tokens must be Tokens of whole numbers")
        return reply


FUNCTION = Agent("calls a Python function", start_session=_FunctionSession, check=_check)
