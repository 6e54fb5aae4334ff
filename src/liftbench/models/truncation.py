"""Notices from the reported prompt tokens that an endpoint dropped part of a prompt.

Ollama does that, without an error, to a prompt that is longer than its context. It drops the
oldest messages first. If the tools and the last message alone are too long, it cuts their tokens.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from liftbench.core.errors import TrialError
from liftbench.core.journal import Journal

# Tokenizers split text into words and short groups of digits before they merge anything, so each
# of these takes about a token at least. Any character beyond ASCII continues a word, because
# Python does not take the vowel signs of Hindi or Thai for letters.
_CJK = "\u3040-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]|(?:[A-Za-z]|[^\s\x00-\x7f{_CJK}])+|\d{{1,3}}")
_ROUGH_CHARACTERS_PER_TOKEN = 4
"""Endpoints without a tokenizer report this estimate, which is far too low for digits."""
_MANY_CHARACTERS_PER_TOKEN = 5
_SAFETY_FACTOR = 0.9
_SLACK_TOKENS = 64
_CONTEXT_STEP = 1024
"""Context sizes are usually multiples of this."""
_SMALLEST_CUT_TOKENS = 256


@dataclass(frozen=True)
class PromptText:
    tools: str = ""
    """The tools' names and descriptions."""
    schemas: str = ""
    """The schemas of the tools' arguments, which chat templates may shorten."""
    messages: Sequence[str] = ()
    """The texts in order, without the model's own turns, which chat templates may shorten too."""


class TruncationCheck:
    """Watches the token counts of one endpoint."""

    def __init__(self) -> None:
        self._highest_count = 0
        self._counts_vary = False
        self._counts_are_partial = False

    def check(self, prompt: PromptText, reported: int, journal: Journal) -> None:
        if not reported or self._counts_are_partial:
            return
        self._counts_vary |= self._highest_count not in (0, reported)
        self._highest_count = max(self._highest_count, reported)
        if self._is_too_low_for_a_cut(prompt, reported):
            self._counts_are_partial = True
            return
        least = _least_with_history(prompt, reported, journal)
        is_context_size = reported >= _CONTEXT_STEP and (reported + 4) % _CONTEXT_STEP <= 8
        if is_context_size:  # That is rarely chance, so a bolder estimate is safe.
            least = max(least, _characters(prompt) // _MANY_CHARACTERS_PER_TOKEN)
        is_short = least >= _CONTEXT_STEP and reported + _SLACK_TOKENS < least
        # Some endpoints report a made-up constant, which says nothing unless it is a context size.
        if is_short and (self._counts_vary or is_context_size):
            raise TrialError(
                "prompt_truncated",
                f"it counted {reported:,} tokens in a prompt of {least:,} or more. "
                "Give the model a longer context: for Ollama, set OLLAMA_CONTEXT_LENGTH",
            )

    def _is_too_low_for_a_cut(self, prompt: PromptText, reported: int) -> bool:
        """A count this low means that the endpoint omits tools or cached tokens from its counts.

        A cut that reaches the tools or the last message still fills half of the context.
        """
        half_context = max(_SMALLEST_CUT_TOKENS, self._highest_count // 2 - _SLACK_TOKENS)
        kept = _least_tokens([prompt.tools, *prompt.messages[-1:]])
        return reported < min(half_context, kept - _SLACK_TOKENS)


def _least_with_history(prompt: PromptText, reported: int, journal: Journal) -> int:
    """A lower bound on the prompt's tokens. It also notes `reported` for later prompts.

    A prompt that continues an earlier one has that one's tokens, and those of what is new.
    """
    texts = [prompt.tools, *prompt.messages]
    hashes = accumulate(texts, lambda *pair: hash(pair), initial=hash(prompt.schemas))
    prefixes, known = list(hashes), journal.prompt_tokens
    start = max((n for n in range(2, len(texts)) if prefixes[n] in known), default=0)
    # A template may drop the reasoning of earlier turns, which is at most all the output so far.
    earlier_output = journal.usage.tokens.output - journal.usage.last_tokens.output
    earlier = max(known[prefixes[start]] - earlier_output, 0) if start else 0
    known[prefixes[-1]] = reported
    return earlier + _least_tokens(texts[start:])


def _least_tokens(texts: Sequence[str]) -> int:
    counts = (
        min(len(_WORD.findall(text)), len(text) // _ROUGH_CHARACTERS_PER_TOKEN) for text in texts
    )
    return int(sum(counts) * _SAFETY_FACTOR)


def _characters(prompt: PromptText) -> int:
    """The prompt's length, where a run of three or more of one character counts as one.

    Such a run, as in an indent or a rule, takes few tokens.
    """
    texts = (prompt.tools, prompt.schemas, *prompt.messages)
    return sum(len(re.sub(r"(.)\1{2,}", r"\1", text, flags=re.DOTALL)) for text in texts)
