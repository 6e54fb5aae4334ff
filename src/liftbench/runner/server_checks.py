"""Checks each finished trial for what its servers should not have shown it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from liftbench.core.arm import Server
from liftbench.core.earlier_outputs import is_earlier_output
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Experiment
from liftbench.core.journal import Event
from liftbench.core.task import Task
from liftbench.core.text import Redactor
from liftbench.runner.carried_state import CarriedState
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
_MAX_FILE_BYTES = 32 * 2**20
_MIN_PIECE = 8
_LINES_TO_THE_ANSWER = 5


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


class ExposedAnswers:
    """Notices when a server shows a trial its own row of the benchmark.

    A copy under another name is not hidden, and nothing is from a remote or unisolated server.
    """

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = tuple(files)

    @cached_property
    def _texts(self) -> dict[Path, str]:
        texts = {}
        for path in self._files:
            with suppress(OSError, ValueError):
                if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
                    texts[path] = path.read_text(encoding="utf-8-sig")
        return texts

    def find(
        self, task: Task, events: Sequence[Event], server: str, *, sees_the_files: bool
    ) -> str | None:
        """Says how the answer reached the trial, if it did."""
        if not (answer := (task.reference or "").strip().partition("\n")[0]):
            return None
        # The prompt may be a template around the question, and files escape quotes and lines.
        pieces = [
            p for each in re.split(r'[\n:"]', task.prompt) if len(p := each.strip()) >= _MIN_PIECE
        ]
        for event in events:
            if event["type"] != "tool" or event["server"] != server:
                continue
            result = event["result"]
            for piece in (piece for piece in pieces if piece in result and answer in result):
                for path, text in self._texts.items():
                    is_named = sees_the_files and path.name in f"{result} {event['arguments']}"
                    # Lines of the prompt itself give nothing away, even if the answer is in them.
                    rows = [row for row in _rows(text, piece, answer) if row not in task.prompt]
                    # An earlier run's report may quote the very line that an honest server gives.
                    has_a_row = any(_holds(result, row) for row in rows)
                    is_quoted = has_a_row and not is_earlier_output(path)
                    if rows and (is_named or is_quoted):
                        return f"{event['tool']} returned this task's row of {path.name}"
        return None


def _rows(text: str, piece: str, answer: str) -> Iterator[str]:
    """The file's own lines from the question to its answer, which no other source would share."""
    for found in re.finditer(re.escape(piece), text):
        start = text.rfind("\n", 0, found.start()) + 1
        lines = text[start : found.end() + 20_000].splitlines()[: _LINES_TO_THE_ANSWER + 1]
        for count in range(1, len(lines) + 1):
            row = "\n".join(lines[:count])
            if answer in row.replace(piece, ""):
                yield row.strip()
                break


def _holds(result: str, row: str) -> bool:
    result = result.replace("\r\n", "\n").replace("\\r\\n", "\\n")
    return row in result or json.dumps(row, ensure_ascii=False)[1:-1] in result
