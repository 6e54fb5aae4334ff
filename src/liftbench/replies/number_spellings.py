"""Rewrites the ways in which models spell a number as digits, a point, commas and `e`."""

import re
import unicodedata

from liftbench.replies.typography import plain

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
