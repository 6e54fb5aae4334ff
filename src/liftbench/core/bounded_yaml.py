"""YAML's parser, stopped as soon as a file is too deep or its aliases make it too large."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError

from liftbench.core.errors import UsageError, describe
from liftbench.core.reading import not_utf8

MAX_DEPTH = 50
MAX_VALUES = 500_000
MAX_CHARACTERS = 64_000_000
"""In these three limits, an alias counts as all that it stands for, each time it is used."""


class _Size(NamedTuple):
    """The size of a YAML node with its aliases expanded."""

    values: int
    characters: int
    levels: int


class _LimitError(MarkedYAMLError):
    pass


class _Composer(Composer):
    """Builds YAML's node tree, and raises as soon as it is too deep or too large."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False  # YAML allows one anchor to be defined twice.
        self._values = self._characters = self._level = self._deepest = 0
        self._anchored: dict[int, _Size] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            # A node has no size until it is finished, so an alias to such a node is a circle.
            self._add(self._anchored.get(id(node), _Size(0, 0, MAX_DEPTH + 1)), event)
            return node
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._add(_Size(1, 0, 0), event)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if isinstance(node, ScalarNode):
            self._characters += len(node.value)
        if event.anchor is not None:
            self._anchored[id(node)] = _Size(
                self._values - values, self._characters - characters, self._deepest - self._level
            )
        self._deepest = max(self._deepest, deepest)
        return node

    def _add(self, size: _Size, event: Any) -> None:
        self._values += size.values
        self._characters += size.characters
        self._deepest = max(self._deepest, self._level + size.levels)
        if self._deepest > MAX_DEPTH:
            problem = f"nested deeper than {MAX_DEPTH} levels"
        elif self._values > MAX_VALUES:
            problem = f"expands to over {MAX_VALUES:,} values"
        elif self._characters > MAX_CHARACTERS:
            problem = f"expands to over {MAX_CHARACTERS:,} characters"
        else:
            return
        raise _LimitError(problem=problem, problem_mark=event.start_mark)


def compose(content: bytes, name: str) -> Any:
    """Parse YAML into nodes that know their lines. Returns None for a file of comments alone."""
    with _parser(content, name) as yaml:
        return yaml.compose(content)


def load(content: bytes, name: str) -> Any:
    with _parser(content, name) as yaml:
        return yaml.load(content)


@contextmanager
def _parser(content: bytes, name: str) -> Iterator[YAML]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Composer
    try:
        yield yaml
    except MarkedYAMLError as error:
        raise UsageError(_syntax_error(error, content, name)) from None
    except ReaderError as error:
        raise _unreadable(error, content, name) from None
    # The library raises the plain errors for a bad escape, date, tag or %YAML line.
    except (YAMLError, ValueError, OverflowError, LookupError, TypeError, AssertionError) as error:
        raise UsageError(f"{name}: not valid YAML: {describe(error)}") from None


def _unreadable(error: ReaderError, content: bytes, name: str) -> UsageError:
    if error.encoding != "unicode":
        return not_utf8(name, content.count(b"\n", 0, error.position) + 1)
    line = content.decode(errors="replace").count("\n", 0, error.position) + 1
    return UsageError(
        f"{name}:{line}: YAML cannot hold the control character U+{error.character:04X}; "
        "remove it, and save the file as UTF-8"
    )


def _syntax_error(error: MarkedYAMLError, content: bytes, name: str) -> str:
    number = (error.problem_mark or error.context_mark).line
    if isinstance(error, _LimitError):
        return f"{name}:{number + 1}: {error.problem}"
    if error.problem == "but found another document":
        return f"{name}:{number + 1}: not valid YAML: a file holds one document; remove this `---`"
    lines = content.splitlines()
    # The parser may report the fault one line late.
    for near in range(max(number - 1, 0), min(number + 1, len(lines))):
        if re.match(rb"[\w -]*:\xc2\xa0", lines[near]):
            return f"{name}:{near + 1}: a no-break space follows the colon; use a plain one"
    line = b"".join(lines[number : number + 1])
    hint = ""
    if b"\t" in line:
        hint = "; indent with spaces, not tabs"
    elif line.startswith(b"```"):
        hint = "; remove the lines of ```"
    elif re.search(rb"[^\s\"']\{\w|\w\}[^\s,\"'\]}]", line):
        hint = "; put quotes around a value that holds ${NAME} or {workdir}"
    elif b"\\" in line:
        hint = "; put single quotes around a value that holds a backslash"
    return f"{name}:{number + 1}: not valid YAML: {error.problem}{hint}"
