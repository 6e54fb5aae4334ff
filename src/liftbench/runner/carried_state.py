"""Notices when a server hands one trial what another trial wrote to it.

A sandbox keeps a server's files apart, but not a database or a service that it talks to, and
nothing keeps a remote server's state apart. What the models wrote is the only evidence there is.
"""

import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from liftbench.core.journal import Event
from liftbench.core.text import map_text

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


class CarriedState:
    """What trials wrote to one server. It is kept in a file, as that state outlasts the run."""

    def __init__(self, path: Path, prompts: Callable[[], Iterable[str]]) -> None:
        self._path = path
        self._prompts = prompts
        self._written: dict[str, None] = {}
        self._first_results: dict[str, str] = {}
        self._was_caught = False
        with suppress(OSError, ValueError, TypeError):
            written, self._first_results = json.loads(path.read_bytes())
            self._written = dict.fromkeys(written)

    def known_so_far(self) -> tuple[str, ...]:
        """Call it as a trial begins: only what was written before then can be another trial's."""
        return tuple(self._written)

    def find(self, events: Sequence[Event], server: str, written: Sequence[str]) -> str | None:
        """Say which text of `written` reached this trial, if any did."""
        for position, key, call in _calls(events, server) if written else ():
            for text in (text for text in written if _holds(call["result"], text)):
                known = _as_text([events[:position], call["arguments"]])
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
        return is_sentence and not any(text in prompt for prompt in self._prompts())

    def learn(
        self, events: Sequence[Event], server: str, read_only: Container[str], definitions: str
    ) -> None:
        """Remember what the model wrote, but not what it copied from results or tool `definitions`."""
        read = [definitions]
        for _, key, call in _calls(events, server):
            if call["tool"] not in read_only and _looks_like_a_write(call):
                for text in set(_texts_in(call["arguments"])) - self._written.keys():
                    if not any(
                        _holds(each, text) for each in (*read, *self._first_results.values())
                    ):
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
    return any(
        re.search(rf"(?:(?<!\w)|(?<=\\n)){re.escape(form)}{ending}", whole) for form in found
    )


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _calls(events: Sequence[Event], server: str) -> Iterator[tuple[int, str, Event]]:
    """Each call that worked, with its position and a digest of it and of the calls before it."""
    so_far = sha256()
    for position, event in enumerate(events):
        if event["type"] == "tool" and event["server"] == server:
            so_far.update(json.dumps([event["tool"], event["arguments"]], sort_keys=True).encode())
            if not event["error"]:
                yield position, so_far.hexdigest(), event
