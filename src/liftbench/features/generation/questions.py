"""Checks a proposed question: by execution, against a guess, and by a second solution."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

from liftbench.core.journal import Journal
from liftbench.core.tool import Tool
from liftbench.features.generation.asking import Generator
from liftbench.features.generation.data import Data, DataError, shown
from liftbench.features.generation.drafts import UnfitDraftError
from liftbench.features.generation.proposals import Proposal
from liftbench.replies.numbers import final_number, parse_number
from liftbench.replies.phrases import mentions
from liftbench.state.records import plain_number
from liftbench.state.reference import ReferenceCall, make_calls
from liftbench.state.threads import in_thread

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|--.*|[()]|\w+""")
_TIE_BREAKERS = ("1", "1 DESC", "2", "2 DESC")
_ENDING = "End your reply with one line: `Answer: ` and the answer alone."
_GUESS = f"You cannot see the data that this question is about. Give your best guess.\n\n{{}}\n\n{_ENDING}"
_SOLVE = f"Answer this question from the data, using your tools.\n\n{{}}\n\n{{}}\n\n{_ENDING}"


async def answer_by_sql(proposal: Proposal, data: Data, other_copy: Data) -> str:
    """Runs the proposal's query, and returns its answer if that is stable and unambiguous.

    It must agree with the proposed answer, which only shows what its author meant.
    """
    if len(proposal.sql) > 1:
        raise UnfitDraftError("malformed", "it has more than one query")
    try:
        rows = await in_thread(data.query, proposal.sql[0])
        again = await in_thread(other_copy.query, proposal.sql[0], backwards=True)
    except DataError as error:
        raise UnfitDraftError("does not run", error) from None
    answers = [_only_value(each) for each in (rows, again)]
    if answers[0] is None:
        raise UnfitDraftError("does not run", f"it gives {shown(rows[:3])}, and not one value")
    if answers[0] != answers[1]:
        raise UnfitDraftError("unstable", f"it gives {answers[0]}, and then {answers[1]}")
    for variant in _with_ties_broken(proposal.sql[0]):
        with suppress(DataError):  # The query may have no second column to order by.
            if (other := _only_value(await in_thread(data.query, variant))) != answers[0]:
                raise UnfitDraftError("unstable", f"{answers[0]} is tied with {other}")
    if not _is_same(proposal.answer or "", answers[0]):
        raise UnfitDraftError("wrong answer", f"the data gives {answers[0]}, not {proposal.answer}")
    if _as_number(answers[0]) is None:
        await _refuse_part_of_another(answers[0], data)
    return answers[0]


async def _refuse_part_of_another(answer: str, data: Data) -> None:
    """Refuses an answer that is part of another value in the same column or field.

    A reply passes if it holds the answer, so "Heavy Metal" would pass for "Metal".
    """
    with suppress(DataError):
        for other in await in_thread(data.values_around, answer):
            if other.strip().casefold() != answer.casefold() and mentions(other, answer):
                raise UnfitDraftError("ambiguous", f"the wrong answer {other!r} would pass too")


def _with_ties_broken(sql: str) -> Iterator[str]:
    """Yields variants of the query with one more term to order by before a LIMIT.

    A variant gives another result only if there is a tie.
    """
    is_ordered = [False]  # It has an item for each pair of parentheses that is open.
    for token in _TOKEN.finditer(sql):
        match token[0].lower():
            case "(":
                is_ordered.append(False)
            case ")" if is_ordered[1:]:
                is_ordered.pop()
            case "order":
                is_ordered[-1] = True
            case "limit":
                start = f"{sql[: token.start()]}\n{',' if is_ordered[-1] else 'ORDER BY'}"
                yield from (f"{start} {term} {sql[token.start() :]}" for term in _TIE_BREAKERS)


def _only_value(rows: list[list[object]]) -> str | None:
    if len(rows) != 1 or len(rows[0]) != 1 or isinstance(value := rows[0][0], bytes | None):
        return None
    if isinstance(value, float | Decimal):
        return format(Decimal(str(plain_number(float(value)))), "f")
    return str(value).strip() or None


def _is_same(proposed: str, computed: str) -> bool:
    number = _as_number(computed)
    return proposed.casefold() == computed.casefold() or (
        number is not None and parse_number(proposed) == number
    )


def _as_number(answer: str) -> Fraction | None:
    """The answer as a number, or None unless it is a plain one, as in grading. 007 is a code."""
    return Fraction(answer) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", answer) else None


async def check_calls(proposal: Proposal, tools: Sequence[Tool], others: Sequence[Tool]) -> None:
    """Refuses a proposal whose calls fail, or are unstable when they are made a second time.

    `others` are the same tools, on other connections.
    """
    calls = [ReferenceCall(each.tool, each.arguments) for each in proposal.calls]
    results = []
    for each in (tools, others):
        if fault := await make_calls(calls, each, {}, journal := Journal()):
            raise UnfitDraftError("does not run", fault)
        results.append("\n".join(event["result"] for event in journal.events))
    # Results may differ in a time or a request's id, which does no harm if both hold the answer.
    if results[0] != results[1] and not all(mentions(r, proposal.answer or "") for r in results):
        raise UnfitDraftError("unstable", "its calls gave other results the second time")


async def refuse_guess(generator: Generator, question: str, answer: str) -> None:
    if _passes(await generator.ask(_GUESS.format(question)), answer):
        raise UnfitDraftError("guessable", "the model gave the answer without any data")


async def require_second_solution(
    generator: Generator, question: str, answer: str, about: str, tools: Sequence[Tool]
) -> None:
    """Has the model answer the question anew, and refuses the draft if the answers differ.

    The solver is shown neither the first solution nor its answer.
    """
    reply = await generator.ask(_SOLVE.format(question, about), tools)
    if not _passes(reply, answer):
        raise UnfitDraftError("second solution disagrees", f"not {answer}, but {reply[-150:]!r}")


def _passes(reply: str, answer: str) -> bool:
    last = reply.rpartition("Answer:")[2]
    if (number := _as_number(answer)) is None:
        return mentions(last, answer)
    return bool((found := final_number(reply)) and found.value == number)
