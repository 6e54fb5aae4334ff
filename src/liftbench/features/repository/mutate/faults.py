"""Finds the small, plausible mistakes that could be made in a file's functions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from liftbench.features.repository.mutate.grammars import Grammar

if TYPE_CHECKING:
    from tree_sitter import Node

_OPERATORS = {
    "<": ("<=", ">"), "<=": ("<", ">"), ">": (">=", "<"), ">=": (">", "<"),
    "==": ("!=",), "!=": ("==",), "===": ("!==",), "!==": ("===",),
    "in": ("not in",), "not in": ("in",), "is": ("is not",), "is not": ("is",),
    "and": ("or",), "or": ("and",), "&&": ("||",), "||": ("&&",),
    "+": ("-",), "-": ("+",), "*": ("/",), "/": ("*",), "//": ("*",),
    "+=": ("=",), "-=": ("+=",), "<<": (">>",), ">>": ("<<",),
}  # fmt: skip
_OPPOSITES = {
    b"true": b"false", b"false": b"true", b"True": b"False", b"False": b"True",
    b"break": b"continue", b"continue": b"break",
}  # fmt: skip
_NOT_RUN = ("type", "type_annotation", "type_arguments", "decorator", "comment")
_OPERANDS = ("identifier", "attribute", "call", "member_expression", "selector_expression",
             "call_expression")  # fmt: skip
_STATEMENT = re.compile(r"_(?:statement|declaration|definition)$")
_CLASSES = ("class_definition", "class_declaration", "abstract_class_declaration", "class")


@dataclass(frozen=True)
class Edit:
    start: int
    end: int
    text: bytes


@dataclass(frozen=True)
class Place:
    """The statement around a fault. A test that reaches it covers the fault."""

    start: int
    end: int
    is_expression: bool
    """Whether it is the whole body of an arrow function, and so no statement."""


@dataclass(frozen=True)
class Fault:
    """A small edit that puts a bug into one function."""

    path: str
    name: str
    """The name of its function, after that of the function's class."""
    kind: str
    edit: Edit
    place: Place
    body: tuple[int, int]
    """Where the function's body starts and ends."""

    @property
    def function(self) -> str:
        return f"{self.path}::{self.name}"


def edited(content: bytes, edits: Iterable[Edit]) -> bytes:
    """The content with the edits applied.

    They must not overlap. Those that start at one place keep their order.
    """
    parts, done = [], 0
    for edit in sorted(edits, key=lambda each: each.start):
        parts += [content[done : edit.start], edit.text]
        done = edit.end
    return b"".join([*parts, content[done:]])


def find_faults(path: str, content: bytes, root: "Node", grammar: Grammar) -> list[Fault]:
    """Lists every fault that could be put into the file's functions.

    A function that is nested in a named one counts as a part of it.
    """
    faults = []
    waiting: list[tuple[Node, str, Node | None, Place | None]] = [(root, "", None, None)]
    while waiting:  # Long chains of operators are too deep for recursion.
        node, name, body, place = waiting.pop()
        if _is_statement(node, grammar) or _is_expression_body(node):
            place = Place(node.start_byte, node.end_byte, _is_expression_body(node))
        if body and place and body.start_byte <= node.start_byte:
            span = body.start_byte, body.end_byte
            edits = _edits(node, content, grammar)
            faults += [Fault(path, name, kind, edit, place, span) for kind, edit in edits]
        if node.type in grammar.functions and (not body or name.startswith("line ")):
            if own := _name_of(node):
                name, body = own, node.child_by_field_name("body")
            elif not body:
                name, body = f"line {node.start_point[0] + 1}", node.child_by_field_name("body")
        inner = (each for each in reversed(node.named_children) if each.type not in _NOT_RUN)
        waiting += [(each, name, body, place) for each in inner]
    return faults


def _is_statement(node: "Node", grammar: Grammar) -> bool:
    return bool(node.parent and node.parent.type in grammar.blocks and _STATEMENT.search(node.type))


def _is_expression_body(node: "Node") -> bool:
    above = node.parent
    if not above or above.type != "arrow_function" or node.type == "statement_block":
        return False
    return above.child_by_field_name("body") == node


def _name_of(function: "Node") -> str:
    """The function's name, after that of its class or receiver, or "" if it has none.

    A function without a name of its own goes by the variable or key that holds it.
    """
    assert function.parent
    holder = function.parent
    fields = [(function, "name"), (holder, "name"), (holder, "key"), (holder, "left")]
    if not (own := next(filter(None, (_field(node, name) for node, name in fields)), "")):
        return ""
    if receiver := re.search(r"(\w+)(?:\[.*\])?\s*\)$", _field(function, "receiver")):
        return f"{receiver[1]}.{own}"
    above: Node | None = holder
    while above and above.type not in _CLASSES:
        above = above.parent
    return f"{_field(above, 'name')}.{own}".lstrip(".") if above else own


def _field(node: "Node", name: str) -> str:
    found = node.child_by_field_name(name)
    return " ".join(_text(found).decode().split()) if found else ""


def _text(node: "Node") -> bytes:
    return node.text or b""


def _replaced(node: "Node", text: bytes) -> Edit:
    return Edit(node.start_byte, node.end_byte, text)


def _edits(node: "Node", content: bytes, grammar: Grammar) -> Iterator[tuple[str, Edit]]:
    if node.type in grammar.operations:
        yield from (("operator", edit) for edit in _other_operators(node, grammar))
    if edit := _other_constant(node):
        yield "constant", edit
    if edit := _negated(node, grammar):
        yield "condition", edit
    if edit := _removed(node, content, grammar):
        yield "removal", edit
    if not grammar.has_static_types:
        yield from (("arguments", edit) for edit in _exchanged_arguments(node, content))


def _other_operators(node: "Node", grammar: Grammar) -> Iterator[Edit]:
    has_text = any("string" in each.type for each in node.named_children)
    for token in (each for each in node.children if not each.is_named):
        for other in _OPERATORS.get(token.type, ()):
            # Subtracting text is no mistake that anyone makes, and only Python has `not in`.
            is_plausible = not (has_text and other in ("-", "/", "*"))
            if is_plausible and (other != "not in" or grammar.language == "python"):
                yield _replaced(token, other.encode())


def _other_constant(node: "Node") -> Edit | None:
    if node.type in ("true", "false", "break_statement", "continue_statement"):
        word, semicolon, _ = _text(node).partition(b";")
        # In a switch, `continue` may have no loop to continue.
        if word in _OPPOSITES and not (node.parent and "switch" in node.parent.type):
            return _replaced(node, _OPPOSITES[word] + semicolon)
    is_number = node.type in ("integer", "number", "int_literal")
    if is_number and re.fullmatch(rb"0|[1-9]\d{0,8}", text := _text(node)):
        return _replaced(node, b"%d" % (int(text) + 1))
    return None


def _negated(node: "Node", grammar: Grammar) -> Edit | None:
    """Takes a negation away, or puts one before a condition that has no operator to exchange."""
    if node.type == "not_operator" or (node.type == "unary_expression" and _text(node)[:1] == b"!"):
        return Edit(node.start_byte, node.named_children[-1].start_byte, b"")
    if node.type not in ("if_statement", "elif_clause", "ternary_expression"):
        return None
    condition = node.child_by_field_name("condition")
    if condition and condition.type == "parenthesized_expression":
        condition = condition.named_children[0]
    if condition and condition.type in _OPERANDS:
        return Edit(condition.start_byte, condition.start_byte, grammar.negation.encode())
    return None


def _removed(node: "Node", content: bytes, grammar: Grammar) -> Edit | None:
    """The edit that removes this statement, or None if it should stay.

    Only whole lines go, and never a block's only statement, since a gap would show the place.
    """
    if not (node.type in grammar.removable and node.parent and _is_statement(node, grammar)):
        return None
    is_alone = sum(each.type != "comment" for each in node.parent.named_children) < 2
    is_docstring = node.named_children[0].type == "string"
    if is_alone or is_docstring or node.child_by_field_name("alternative"):
        return None
    start = content.rfind(b"\n", 0, node.start_byte) + 1
    end = content.find(b"\n", node.end_byte) + 1
    if not end or content[start : node.start_byte].strip() or content[node.end_byte : end].strip():
        return None
    blank = re.compile(rb"\r?\n").match(content, end)
    if blank and content.endswith((b"\n\n", b"\n\r\n", b":\n", b"{\n"), 0, start):
        end = blank.end()
    return Edit(start, end, b"")


def _exchanged_arguments(node: "Node", content: bytes) -> Iterator[Edit]:
    if node.type not in ("argument_list", "arguments"):
        return
    for first, second in pairwise(node.named_children):
        if first.type in _OPERANDS and second.type in _OPERANDS and _text(first) != _text(second):
            between = content[first.end_byte : second.start_byte]
            yield Edit(first.start_byte, second.end_byte, _text(second) + between + _text(first))
