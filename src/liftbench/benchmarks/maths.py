"""MATH, by Hendrycks et al."""

import re
from dataclasses import dataclass

from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.graders.answers import NO_ANSWER, verdict
from liftbench.replies.statements import inside_braces
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.questions import answer_task, first_of, has
from liftbench.tasks.rows import Row

_FORMAT = r"Solve the problem, and put the final answer, in its simplest form, in \boxed{}."
_RESPELLED = {"\n": "", "\\!": "", "\\\\": "\\", "tfrac": "frac", "dfrac": "frac"}
_DROPPED = ("\\left", "\\right", "^{\\circ}", "^\\circ", "\\$")
_UNITS = "\\text{ "
_WHOLE_FRACTION = re.compile(r"(0|-?[1-9][0-9]*)/(0|-?[1-9][0-9]*)")
_BARE_FRACTION = re.compile(r"\\frac([^{])(?:(?=\{)|(.))")


def _task(row: Row) -> Task:
    solution = row.text("solution")
    target = row.text("answer") if has(row, "answer") else last_box(solution)
    if target is None:
        raise row.error(r"'solution' has no \boxed{} answer")
    prompt = f"{row.text('problem').strip()}\n\n{_FORMAT}"
    return answer_task(f"math_{row.index}", prompt, Boxed(target), solution)


MATH = Benchmark(
    name="math",
    summary="5,000 competition problems, graded on the boxed answer",
    dataset="DigitalLearningGmbH/MATH-lighteval",
    columns=("problem", "solution"),
    to_task=_task,
    filters={"difficulty": "level", "category": lambda row: first_of(row, "type", "subject")},
    card=Card(
        makers="Hendrycks et al.",
        size="5,000 problems. `dataset: HuggingFaceH4/MATH-500` picks OpenAI's 500",
        metric=r"Accuracy. The last `\boxed{}` is compared as text once its LaTeX is tidied, so "
        r"`\dfrac12` is `0.5`, but `1+x` is not `x+1`",
        licence="MIT",
        checked="On real rows: all 500 solutions of MATH-500 pass, and no empty answer does. "
        "Their answers are tidied as by the makers' code",
        departures=(
            "No worked examples are shown.",
            "A reply that is nothing but the answer needs no box.",
        ),
    ),
)


def last_box(text: str) -> str | None:
    start = text.rfind("\\boxed")
    if start < 0 and (start := text.rfind("\\fbox")) < 0:
        return None
    rest = text[start:].removeprefix("\\boxed").removeprefix("\\fbox").lstrip()
    if not rest.startswith("{"):
        return rest[0] if re.match(r"\w(?!\w)", rest) else None
    return inside_braces(rest[1:])


def tidy(answer: str) -> str | None:
    """Normalise LaTeX by the makers' rule. Returns None where that rule gives up."""
    for old, new in {**_RESPELLED, **dict.fromkeys(_DROPPED, "")}.items():
        answer = answer.replace(old, new)
    if answer.count(_UNITS) > 1:
        return None
    answer = answer.partition(_UNITS)[0].replace("\\%", "")
    answer = re.sub(r"(^|[ {])\.", r"\g<1>0.", answer)
    name, *values = answer.split("=")
    if len(values) == 1 and len(name) <= len("x "):
        answer = values[0]
    answer = re.sub(r"\\sqrt([^{])", r"\\sqrt{\1}", answer).replace(" ", "")
    answer = _BARE_FRACTION.sub(
        lambda found: "\\frac" + "".join(f"{{{part}}}" for part in found.groups() if part), answer
    )
    found = _WHOLE_FRACTION.fullmatch("1/2" if answer == "0.5" else answer)
    return f"\\frac{{{found[1]}}}{{{found[2]}}}" if found else answer


@dataclass(frozen=True)
class Boxed(Grader):
    """Passes if the reply's last boxed answer, or else all of it, is the target after `tidy`."""

    target: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if (answer := last_box(work.reply)) is None:
            bare = work.reply.strip().strip("$")
            return verdict(True, bare) if bare and self._is_target(bare) else NO_ANSWER
        return verdict(self._is_target(answer), answer)

    def _is_target(self, answer: str) -> bool:
        tidied = tidy(answer)
        return answer == self.target or (tidied is not None and tidied == tidy(self.target))
