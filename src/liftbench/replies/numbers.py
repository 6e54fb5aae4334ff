"""Finds the number that a reply gives as its answer, in any of the ways that models spell one."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from liftbench.replies.statements import Weight, statements
from liftbench.replies.typography import plain, without_citations

SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_ABBREVIATED_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_SMALL_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {
    **{word: value for value, word in enumerate(_SMALL_WORDS.split())},
    **{word: 10 * tens for tens, word in enumerate(_TENS_WORDS.split(), 2)},
}
_WORD = rf"(?:{'|'.join([*_WORDS, 'hundred', *SCALES])})\b"
# A number in words counts only where a value is expected, since "one" is mostly no answer.
_IN_WORDS = re.compile(
    rf"(?:^[*\s]*|\b(?:is|are|was|were|has|have) \**)"
    rf"(?P<words>(?=(?:{'|'.join(_WORDS)})\b){_WORD}(?:(?:[ -]| and ){_WORD}){{0,20}}+)"
    r"(?![ -](?:of|or|way|thing|might|could|can|cannot|would|must|half|third|quarter|point)s?\b)",
    re.IGNORECASE,
)
_OTHER_DIGITS = re.compile(r"(?![0-9])\d")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_TIMES = r"(?:[x*\u00d7\u00b7\u22c5]|\\times|\\cdot)"
_LATEX_SPACE = r"(?: |\\[,;! ]){0,3}"
_EXPONENT = r"(?:\^|\*\*)(?:[{(]([-+]?\d{1,3})[})]|([-+]?\d{1,3})(?!\.?\d))"
_TIMES_POWER_OF_TEN = re.compile(rf"(?<=\d){_LATEX_SPACE}{_TIMES}{_LATEX_SPACE}10{_EXPONENT}")
_POWER_OF_TEN = re.compile(rf"(?<![\d.,])10{_EXPONENT}")
_NARROW_GROUPING = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\[, ]|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
_OTHER_GROUPING = re.compile(
    r"(?<![\d.,])(?<!\d )[1-9]\d{0,2}(?:(?:[ ']\d{3}){1,9}|(?:,\d\d){1,9},\d{3})(?![\d/-]| \d)"
)
_DECIMAL_COMMA = re.compile(r"(?<![\d.,(\[])(\d{1,3}(?:\.\d{3}){1,9}|\d{1,20}),(\d\d?)(?![.,]?\d)")
_ABBREVIATED_MONEY = re.compile(r"([$€£]\d[\d.,]{0,20})(k|m|bn?)\b", re.IGNORECASE)
_UNSIGNED = (
    r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d{1,3}(?!\d))?|(?<![\w.])\.\d+"
)
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹])"
# A hyphen after a word or a bracket is a dash or a subtraction, not a minus sign.
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)\]-])-{_CURRENCY}?)?(?<![\d^])(?<!\^[{{-])(?<!\^\{{-)(?P<whole>{_UNSIGNED})"
    r"(?:(?: (?P<part>\d+))?/(?P<divisor>\d+)(?![\d/]))?"
    rf"(?: (?P<scale>{'|'.join(SCALES)})\b)?",
    re.ASCII | re.IGNORECASE,
)
# What makes a number only a part of the value: 2^8, 2\sqrt{3}, 2π.
_GOES_ON = re.compile(r"\s?(?:\^(?!\{?\\circ)|\\(?:sqrt|pi)\b|[√π²³])")
_PERCENT = re.compile(r" ?(?:\\?%|per ?cent\b)")
_GSM8K_ENDING = re.compile(r"^A:(.*+)\s*\Z", re.MULTILINE)
_BOLD = re.compile(r"\*\*([^*\d\n]*+\d[^*\n]*+)\*\*(?![^\n]*=)")
_AROUND_AN_ANSWER = re.compile(rf"\+?{_CURRENCY}? ?\0(?: ?[%€£¥₹$°]| [^\W\d_][^\d]*)?\.?")
_HEDGE = re.compile(r"(?:not|either|between)\b|\W*[\d.,]+\W* or \W*\d", re.IGNORECASE)
_ARITHMETIC = re.compile(r"(?:[\d\s.,+*/x\u00d7\u00f7^()$-]|\\(?:times|cdot|div))+=")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
# Digits that a reader would not take for the answer while there is any other number.
_BESIDE_THE_POINT = re.compile(
    r"https?://\S+"
    r"|^[ \t*_>-]{0,8}(?:\[\^?\d+\]:? \D|(?i:sources?|references?|confidence)[*_]*:).*"
    r"|\b(?i:confidence)\b[^\d\n.]{0,12}[\d.]+|\b[\d.]{1,6}% (?:confiden|sure|certain)"
    # Names such as CO2, H2O, GPT-4 and m2.
    r"|\b(?!(?:USD|EUR|GBP|INR|JPY|Rs|x)\d)(?:[A-Za-z]{1,12}|[A-Z]{2,12}-)\d[\w.]*"
    rf"|\b\d{{4}}-\d\d-\d\d|\b(?i:as of) (?:{_MONTH} )?(?:\d\d?, )?\d{{4}}\b"
    r"|\b(?:per|out of) \d[\d,]*\b(?=(?: [a-z]+){0,2}[.*]*$)"
    r"|\b(?:to|rounded to) \d (?:decimal|significant|d\.?p\b)",
    re.MULTILINE | re.ASCII,
)
# "It is 7 (3 + 4)" ends in a remark, but "add them (3 + 4 = 7)" ends in the answer.
_REMARK = re.compile(
    r"(?<=[\w%*.$]) \((?!which|so\b|-?\$?[\d.,]+\))(?:(?:because|since) [^()\n]*|[^()=\n]*)\)"
    r"(?=[.*\s]*$)"
)
_MAX_DIGITS = 400
_MAX_LINE = 2000


def respelled(text: str) -> str:
    """Undoes typography and LaTeX, which can be read in only one way."""
    text = plain(_NARROW_GROUPING.sub(",", text)).replace("\\$", "$")
    text = _OTHER_DIGITS.sub(lambda digit: str(unicodedata.digit(digit[0])), text)
    text = re.sub("(?<=10)[⁻⁺]?[⁰¹²³⁴-⁹]+", lambda up: "^" + up[0].translate(_SUPERSCRIPTS), text)
    text = _TIMES_POWER_OF_TEN.sub(lambda power: f"e{power[1] or power[2]}", text)
    text = _POWER_OF_TEN.sub(lambda power: f"1e{power[1] or power[2]}", text)
    text = re.sub(r"(?<=\d)(?=\\[dt]?frac|[¼-¾⅐-⅞])", " ", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda part: unicodedata.normalize("NFKC", part[0]), text)
    text = re.sub(r"\\[dt]?frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r"\1\2/\3\4", text)
    return text.replace("\u2044", "/")


def respelled_reply(text: str) -> str:
    """Like `respelled`, but an ambiguous spelling gets its likelier reading."""
    text = _OTHER_GROUPING.sub(lambda number: re.sub(r"\D", "", number[0]), respelled(text))
    text = _DECIMAL_COMMA.sub(lambda number: f"{number[1].replace('.', '')}.{number[2]}", text)
    text = _ABBREVIATED_MONEY.sub(lambda m: f"{m[1]} {_ABBREVIATED_SCALES[m[2].lower()]}", text)
    text = re.sub(r"(?<=\d):00(?= ?[ap]\.?m\b)", "", text, flags=re.IGNORECASE)
    return re.sub(r"\b(?:(?<![Ff]alse )[Nn]egative |(?<=is )minus )(?=\$?\d)", "-", text)


def in_digits(text: str) -> str:
    """Turn "forty-two" into 42 if it opens the text or follows "is", and no digits give the answer."""
    found = None if re.search(r"\d", text) else _IN_WORDS.search(text)
    if found is None:
        return text
    total = group = 0
    for word in re.findall(_WORD, found["words"].lower()):
        if word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + _WORDS[word]
    return f"{text[: found.start('words')]}{total + group}{text[found.end() :]}"


@dataclass(frozen=True)
class ReadNumber:
    """A number that was found in a reply, with its text."""

    text: str
    value: Fraction
    is_percentage: bool = False


def parse_number(text: str) -> Fraction | None:
    """Read a known answer: one number, with at most a currency or a unit. `Jan-02` and `5k` are not."""
    text = respelled(text).strip()
    found = _NUMBER.search(text)
    if found and _AROUND_AN_ANSWER.fullmatch(text.replace(found[0], "\0", 1)):
        return _value(found)
    return None


def final_number(reply: str) -> ReadNumber | None:
    """The number that the reply states as its answer. If it states none, its last number."""
    text = respelled_reply(reply)
    for said in _stated(text):
        said = _after_arithmetic(said.lstrip("* "))
        if _HEDGE.match(said[:200]):
            return None
        if found := _first_number(said):
            return _read(found)
    found = _unmarked_number(text)
    return _read(found) if found else None


def _stated(text: str) -> Iterator[str]:
    found = [each for each in statements(text) if each.weight > Weight.IN_PASSING]
    yield from (each.text for each in found if each.weight == Weight.FORMATTED)
    yield from _GSM8K_ENDING.findall(text)
    yield from (each.text for each in found if each.weight == Weight.STATED)


def _after_arithmetic(said: str) -> str:
    """The text after any leading arithmetic: "18" of "9 * 2 = 18"."""
    start = 0
    while working := _ARITHMETIC.match(said, start, start + 200):
        start = working.end()
    return said[start:]


def _first_number(said: str) -> re.Match[str] | None:
    said = in_digits(said)
    if not _NUMBER.match(said.lstrip("$ ")) and (bold := _BOLD.search(said[:_MAX_LINE])):
        said = bold[1]
    return _NUMBER.search(_to_the_point(said)) or _NUMBER.search(said)


def _unmarked_number(text: str) -> re.Match[str] | None:
    lines = [line for line in _to_the_point(text).split("\n") if line.strip()]
    with_digits = [line for line in lines if _NUMBER.search(line)]
    if not with_digits:
        return _last(text) or _last(in_digits("".join(lines[-1:])))
    # An answer that stands alone at the top is followed by its reasons.
    is_on_top = _stands_alone(lines[0]) and not any(map(_stands_alone, with_digits[1:]))
    line = lines[0] if is_on_top else with_digits[-1]
    if len(line) > _MAX_LINE:
        return _last(line)
    bold = [each for each in _BOLD.findall(line) if parse_number(each) is not None]
    return _last(bold[-1] if bold else _REMARK.sub("", line)) or _last(line)


def _stands_alone(line: str) -> bool:
    return re.fullmatch(r"[*$€£ ]*-?[\d,]*\.?\d+[%*$ ]*", line[:_MAX_DIGITS]) is not None


def _to_the_point(text: str) -> str:
    return without_citations(_BESIDE_THE_POINT.sub("", text))


def _last(text: str) -> re.Match[str] | None:
    return next(iter(deque(_NUMBER.finditer(text), maxlen=1)), None)


def _read(found: re.Match[str]) -> ReadNumber | None:
    if (value := _value(found)) is None:
        return None
    is_percentage = _PERCENT.match(found.string, found.end()) is not None
    return ReadNumber(re.sub("[,$€£]", "", found[0]), value, is_percentage)


def _value(found: re.Match[str]) -> Fraction | None:
    if len(found[0]) > _MAX_DIGITS or _GOES_ON.match(found.string, found.end()):
        return None
    value = Fraction(found["whole"].replace(",", ""))
    if found["divisor"]:
        if not (divisor := int(found["divisor"])):
            return None
        value = value + Fraction(int(found["part"]), divisor) if found["part"] else value / divisor
    value *= SCALES.get((found["scale"] or "").lower(), 1)
    return -value if found["minus"] else value
