"""Checks each finished trial for what its servers should not have shown it: answers, or state.

A sandbox keeps a server's files apart, but not a database or a service that it talks to, and
nothing keeps a remote server's state apart. What the models wrote is the only evidence there is.
"""

import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liftbench.core.arm import Server
from liftbench.core.earlier_outputs import is_earlier_output
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Experiment
from liftbench.core.fingerprint import digest
from liftbench.core.journal import Event
from liftbench.core.task import Task
from liftbench.core.text import Redactor, map_text
from liftbench.store import home

if TYPE_CHECKING:
    from liftbench.servers.connection import Connection
    from liftbench.servers.launch import Launch

_WRITING_WORDS = re.compile(
    r"(?<![a-z])(add|append|comment|create|edit|insert|log|memorize|post|put|record|remember|save"
    r"|send|set|store|update|upload|upsert|write)(?![a-z])"
)
# In `search_log` and `get_comment` the writing word is a noun.
_READING_NAME = re.compile(
    r"(?<![a-z])(describe|fetch|find|get|list|lookup|query|read|search|show|view)(?![a-z])"
    r"(?!.*_(or|and)_)|git_log"
)
_WRITING_QUERY = re.compile(r"\s*(insert|update|replace|create|merge)\s", re.IGNORECASE)
_QUOTED_IN_A_QUERY = re.compile(r"'((?:[^']|'')+)'")
_NUMBER_OR_ID = re.compile(r"[a-fA-F]*\d[\da-fA-F]*")
_SENTENCE_CHARACTERS = 16
_KEPT_CHARACTERS = 200
_MAX_TEXTS = 1_000
_MAX_RESULTS, _MAX_CHARACTERS = 200, 20_000
_ABOUT_FILES = re.compile(r"path|file|folder|directory", re.IGNORECASE)
_STATE_ADVICE = (
    "Its state is out of liftbench's reach. Give each trial a state of its own, hide the tools "
    "that write (`hide_tools`), or set `shared: true` if trials are meant to share it."
)
_ANSWERS_ADVICE = "Move the benchmark, and any copy of it, to where the server does not look."
_MAX_FILE_BYTES = 32 * 2**20
_MIN_PIECE = 8
_LINES_TO_THE_ANSWER = 5


class CarriedState:
    """What trials wrote to one server. It is kept in a file, as that state outlasts the run."""

    def __init__(self, path: Path, tasks: Sequence[Task]) -> None:
        self._path = path
        self._tasks = tasks
        self._written: dict[str, None] = {}
        self._first_results: dict[str, str] = {}
        self._was_caught = False
        with suppress(OSError, ValueError, TypeError):
            written, self._first_results = json.loads(path.read_bytes())
            self._written = dict.fromkeys(written)

    def known_so_far(self) -> tuple[str, ...]:
        """The texts that trials have written to the server so far.

        Call it as a trial begins: only what was written before then can be another trial's.
        """
        return tuple(self._written)

    def find(self, events: Sequence[Event], server: str, written: Sequence[str]) -> str | None:
        """Say which text of `written` reached this trial, if any did."""
        for position, key, call in _calls(events, server) if written else ():
            for text in (text for text in written if _holds(call["result"], text)):
                seen = [events[:position], call["arguments"]]
                known = json.dumps(seen, ensure_ascii=False, default=str)
                if not _holds(known, text) and self._is_evidence(text, key, call["result"]):
                    self._was_caught = True
                    return f"{call['tool']} returned {text[:80]!r}"
        return None

    def _is_evidence(self, text: str, key: str, result: str) -> bool:
        """Whether `text` in this result must have come from another trial, and not from data."""
        before = self._first_results.get(key)
        if before is not None and not _holds(before, text):
            # Times and ids change by themselves, and may happen to hold a short text.
            return _NUMBER_OR_ID.sub("", before) != _NUMBER_OR_ID.sub("", result)
        # A name, or a text from a task, may stand for something that was always there.
        is_sentence = len(text) >= _SENTENCE_CHARACTERS and text.count(" ") > 1
        return is_sentence and not any(text in task.prompt for task in self._tasks)

    def learn(
        self, events: Sequence[Event], server: str, read_only: Container[str], definitions: str
    ) -> None:
        """Remember what the model wrote, but not what it copied from results or tool `definitions`."""
        read = [definitions]
        for _, key, call in _calls(events, server):
            if call["tool"] not in read_only and _looks_like_a_write(call):
                for text in set(_texts_in(call["arguments"])) - self._written.keys():
                    sources = (*read, *self._first_results.values())
                    if not any(_holds(each, text) for each in sources):
                        self._written[text] = None
            if len(self._first_results) < _MAX_RESULTS and len(call["result"]) <= _MAX_CHARACTERS:
                self._first_results.setdefault(key, call["result"])
            read.append(call["result"])
        self._written = dict.fromkeys(list(self._written)[-_MAX_TEXTS:])

    def save(self, redact: Callable[[str], str]) -> None:
        # Results go out of date, so they are kept only for the run that follows a finding.
        kept = [list(self._written), self._first_results if self._was_caught else {}]
        if self._written:
            with suppress(OSError):  # If this fails, only the next run's check is weaker.
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_text(json.dumps(map_text(kept, redact)))


def _looks_like_a_write(call: Event) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", call["tool"]).lower()
    queries = filter(_WRITING_QUERY.match, _strings(call["arguments"]))
    writing, reading = _WRITING_WORDS.search(words), _READING_NAME.search(words)
    is_named_a_write = writing and not (reading and reading.start() < writing.start())
    return bool(is_named_a_write or next(queries, None))


def _texts_in(arguments: Any) -> Iterator[str]:
    for text in _strings(arguments):
        parts = _QUOTED_IN_A_QUERY.findall(text) if _WRITING_QUERY.match(text) else [text]
        for part in parts:  # A server may lay lines out anew, so each line is remembered by itself.
            lines = sorted(map(str.strip, part.splitlines()), key=len)[-3:]
            yield from (line[:_KEPT_CHARACTERS] for line in lines if len(line) > 1)


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            pending += each.values() if isinstance(each, dict) else each


def _holds(whole: str, text: str) -> bool:
    """Whether `whole` holds the text, plain or JSON-escaped, and not inside a longer word or number."""
    forms = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    ending = "" if len(text) >= _KEPT_CHARACTERS else r"(?!\w)"
    found = (form for form in forms if form in whole)
    start = r"(?:(?<!\w)|(?<=\\n))"
    return any(re.search(f"{start}{re.escape(form)}{ending}", whole) for form in found)


def _calls(events: Sequence[Event], server: str) -> Iterator[tuple[int, str, Event]]:
    """Each call that worked, with its position and a digest of it and of the calls before it."""
    so_far = sha256()
    for position, event in enumerate(events):
        if event["type"] == "tool" and event["server"] == server:
            so_far.update(json.dumps([event["tool"], event["arguments"]], sort_keys=True).encode())
            if not event["error"]:
                yield position, so_far.hexdigest(), event


class ServerChecks(ExitStack):
    """Checks that no server showed a trial the answers, or what another trial wrote."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self._experiment = experiment
        self._answers = ExposedAnswers(_files_with_answers(experiment))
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
        if not _is_checked_for_state(connection, task):
            return
        if how := self._state(server).find(events, server.name, written_before):
            detail = f"server {server.name}: {how}, which another trial wrote. {_STATE_ADVICE}"
            raise TrialError("state_carried_over", detail)

    def note_writes(self, connection: "Connection", task: Task, events: Sequence[Event]) -> None:
        """Remember what the model wrote to this server, to recognise it in later trials.

        This runs after every try, since one that ends in an error may leave notes for the next.
        """
        if _is_checked_for_state(connection, task):
            server = connection.server
            definitions = str([[tool.description, tool.input_schema] for tool in connection.tools])
            self._state(server).learn(events, server.name, connection.read_only_tools, definitions)

    def _state(self, server: Server) -> CarriedState:
        """The record of what was written to this server. Arms share it, whatever they call it."""
        key = digest([server.url, server.command, server.args, dict(server.env), server.folder])
        if key not in self._states:
            path = home(self._experiment.execution.environ) / "written" / f"{key}.json"
            self._states[key] = CarriedState(path, self._experiment.tasks)
            self.callback(self._states[key].save, Redactor(self._experiment.execution.secrets))
        return self._states[key]


def _files_with_answers(experiment: Experiment) -> list[Path]:
    """The private files, except fixtures: servers are meant to show their copy of those."""
    fixtures = {task.world.fixture_path for task in experiment.tasks}
    return [path for path in experiment.execution.private_files if path not in fixtures]


def _is_checked_for_state(connection: "Connection", task: Task) -> bool:
    """Whether to search this server's results for what other trials wrote.

    Not if it sees the task's own files or pages, which may hold by chance what the model wrote in
    another task.
    """
    server, world = connection.server, task.world
    is_told_the_task = any(server.mentions(f"{{{name}}}") for name in task.placeholders)
    takes_paths = any(_ABOUT_FILES.search(str(tool.input_schema)) for tool in connection.tools)
    reads_files = server.command and (takes_paths or server.mentions("{workdir}"))
    if world.has_state:
        sees_its_world = bool(reads_files or world.resets_outside_data)
    else:
        sees_its_world = bool((task.workspace and reads_files) or world.placeholder_names)
    return _should_keep_apart(server) and not (sees_its_world or is_told_the_task)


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
        parts = map(str.strip, re.split(r'[\n:"]', task.prompt))
        pieces = [part for part in parts if len(part) >= _MIN_PIECE]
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
                    has_a_row = any(_shows_row(result, row) for row in rows)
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


def _shows_row(result: str, row: str) -> bool:
    result = result.replace("\r\n", "\n").replace("\\r\\n", "\\n")
    return row in result or json.dumps(row, ensure_ascii=False)[1:-1] in result
