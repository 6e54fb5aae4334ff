"""Live tools. The evidence is the list of the agent's calls to MCP servers, as JSON."""

import json
from dataclasses import dataclass

from liftbench.core.errors import TrialError
from liftbench.core.text import shorten
from liftbench.core.world import ReplyOnly, TrialContext

OUTAGE = "The service is not available"
"""What a task's own server says when the fault lies in neither the call nor the agent."""
_KEPT_RESULT_CHARACTERS = 2000


@dataclass(frozen=True)
class ToolCalls(ReplyOnly):
    """A world whose evidence is the agent's calls to MCP servers."""

    async def capture(self, trial: TrialContext) -> bytes | None:
        """The calls as JSON, without the servers' names, which may tell a judge the arm."""
        events = [e for e in trial.journal.events if e["type"] == "tool" and e["server"]]
        own = [each for each in events if self.server and each["server"] == self.server.name]
        # An agent that got through on a later call is graded as usual.
        if own and own[-1]["error"] and OUTAGE in own[-1]["result"]:
            raise TrialError("sandbox_error", f"the task's tools failed: {own[-1]['result']}")
        calls = [
            {
                **{key: event[key] for key in ("tool", "arguments", "error")},
                "result": shorten(trial.redact(event["result"]), _KEPT_RESULT_CHARACTERS),
                "images": len(event["images"]),
            }
            for event in events
        ]
        return trial.redact.data(json.dumps(calls).encode())
