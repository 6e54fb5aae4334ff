"""Checks each finished trial for what its servers should not have shown it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from liftbench.core.arm import Server
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Experiment
from liftbench.core.journal import Event
from liftbench.core.task import Task
from liftbench.core.text import Redactor
from liftbench.runner.carried_state import CarriedState
from liftbench.runner.exposed_answers import ExposedAnswers
from liftbench.runner.identity import digest
from liftbench.store import home

if TYPE_CHECKING:
    from liftbench.servers.connection import Connection
    from liftbench.servers.launch import Launch

_ABOUT_FILES = re.compile(r"path|file|folder|directory", re.IGNORECASE)
_STATE_ADVICE = (
    "Its state is out of liftbench's reach. Give each trial a state of its own, hide the tools "
    "that write (`hide_tools`), or set `shared: true` if trials are meant to share it."
)
_ANSWERS_ADVICE = "Move the benchmark, and any copy of it, to where the server does not look."


class ServerChecks(ExitStack):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self._experiment = experiment
        self._answers = ExposedAnswers(experiment.execution.private_files)
        self._states: dict[str, CarriedState] = {}

    def written_so_far(self, server: Server) -> Sequence[str]:
        return self._state(server).known_so_far() if _should_keep_apart(server) else ()

    def check(
        self,
        launch: "Launch",
        connection: "Connection",
        task: Task,
        events: Sequence[Event],
        written_before: Sequence[str],
    ) -> None:
        server = launch.server
        if server.where == "host":  # The user has chosen to do without isolation.
            return
        sees_the_files = launch.isolation in ("copies", "none")
        if how := self._answers.find(task, events, server.name, sees_the_files=sees_the_files):
            raise TrialError("answers_exposed", f"server {server.name}: {how}. {_ANSWERS_ADVICE}")
        if _is_checked_for_state(connection, task):
            state = self._state(server)
            how = state.find(events, server.name, written_before)
            if how:
                detail = f"server {server.name}: {how}, which another trial wrote. {_STATE_ADVICE}"
                raise TrialError("state_carried_over", detail)

    def note_writes(self, connection: "Connection", task: Task, events: Sequence[Event]) -> None:
        """This runs after every try, since one that ends in an error may leave notes for the next."""
        if _is_checked_for_state(connection, task):
            server = connection.server
            definitions = str([[tool.description, tool.input_schema] for tool in connection.tools])
            self._state(server).learn(events, server.name, connection.read_only_tools, definitions)

    def _state(self, server: Server) -> CarriedState:
        """Arms that have the same server share its state, whatever they call it."""
        key = digest([server.url, server.command, server.args, dict(server.env), server.folder])
        if key not in self._states:
            path = home(self._experiment.execution.environ) / "written" / f"{key}.json"
            self._states[key] = CarriedState(path, self._prompts)
            self.callback(self._states[key].save, Redactor(self._experiment.execution.secrets))
        return self._states[key]

    def _prompts(self) -> Iterator[str]:
        return (task.prompt for task in self._experiment.tasks)


def _is_checked_for_state(connection: "Connection", task: Task) -> bool:
    """A task's own files or pages may hold by chance what the model wrote in another task."""
    server = connection.server
    is_told_the_task = any(server.mentions(f"{{{name}}}") for name in task.placeholders)
    takes_paths = any(_ABOUT_FILES.search(str(tool.input_schema)) for tool in connection.tools)
    reads_files = server.command and (takes_paths or server.mentions("{workdir}"))
    is_of_the_task = (
        (task.workspace and reads_files) or task.world.placeholder_names or is_told_the_task
    )
    return _should_keep_apart(server) and not is_of_the_task


def _should_keep_apart(server: Server) -> bool:
    return not server.shared and server.where != "host"
