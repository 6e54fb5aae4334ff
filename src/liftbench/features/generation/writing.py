"""Writes drafts as a short YAML file for a person to read and edit."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, SingleQuotedScalarString

from liftbench.config import document
from liftbench.core.text import encodable
from liftbench.features.generation.drafts import Draft

_ON_ONE_LINE = ("arguments", "parameters")


def benchmark_text(keys: Mapping[str, Any], drafts: Sequence[Draft], *remarks: str) -> str:
    """The YAML of a benchmark file, with the remarks as comments at its top.

    `keys` are all of the file's but `rows`. Each row gets its number as its id.
    """
    rows = (_item({"id": n, **draft.row}, draft.note) for n, draft in enumerate(drafts, 1))
    return "".join([*map(_comment, remarks), document.to_yaml(_styled(keys)), "rows:\n", *rows])


def suite_text(drafts: Iterable[Draft], *remarks: str) -> str:
    cases = (_item(draft.row, draft.note) for draft in drafts)
    return "".join([*map(_comment, remarks), "test_cases:\n", *cases])


def _item(keys: Mapping[str, Any], note: str) -> str:
    return _comment(note, "  ") + document.to_yaml({"a": [_styled(keys)]}).partition("\n")[2]


def _comment(text: str, indent: str = "") -> str:
    """The text as YAML comment lines, without any character that could end one and begin a key."""
    plain = "".join(each if each.isprintable() else " " for each in encodable(text))
    return "".join(f"{indent}# {line}\n" for line in textwrap.wrap(plain, 116))


def _styled(value: Any, *, on_one_line: bool = False) -> Any:
    """Quotes all text, so that no YAML parser reads it as a number, a date or a boolean."""
    if isinstance(value, str) and value.isprintable() and value.count('"') > value.count("'"):
        return SingleQuotedScalarString(value)
    if isinstance(value, str):
        return DoubleQuotedScalarString(encodable(value))
    styled: Any
    if isinstance(value, Mapping):
        styled = CommentedMap(
            (_key(str(key)), _styled(item, on_one_line=key in _ON_ONE_LINE))
            for key, item in value.items()
        )
    elif isinstance(value, list | tuple):
        styled = CommentedSeq(map(_styled, value))
    else:
        return value
    if on_one_line:
        styled.fa.set_flow_style()
    return styled


def _key(name: str) -> str:
    return name if name.isidentifier() else DoubleQuotedScalarString(encodable(name))
