"""Talks to the generator's model. Each call of `Generator.ask` is a new conversation."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from liftbench.agents.toolbox import Toolbox
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Experiment
from liftbench.core.journal import Journal
from liftbench.core.text import printable, quoted, shorten
from liftbench.core.tool import Tool
from liftbench.features.generation.progress import Progress
from liftbench.replies.json_values import json_values
from liftbench.replies.thinking import without_thinking
from liftbench.runner.preflight import preflight
from liftbench.runner.services import Prepared, ReadyArm, open_services

if TYPE_CHECKING:
    from liftbench.models.client import ModelClient

MAX_MODEL_CALLS = 20
_MAX_RESULT_CHARACTERS = 8_000
_MAX_QUOTED_CHARACTERS = 300
_LAST_CALL = "You can call no more tools. Give your final reply now."


@dataclass(frozen=True)
class Generator:
    """The model that drafts and solves tasks, with the servers that it may use."""

    prepared: Prepared
    """Its experiment has one arm, with the generator's model and the servers of all real arms."""

    @property
    def ready(self) -> ReadyArm:
        (ready,) = self.prepared.arms.values()
        return ready

    @property
    def _model(self) -> "ModelClient":
        assert self.ready.agents[0].model
        return self.ready.agents[0].model

    async def ask(self, prompt: str, tools: Sequence[Tool] = ()) -> str:
        """Returns the final reply, without thinking or secrets. Raises TrialError."""
        journal, seconds = Journal(), self.prepared.experiment.design.limits.timeout_seconds
        try:
            async with journal.clock.running(seconds):
                reply = await self._converse(prompt, Toolbox(tools, journal), journal)
        except TimeoutError:
            why = (
                f"the model was not done in {seconds:g} s, and its last call's cost is not counted"
            )
            raise TrialError("timeout", why) from None
        return self.prepared.services.redact(without_thinking(reply))

    async def _converse(self, prompt: str, toolbox: Toolbox, journal: Journal) -> str:
        from pydantic_ai import messages as chat

        from liftbench.agents.messages import arguments_of, offer_of, returned, user_message

        redact, offer = self.prepared.services.redact, offer_of(toolbox)
        messages = [user_message(redact(prompt))]
        for calls_left in reversed(range(MAX_MODEL_CALLS)):
            messages.append(response := await self._model.ask(messages, journal, offer))
            if not (response.tool_calls and calls_left):
                break
            results = []
            for call in response.tool_calls:
                result = await toolbox.call(call.tool_name, arguments_of(call), call.tool_call_id)
                text = shorten(redact(result.text), _MAX_RESULT_CHARACTERS)
                results.append(returned(call, replace(result, text=text)))
            messages.append(chat.ModelRequest(parts=results))
            messages += [user_message(_LAST_CALL)] * (calls_left == 1)
        return response.text or ""


@asynccontextmanager
async def open_generator(experiment: Experiment, progress: Progress) -> AsyncIterator[Generator]:
    """Checks the model and starts each server once. The budget includes what was spent before."""
    async with open_services(experiment, progress.say) as services:
        prepared = await preflight(experiment, services, dry_run=False)
        for warning in dict.fromkeys(services.warnings):
            progress.say(f"Warning: {services.redact(warning)}")
        ledger = services.ledger
        ledger.spent, ledger.on_charge = progress.saved.spent_usd or 0.0, progress.charge
        yield Generator(prepared)


async def run_to_end(generator: Generator, work: Coroutine[Any, Any, None]) -> TrialError | None:
    """Awaits the work. Returns None, or what stopped it: the budget, an outage or Ctrl-C."""
    services, running = generator.prepared.services, asyncio.ensure_future(work)
    fault = TrialError("interrupted", "interrupted")

    def give_up(why: TrialError) -> None:
        nonlocal fault
        fault = why
        running.cancel()

    if services.models:
        services.models.watch(give_up)
    try:
        await running
    except asyncio.CancelledError:
        pass
    except TrialError as error:
        fault = error
    else:
        return None
    return TrialError(fault.cause, services.redact(str(fault)))


def array_in(reply: str) -> list[Any]:
    return list(next(json_values(reply, r"\[\s*\{"), ()))


def without_array(reply: str, of: str) -> str:
    """The error message for a reply that holds no JSON array.

    It quotes what the model wrote instead, which is often the reason, such as that there is no
    data.
    """
    said = printable(quoted(without_thinking(reply), _MAX_QUOTED_CHARACTERS))
    return f"the model's reply held no JSON array of {of}. " + (
        f"It said: {said}" if said else "It was empty."
    )
