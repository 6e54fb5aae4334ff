"""Finds the blocks of code in a reply."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_OPENING = re.compile(r"([ \t]*)(`{3,}(?!.*`)|~{3,}(?!.*~))(.*)")
# Markdown wants a fence on a line of its own, but models also write "Here it is: ```python".
_OPENING_AFTER_TEXT = re.compile(r"()[^`]*(`{3,})([\w+#-]+)\s*")
_TAGGED = re.compile(r"\s*(?:<code>(.*)</code>|\[PYTHON\](.*)\[/PYTHON\])\s*", re.DOTALL)
_NOT_PROGRAMS = frozenset({"text", "txt", "plaintext", "output", "console", "log"})
_MAX_CLOSING_INDENT = 3


@dataclass(frozen=True)
class CodeBlock:
    code: str
    info: str = ""
    """The text after the opening fence: the language, and perhaps a file's name."""
    caption: str = ""
    """The last line of text above the block."""
    is_indented: bool = False
    """Whether its fence and its lines are indented, as in a list."""

    @property
    def language(self) -> str:
        return "".join(self.info.lower().split()[:1])


def code_blocks(reply: str) -> list[CodeBlock]:
    """The reply's code blocks, in order. One that is never closed ends with the reply."""
    blocks, caption = [], ""
    lines = iter(reply.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if opening := _OPENING.fullmatch(line) or _OPENING_AFTER_TEXT.fullmatch(line):
            indent, fence, info = opening.groups()
            code = "".join(f"{each}\n" for each in _until_closed(lines, fence, len(indent)))
            caption = line[: opening.start(2)].strip() or caption
            blocks.append(CodeBlock(code, info.strip(), caption, bool(indent)))
            caption = ""
        elif line.strip():
            caption = line
    if not blocks and (tagged := _TAGGED.fullmatch(reply)):
        return [CodeBlock(tagged[1] or tagged[2] or "")]
    return blocks


def programs(reply: str) -> list[CodeBlock]:
    """The blocks without those that show a program's output, unless there are no others."""
    blocks = code_blocks(reply)
    return [block for block in blocks if block.language not in _NOT_PROGRAMS] or blocks


def _until_closed(lines: Iterator[str], fence: str, indent: int) -> Iterator[str]:
    """Yields a code block's lines up to its closing fence.

    The code may hold fences of its own, as in a docstring or a template of Markdown.
    """
    in_long_string = False
    for line in lines:
        bare, depth = line.strip(), len(line) - len(line.lstrip())
        is_fence = bare.startswith(fence) and not bare.strip(fence[0])
        if is_fence and not in_long_string and depth <= indent + _MAX_CLOSING_INDENT:
            return
        code = line.rstrip().removesuffix(fence)
        ends_in_fence = code != line.rstrip() and code.strip() and fence[0] not in code
        if ends_in_fence and not in_long_string and not bare.startswith(("#", "//", "*")):
            yield code
            return
        in_long_string ^= len(re.findall(r"(?<!['\\])\"\"\"", line)) % 2 == 1
        yield line
