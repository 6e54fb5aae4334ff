"""Tells an arm's own timeouts and rejected requests from a provider's faults that look alike."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from liftbench.agents import Job
from liftbench.agents.toolbox import Toolbox
from liftbench.core.errors import TrialError
from liftbench.core.text import slug
from liftbench.models.faults import NotServedError, RefusedToolError
from liftbench.runner.services import Prepared, ReadyAgent

if TYPE_CHECKING:  # Each is slow to import, and an arm may have no model.
    from liftbench.models.client import ModelClient
    from liftbench.models.health import ProviderHealth
    from liftbench.servers.connection import Connection

# No model takes this long over one reply, unless something is stuck.
_SURELY_STALLED_SECONDS = 300
_LEAST_STALL_SECONDS = 1
_TIMES_THE_SLOWEST = 3
_PROBE_SECONDS = 5


async def raise_if_providers_fault(
    prepared: Prepared, ready: ReadyAgent, job: Job, ending: TrialError
) -> None:
    # An agent with a login of its own calls a provider that liftbench can neither watch nor ask.
    model = None if ready.login_hosts else ready.arm.model
    journal, pool = job.journal, prepared.services.models
    if model and pool and ending.cause in ("timeout", "agent_exit"):
        is_timeout = ending.cause == "timeout"
        if await has_stalled(pool.health(model), journal.silence, is_timeout=is_timeout):
            hint = ". If the model is only slow, raise timeout_seconds" if is_timeout else ""
            detail = f"a model call was still unanswered, {ending}{hint}"
            raise TrialError("provider_silent", detail)
    # The built-in agent's client has already looked into its own rejections.
    if ending.cause == "request_rejected" and ready.agent.sealed:
        if model and pool:
            await _require_tools_accepted(pool.client(model, None, {"cache": False}), job)
        if not journal.usage.replies:  # The model never saw the task, so the arm was not tested.
            raise TrialError("provider_error", f"rejected the request: {ending}")


def raise_if_tasks_tool(job: Job, error: RefusedToolError) -> None:
    """Raise a `provider_error` if the refused tool belongs to the task's own server.

    Such a tool spoils only that task, and in every arm, so the run can go on.
    """
    in_containers = job.task.stack.servers if job.task.stack else ()
    own_servers = {own.name for own in (job.task.world.server, *in_containers) if own}
    tool = Toolbox(job.server_tools, job.journal).by_alias.get(error.tool)
    if tool and tool.server in own_servers:
        detail = f"rejects the task's own tool {error.tool}: {error.rejection}"
        raise TrialError("provider_error", detail) from error


def raise_if_contaminated(
    job: Job, own_servers: "Sequence[Connection]", prepared: Prepared
) -> None:
    """Raise TrialError if the model was offered a tool of another arm's server.

    An image or a command can bring its own copy of the server that another arm is testing.
    """
    own = {tool.name for connection in own_servers for tool in connection.tools}
    foreign = {
        f"{prefix}{slug(source.launch.server.name)}{separator}{tool}"
        for ready in prepared.arms.values()
        for source, offer in ready.servers
        for tool in set(offer.tools) - own
        for prefix, separator in (("mcp__", "__"), ("", "-"))
    }
    offers = (event["names"] for event in job.journal.events if event["type"] == "tools")
    if leaked := foreign & {name for names in offers for name in names}:
        raise TrialError("contaminated", f"it was offered {min(leaked)}")


async def has_stalled(health: "ProviderHealth", silence: float | None, *, is_timeout: bool) -> bool:
    """Whether a trial's unanswered call shows that the provider has stalled.

    `silence` is how long a call had gone unanswered when the trial ended, if one had.
    """
    if silence is None:
        return False
    slowest = health.throttle.slowest
    # A model that has never answered cannot show that any arm is slow.
    if is_timeout and not slowest:
        return True
    stalled = min(_SURELY_STALLED_SECONDS, max(_LEAST_STALL_SECONDS, _TIMES_THE_SLOWEST * slowest))
    return silence >= stalled or await health.is_hung(_PROBE_SECONDS)


async def _require_tools_accepted(client: "ModelClient", job: Job) -> None:
    from liftbench.agents.messages import offer_of
    from liftbench.models.rejections import PLAIN_TOOL, require_tools_accepted

    journal = job.journal
    tools = offer_of(Toolbox(job.server_tools, journal)).function_tools
    if any(call.server for call in journal.calls):  # The provider has taken them already.
        tools = []
    elif not tools and any(event["type"] == "tools" for event in journal.events):
        # This tool stands in for the agent's own, whose definitions are not known here.
        tools = [PLAIN_TOOL]
    # An endpoint that serves a CLI need not speak the built-in agent's dialect too.
    with suppress(NotServedError):
        await require_tools_accepted(client.probe, tools)
