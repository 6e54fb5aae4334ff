"""Takes a model's thinking out of its reply, where the endpoint left it in the text."""

import re

_TAG_NAME = r"(?:\w{1,8}:)?(?:think|thinking|thought|reasoning|scratchpad)"
_OPENING = rf"<{_TAG_NAME}>|\[THINK\]|◁think▷|<\|channel>thought|<\|begin_of_thought\|>"
_CLOSING = r"\[/THINK\]|◁/think▷|<channel\|>|<\|end_of_thought\|>"
_OPENS_BLOCK = re.compile(rf"^[ \t]*(?:{_OPENING})", re.MULTILINE)
_CLOSES_BLOCK = re.compile(rf"</{_TAG_NAME}>|{_CLOSING}")
# Chat templates open only these tags. One that is followed by a quote is being talked about.
_CLOSES_TEMPLATES_BLOCK = re.compile(
    rf"(?:</(?:\w{{1,8}}:)?think>|{_CLOSING})(?![`\"'][ ,.)\]:\n])"
)
# The channels of gpt-oss, with their special tokens or after a server has dropped those.
_ANALYSIS_CHANNEL = re.compile(
    r"\s*(?:(?:<\|start\|>assistant)?<\|channel\|>analysis|analysis(?=[A-Z]))"
)
_NAME_IN_CODE = re.compile(r"\s*analysis\w+(?:[.(\[]\S| ?=|\W*\Z)")
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final<\|message\|>|assistantfinal")
_END_OF_TURN = re.compile(r"(?:<\|(?:return|end|im_end|eot_id|endoftext)\|>|<end_of_turn>)\s*\Z")
_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)


def without_thinking(reply: str) -> str:
    """Remove the thinking. If it never ends, as when the tokens ran out, all of it is removed."""
    text = _END_OF_TURN.sub("", reply)
    *analysis, final = _FINAL_CHANNEL.split(text)
    if analysis and (_ANALYSIS_CHANNEL.match(text) or "<|channel|>" in text):
        return final.strip()
    if _ANALYSIS_CHANNEL.match(text) and not _NAME_IN_CODE.match(text):
        return ""
    text = _without_blocks(_after_templates_block(text))
    return reply if text == reply else text.lstrip("\r\n").rstrip()


def names_thinking_tag(text: str) -> bool:
    return re.search(rf"{_OPENING}|</{_TAG_NAME}>", text) is not None


def _after_templates_block(text: str) -> str:
    """The text after the end of a thinking block that the reply closes but never opened.

    A chat template may open the block in the prompt. Any other text is returned whole.
    """
    closing = _CLOSES_TEMPLATES_BLOCK.search(text)
    if closing is None or _OPENS_BLOCK.search(text, 0, closing.start()):
        return text
    before, after = text[: closing.start()], text[closing.end() :]
    is_in_code = len(_FENCE.findall(before)) % 2 and len(_FENCE.findall(after)) % 2
    return text if is_in_code else after


def _without_blocks(text: str) -> str:
    kept: list[str] = []
    position = fences = 0
    while opening := _OPENS_BLOCK.search(text, position):
        kept.append(text[position : opening.start()])
        fences += len(_FENCE.findall(kept[-1]))
        if fences % 2:  # The tag is a line of a code block.
            kept.append(opening[0])
            position = opening.end()
        elif closing := _CLOSES_BLOCK.search(text, opening.end()):
            position = closing.end()
        else:
            return "".join(kept)
    return "".join(kept) + text[position:]
