"""WebArena's three evaluators, as its makers define them. A task must pass all that it has."""

import html
import json
import re
from dataclasses import dataclass
from importlib.util import find_spec
from urllib.parse import parse_qs, urlparse

from liftbench.core.errors import TrialError, missing_extra
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.text import shorten
from liftbench.graders.judge import Judge

OR = " |OR| "
_MARK = re.compile(r"^[ \t*_#>]*(?:final )?answer[*_]*:[*_]*", re.IGNORECASE | re.MULTILINE)
_SAME_ANSWER = (
    "It means the same as the reference, in whatever words. The reference may be one of several "
    "parts of a full answer. N/A means that the task cannot be done. Partly right is a fail."
)
_SAME_REASON = (
    "The task cannot be done, for the reason that the reference gives. The reply must report a "
    "reason that agrees with it, if only by implication."
)


def _clean(text: str) -> str:
    text = text.strip()
    is_quoted = text[:1] in ("'", '"') and text.endswith(text[0])
    return (text[1:-1] if is_quoted else text).lower()


def _words(text: str) -> list[str]:
    """NLTK's word_tokenize, without the trained sentence model that it would download."""
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

    sentences = PunktSentenceTokenizer().tokenize(text)
    return [word for each in sentences for word in NLTKWordTokenizer().tokenize(each)]


@dataclass(frozen=True)
class Answer:
    """What the reply must say: an exact text, phrases, meanings, or that the task is impossible."""

    exact: str | None = None
    phrases: tuple[str, ...] = ()
    meanings: tuple[str, ...] = ()
    """A judge compares the answer with each."""
    why_impossible: str | None = None

    async def is_met(self, given: str, intent: str, grading: Grading) -> bool:
        async def judged(target: str, rubric: str) -> bool:
            return (await Judge(intent, target, rubric).grade(Work(given), grading)).passed

        given = _clean(given)
        text = _clean(given)  # The makers take off two pairs of quotes.
        if self.why_impossible is not None:
            return text == "n/a" or await judged(self.why_impossible, _SAME_REASON)
        if self.exact is not None and text != _clean(self.exact):
            return False
        phrases = [_clean(each) for each in self.phrases]
        is_one_character = [len(each) for each in phrases] == [1]  # So that 0 is not found in 10.
        within = _words(text) if is_one_character else text
        if not all(each in within for each in phrases):
            return False
        for meaning in self.meanings:
            if not await judged(meaning, _SAME_ANSWER):
                return False
        return True


def is_at(url: str, wanted: str) -> bool:
    """Whether the URL contains a wanted host and path, and has the wanted query parameters.

    `wanted` may list alternatives, and a parameter may have its value from any of them.
    """
    try:
        given = urlparse(url.rstrip("/"))
    except ValueError:
        return False
    options = [urlparse(each.rstrip("/")) for each in wanted.split(OR)]
    values: dict[str, set[str]] = {}
    for option in options:
        for name, found in parse_qs(option.query).items():
            values.setdefault(name, set()).update(found)
    query = parse_qs(given.query)
    return any(each.netloc + each.path in given.netloc + given.path for each in options) and all(
        allowed.intersection(query.get(name, ())) for name, allowed in values.items()
    )


@dataclass(frozen=True)
class Content:
    """What one check of a page must find."""

    exact: str | None = None
    phrases: tuple[str, ...] = ()

    def is_met(self, found: str) -> bool:
        text = _clean(html.unescape(found))
        if self.exact is not None:
            return text == _clean(self.exact)
        return all(any(_clean(one) in text for one in each.split(OR)) for each in self.phrases)


@dataclass(frozen=True)
class WebChecks(Grader):
    intent: str
    answer: Answer | None = None
    url: str | None = None
    contents: tuple[Content, ...] = ()
    """One for each of the browser's page checks."""

    def check(self) -> None:
        if not (find_spec("playwright") and find_spec("nltk")):
            raise missing_extra("webarena", "WebArena")

    async def grade(self, work: Work, grading: Grading) -> Grade:
        given = _MARK.split(work.reply)[-1].strip()
        shown = shorten(given, 500) if self.answer else None
        if self.url or self.contents:
            if not work.files:
                raise TrialError("grader_error", "what the browser showed was not kept")
            seen = json.loads(work.files)
            if self.url and not is_at(seen["url"], self.url):
                return Grade(False, "wrong_page", shown, f"it ended at {seen['url'][:500]}")
            if len(seen["found"]) != len(self.contents):
                raise TrialError("grader_error", "the task has changed since its trial; run again")
            pairs = zip(self.contents, seen["found"], strict=True)
            for number, (content, found) in enumerate(pairs, 1):
                if not content.is_met(found):
                    detail = f"check {number} found {shorten(found, 300)!r}"
                    return Grade(False, "wrong_content", shown, detail)
        if self.answer and not await self.answer.is_met(given, self.intent, grading):
            return Grade(False, "wrong_answer" if given else "no_answer", shown)
        return Grade(True, extracted=shown)
