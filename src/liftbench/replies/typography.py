"""Undoes the ways of writing that make no difference to a reader."""

import re
import unicodedata

_PLAIN = str.maketrans(
    {
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d", "-"),
        # An em dash parts two words, where a hyphen would join them.
        **dict.fromkeys("\u2014\u2015", " - "),
        **dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u2032", "'"),
        **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb", '"'),
        **dict.fromkeys("\u00a0\u2007\u2009\u200a\u202f\u3000", " "),
        **dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", ""),
        "\uff1a": ":",
    }
)
_ESCAPED_IN_MARKDOWN = re.compile(r"\\([_*#.$%&|~-])")
_LATEX_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:bf|rm|it)|mbox)\{([^{}]*)\}")
# "[7]" after "is" or a colon is the answer itself.
_CITATION = re.compile(
    r"(?:(?<=[^\s:=])(?<!\bis)(?<!\bare) ?|(?<=\]))"
    r"\[\^?\d{1,3}(?:[,-] ?\d{1,3}){0,9}\](?:\([^()\s]{0,2000}\))?"
    r"| ?【[^【】\n]{0,80}†[^【】\n]{0,80}】"
)


def plain(text: str) -> str:
    """The text with ASCII hyphens, quotes and spaces, and without invisible characters."""
    return (text if text.isascii() else text.translate(_PLAIN)).replace("\r\n", "\n")


def normalized(text: str) -> str:
    """Like `plain`, and also with single spaces and one spelling of each accented or wide letter."""
    return " ".join(unicodedata.normalize("NFKC", plain(text)).split())


def fold(text: str) -> str:
    """A form in which two texts can be compared, whatever their letter case."""
    return normalized(text).casefold()


def without_markup(text: str) -> str:
    """The text without Markdown's emphasis and escapes, and LaTeX's commands for plain text."""
    text = _LATEX_TEXT.sub(r"\1", re.sub(r"\*{2,}|`", "", text))
    return _ESCAPED_IN_MARKDOWN.sub(r"\1", text)


def without_citations(text: str) -> str:
    return _CITATION.sub("", text)
