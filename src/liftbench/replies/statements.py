"""Finds the places where a reply says what its answer is."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from liftbench.replies.code_blocks import code_blocks
from liftbench.replies.typography import plain

_NOUN = r"(?:answer|(?:correct|right|best) (?:option|choice))"
_MARK = re.compile(
    # Any other "####" begins a Markdown heading, as in "#### Step 1" and "#### 1. Add".
    r"(?P<hashes>####(?!#)(?![ \t*(]*\d+[.):]+\** +\w)"
    r"(?:(?=[ \t*<(]*-?\W?\d)|(?P<words>)(?![ \t*]*(?:final )?answer)(?=.{0,500}+\s*+\Z)))"
    r"|(?P<box>\\(?:boxed|fbox)\{)"
    r"|(?P<tag><(?:final_)?answer>|<\|begin_of_box\|>)"
    rf"|(?<![a-z]){_NOUN}[*_]*(?:[ \t]*[:=]| (?:to (?:the|this|your) \w+ )?"
    r"(?:is(?! based\b)|(?P<modal>would|should|must) be)\b)"
    rf"|^[#*_ \t]{{0,12}}(?:final |correct )?{_NOUN}[*_]* +- "
    r"|(?P<heading>^[#*_ \t]{0,12}(?:final )?answer[*_ \t]*$)"
    r'|"(?:final_)?answer" ?:'  # In JSON that is broken, or has text around it.
    r"|答案(?:是|为|[ \t]*:)",
    re.IGNORECASE | re.MULTILINE,
)
_END_OF_TAG = re.compile(r"</(?:final_)?answer>|<\|end_of_box\|>", re.IGNORECASE)
_REJECTED = re.compile(
    r"\b(?:wrong|incorrect|mistaken|false|tempting|naive|trap)[^\w.!?]+(?:but \w+ )?$",
    re.IGNORECASE,
)
_IN_PASSING = re.compile(
    r"\b(?:common|frequent|popular|intuitive|(?<!only )possible|alternative|another|other"
    r"|previous|earlier|original|initial|first|second|next|their)[^\w.!?]+(?:best )?$"
    r"|\b(?:if|whether|unless|suppose|assume|assuming|otherwise,?"
    r"|(?:might|may|could|would|often|people|some|many) (?:think|say|assume|believe|guess))"
    r" (?:that )?the (?:\w+ )?$"
    r"|\bif\b[^.!?\n]*\binstead\b[^.!?\n]*$",
    re.IGNORECASE,
)
_SUPPOSITION = re.compile(r"\bif\b[^.!?\n]*\b(?:were|had(?! to\b))\b[^.!?\n]*$", re.IGNORECASE)
# As after "the answer must be" in "less than 20" and "9 if she had more".
_CONDITION = re.compile(r"(?!option |choice )[a-z]+ |.*\bif\b")
_TAKEN_BACK = re.compile(r"\b(?:but|however|yet|actually|wait)\b", re.IGNORECASE)
_SENTENCE_OF_NUMBERS = re.compile(r"[A-Z][a-z]+ \D*+\d[\d.,]*+\D++\d")
_ANSWER_KEYS = ("final_answer", "finalanswer", "answer", "result", "choice")
_LOOK_BACK = 100
_MAX_STATEMENTS = 20
_MAX_CHARACTERS = 10_000


class Weight(IntEnum):
    """How firmly a statement gives the reply's answer."""

    IN_PASSING = 0
    """As in "one might think the answer is 3"."""
    STATED = 1
    FORMATTED = 2
    """A form that prompts ask for. It outranks "the answer is" in a closing remark."""


@dataclass(frozen=True)
class Statement:
    """A place where a reply says what its answer is."""

    text: str
    """What the box, the tag or the field holds, or else the rest of the line."""
    weight: Weight
    position: int


def statements(reply: str) -> list[Statement]:
    """The reply's statements, likeliest first: by weight, then later before earlier.

    A later one comes first because a reply may correct itself.
    """
    text = plain(reply)
    found = list(_in_json(text))
    for mark in list(_MARK.finditer(text))[-_MAX_STATEMENTS:]:
        if mark["words"] is not None and any(each.weight > Weight.IN_PASSING for each in found):
            continue  # After an answer, a last line such as "#### Checked twice" is a heading.
        rest = text[mark.end() : mark.end() + _MAX_CHARACTERS]
        before = text[max(mark.start() - _LOOK_BACK, 0) : mark.start()].rpartition("\n")[2]
        if mark["box"]:
            said, weight = inside_braces(rest) or _first_line(rest), Weight.FORMATTED
        elif mark["tag"]:
            said, weight = _END_OF_TAG.split(rest)[0].strip(), Weight.FORMATTED
        elif mark["hashes"]:
            said, weight = _first_line(rest), Weight.FORMATTED
        elif _REJECTED.search(before):
            continue
        else:
            said = _first_line(rest)
            weight = Weight.IN_PASSING if _is_in_passing(mark, before, rest) else Weight.STATED
        found.append(Statement(said, weight, mark.start()))
    return sorted(found, key=lambda each: (each.weight, each.position), reverse=True)


def _is_in_passing(mark: re.Match[str], before: str, rest: str) -> bool:
    if mark["heading"]:  # The first number of "Tom has 3 boxes of 5, so 15" is not the answer.
        return _SENTENCE_OF_NUMBERS.match(_first_line(rest)) is not None
    if mark["modal"] and (_SUPPOSITION.search(before) or _CONDITION.match(_first_line(rest))):
        return True
    if before.lower().endswith(("obvious ", "your ")):
        return _TAKEN_BACK.search(rest) is not None
    return _IN_PASSING.search(before) is not None


def inside_braces(text: str) -> str | None:
    """The text up to the brace that closes one which was opened just before `text`."""
    depth = 1
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    return None


def _first_line(rest: str) -> str:
    """The first line with content after a label, skipping a code fence or a formula's opening."""
    rest = re.sub(r"\A:?[*_]*:?(?=\s)|\A:", "", rest)
    lines = (line.strip() for line in rest.split("\n"))
    return next((line for line in lines if not re.fullmatch(r"|```\w*|\$\$|\\\[", line)), "")


def _in_json(text: str) -> Iterator[Statement]:
    """The answer in a JSON object that is the whole reply, its last line or its last code block."""
    last_line = text.strip().rpartition("\n")[2]
    for candidate in (text, last_line, *(block.code for block in code_blocks(text)[-1:])):
        if not candidate.lstrip().startswith("{"):
            continue
        try:
            data = json.loads(candidate, parse_float=str, parse_int=str, strict=False)
        except (ValueError, RecursionError):
            continue
        fields = {re.sub(r"\W", "_", key.lower()): value for key, value in data.items()}
        value = next((fields[key] for key in _ANSWER_KEYS if key in fields), None)
        if isinstance(value, str | bool):
            # A tool's result that is quoted on the way to the answer must not outrank it.
            weight = Weight.FORMATTED if candidate in (text, last_line) else Weight.STATED
            position = text.rfind(candidate.strip()) + len(candidate.strip())
            is_last = not text[position:].strip("`~ \n")
            if is_last or "result" not in fields:
                yield Statement(str(value), weight, position)
            return
