"""Reads YAML 1.2 into data that remembers where each key and value was written."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter

from liftbench.core import bounded_yaml
from liftbench.core.errors import UsageError
from liftbench.core.reading import MAX_TEXT_BYTES, read_bytes, too_large
from liftbench.core.text import encodable
from liftbench.core.yaml_values import is_misread

MAX_BYTES = MAX_TEXT_BYTES

_INTEGER = re.compile(r"[-+]?\d{1,100}")
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?")
_PROSE_KEYS = frozenset(
    {"prompt", "agent_prompt", "prompt_template", "system_prompt", "input_prompt", "rubric"}
    | {"rows", "content", "response", "parameters", "arguments"}
)
# Only one space: people who mean a comment often put two spaces before it.
_COMMENT = re.compile(r" (#.*)")
_NUMBER_OR_SWITCH = re.compile(r"[-+]?[\d.,]+%?|true|false|null", re.IGNORECASE)
_REMINDER = re.compile(r"#(?:todo|fixme|note|noqa)\b", re.IGNORECASE)
_UNFINISHED = re.compile(r"\b(?:the|an?|does|do|is|of|with|by|for|to|and|or|uses?)$", re.IGNORECASE)
_PLACEHOLDERS = ("workdir", "prompt_file", "problem_statement", "state", "trial")
_LONGEST_LINE = 2000


@dataclass(frozen=True)
class Origin:
    """The file, or other source, that a value came from."""

    name: str
    folder: Path
    """The folder that paths in the file are relative to."""


class YamlScalar(str):
    """A scalar as the user wrote it. The schema decides its type, so `1.10` can stay text."""

    origin: Origin
    line: int
    plain: bool
    variables: Mapping[str, str] = MappingProxyType({})
    """The environment variables that were substituted into it."""
    unexpanded: str = ""
    """The text with those variables' names in place of their values."""

    @classmethod
    def at(cls, text: str, origin: Origin, line: int = 0, *, plain: bool = False) -> Self:
        scalar = cls(encodable(text))
        scalar.origin, scalar.line, scalar.plain = origin, line, plain
        return scalar

    @property
    def place(self) -> str:
        return f"{self.origin.name}:{self.line}" if self.line else self.origin.name

    def error(self, problem: object) -> UsageError:
        return UsageError(f"{self.place}: {problem}")

    def path(self) -> Path:
        return Path(os.path.normpath(self.origin.folder / os.path.expanduser(self)))  # noqa: PTH111


def typed(value: Any) -> Any:
    """Converts free-form data to YAML 1.2's core types. Dates and `NO` stay text."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, YamlScalar):
        return value
    if value.plain and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if value.plain and _FLOAT.fullmatch(value):
        return int(value) if _INTEGER.fullmatch(value) else float(value)
    return str(value)


def key_of(mapping: dict[Any, Any], name: str) -> YamlScalar:
    """The mapping's own key object for this name, which knows its file and line."""
    found: YamlScalar = next(key for key in mapping if key == name)
    return found


def read_file(path: Path, *, may_be_empty: bool = False) -> dict[str, Any]:
    origin = Origin(str(path), path.absolute().parent)
    return parse(read_bytes(path), origin, may_be_empty=may_be_empty)


def mentions(path: Path, *words: str) -> bool:
    """Whether the file has any of the words. This spares parsing a large file to learn its kind."""
    try:
        with path.open("rb") as file:
            # Without its zero bytes a UTF-16 file is known too, so its own reader names that fault.
            content = file.read(MAX_BYTES).replace(b"\0", b"")
    except OSError:
        return False
    return any(word.encode() in content for word in words)


def parse(content: bytes, origin: Origin, *, may_be_empty: bool = False) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise too_large(origin.name, MAX_BYTES)
    node = bounded_yaml.compose(content, origin.name)
    data = None if node is None else _Builder(origin).build(node)
    if data is None and may_be_empty:
        return {}
    if not isinstance(data, dict):
        found = "it is empty" if data is None else "it must hold lines of `key: value`"
        raise UsageError(f"{origin.name}: {found}")
    return data


def _follows_a_comma(key: Node, value: Node, before: dict[str, Any]) -> bool:
    """Whether the key is really the rest of a value with a comma, as 250 is in {answer: 1,250}."""
    if not before or not isinstance(value, ScalarNode) or value.value or value.style:
        return False
    after = key.end_mark.pointer
    return not key.end_mark.buffer[after : after + 80].lstrip().startswith(":")


class _Builder:
    """Turns YAML nodes into dicts, lists and `YamlScalar`s, and refuses likely typing mistakes."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def build(self, node: Node, keys: tuple[str, ...] = (), under: Node | None = None) -> Any:
        if isinstance(node, ScalarNode):
            if problem := lost_text(node, keys, under):
                raise self._scalar(node if node.value else under or node, "").error(problem)
            return None if str(node.tag).endswith(":null") else self._scalar(node, node.value)
        if not isinstance(node, MappingNode):
            return [self.build(item, keys) for item in node.value]
        if node.flow_style and len(node.value) == 1:
            key, value = node.value[0]
            if key.value in _PLACEHOLDERS and value.value == "":
                return self._scalar(node, f"{{{key.value}}}")  # A placeholder without quotes.
        return self._mapping(node, keys)

    def _mapping(self, node: MappingNode, keys: tuple[str, ...]) -> dict[str, Any]:
        bases: list[dict[str, Any]] = []
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self._scalar(key_node, "").error("a key must be plain text")
            key = self._scalar(key_node, key_node.value)
            value = self.build(value_node, (*keys, key), key_node)
            if node.flow_style and _follows_a_comma(key_node, value_node, own):
                raise key.error(f"'{key}' has no value; put quotes around text that holds a comma")
            # Text copied from web pages and chats has these.
            if key.plain and key.startswith("\u00a0"):
                raise key.error("the line is indented with no-break spaces; use plain ones")
            if key in own:
                raise key.error(f"'{key}' was already set on line {key_of(own, key).line}")
            if key != "<<" or not key.plain:
                own[key] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise key.error("`<<` can merge only mappings")
                bases.append(base)
        merged = {key: value for base in reversed(bases) for key, value in base.items()}
        return {**{key: value for key, value in merged.items() if key not in own}, **own}

    def _scalar(self, node: Node, text: str) -> YamlScalar:
        is_tagged_text = node.start_mark.buffer.startswith("!!str", node.start_mark.pointer)
        plain = isinstance(node, ScalarNode) and not node.style and not is_tagged_text
        scalar = YamlScalar.at(text, self._origin, node.start_mark.line + 1, plain=plain)
        if "\0" in text:
            raise scalar.error("a value holds a NUL character")
        return scalar


class _Representer(RoundTripRepresenter):
    """Writes YAML with quotes around any text that would not be read back as it is."""

    def represent_text(self, text: str) -> Any:
        """Quotes text where needed. The library would leave `no` bare, and make U+0085 a space."""
        style = '"' if not text.isprintable() else "'" if is_misread(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.represent_text)


def to_yaml(data: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.Representer = _Representer
    yaml.width = 2**20  # The library may add a space where it folds a quoted text.
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(data, text)
    return text.getvalue()


def lost_text(node: ScalarNode, keys: Sequence[str], key: Node | None) -> str | None:
    """Says what YAML dropped from a value as a comment or a tag. `keys` is the value's path."""
    is_prose = not _PROSE_KEYS.isdisjoint(keys) or ("dataset" in keys[:-1])
    if is_prose and str(node.tag).startswith("!"):
        return f"YAML drops '{node.tag}' from this value as a tag; put quotes around the value"
    # An empty value has no place of its own, so it ends with the colon after its key.
    end = key.end_mark.pointer + 1 if key and not node.value else node.end_mark.pointer
    found = None if node.style else _COMMENT.match(node.end_mark.buffer[end : end + _LONGEST_LINE])
    if found and _continues_text(
        node.value, comment := found[1].rstrip("\r\0 "), is_prose=is_prose
    ):
        return (
            f"YAML drops '{comment[:40]}' from this value as a comment. Put quotes around the "
            "value, or two spaces before a real comment"
        )
    return None


def _continues_text(text: str, comment: str, *, is_prose: bool) -> bool:
    """Whether the comment reads as the rest of the text, rather than as a remark on it."""
    if _NUMBER_OR_SWITCH.fullmatch(text) or _REMINDER.match(comment):
        return False
    is_complete = text.endswith((".", "?", "!"))
    if re.match(r"#\d", comment):  # As in "issue #12", unless it only numbers a whole question.
        return (is_prose or " " in text) and not (is_complete and comment[1:].isdigit())
    if not is_prose or is_complete:
        return False
    if re.match(r"#[^\s#]", comment):  # As in "post to #general".
        return True
    # As in "explain the # sign" and "what is the order # for Bob?".
    return " " in text and bool(_UNFINISHED.search(text) or re.fullmatch(r"# [a-z].*\?", comment))
