"""Says whether a reply is, or holds, a known word or phrase."""

import re

from liftbench.replies.choices import chosen_letter
from liftbench.replies.code_blocks import code_blocks
from liftbench.replies.statements import Weight, statements
from liftbench.replies.typography import fold, normalized, plain, without_citations, without_markup

_WRAPPED = re.compile(r"([*_`$\"'])(.+)\1|\\\((.+)\\\)|\\(?:boxed|text\w{0,2})\{(.+)\}", re.DOTALL)
_MAX_WRAPPINGS = 6
_MAX_DECORATION = 1000
_YES_OR_NO = frozenset({"yes", "no", "true", "false"})
# Answers such as US, IT, May and None are also words that any sentence may hold.
_EVERYDAY_WORDS = frozenset(
    re.findall(
        r"\w+",
        "all am an and any are as at be but by can did do for has he her hi his if in is it "
        "may me my none nor not of off oh on one or our so the to up us was we who will",
    )
)
_OPENS_A_CLAUSE = r"(?:it|there|they|he|she|we|you|i|the|this|that|because|since|as)\b"
_MAKES_AN_ADJECTIVE = r"-(?:based|compatible|compliant|encoded|like|only|related|specific|style)\b"
_NOT = r"(?:\bnot|n't|\bcannot|\bnever|\bno longer)(?: yet)?(?: be| been)?(?: yet)? "
_NEGATED = re.compile(rf"(?:{_NOT}|\bnon-|\brather than |\binstead of )[\"']?\Z")
_LIST_NUMBER = re.compile(r"^[ \t]*\d{1,2}[.)] (?=\S)", re.MULTILINE)


def stated_answer(reply: str) -> str:
    """What the reply states as its answer. If it states none, all of it."""
    stated = (each.text for each in statements(reply) if each.weight > Weight.IN_PASSING)
    return next(filter(None, stated), reply.strip())


def is_answer(reply: str, target: str) -> bool:
    """Whether the reply is the target. Quotes and markup are removed from the reply only."""
    forms = {reply.strip(), stated_answer(reply)}
    # A box in the working may spell the answer otherwise than the closing "Answer: 1/2".
    stated = [each for each in statements(reply) if each.weight > Weight.IN_PASSING]
    if stated and (last := max(stated, key=lambda each: each.position).text):
        forms.add(last)
    if len(blocks := code_blocks(reply)) == 1 and reply.lstrip().startswith(("```", "~~~")):
        forms.add(blocks[0].code)
    longest = 2 * len(target) + _MAX_DECORATION
    forms = {form for form in map(normalized, forms) if len(form) <= longest}
    for _ in range(_MAX_WRAPPINGS):
        forms |= {barer.strip() for form in forms for barer in _one_layer_off(form)}
    return fold(target) in map(fold, forms)


def _one_layer_off(form: str) -> list[str]:
    barer = [re.sub(r"(?<![.!])[.\u3002]\Z|(?<=[^\W\d])!\Z", "", form), without_citations(form)]
    # The bold of "**Answer: Oslo**" opens before the label.
    barer += [form.strip("*`\"' "), without_markup(form)]
    if wrapped := _WRAPPED.fullmatch(form):
        barer.append(wrapped[wrapped.lastindex or 0])
    return barer


def mentions(reply: str, target: str) -> bool:
    """Whether the target is in the reply as a thing of its own, and is not denied there."""
    if is_answer(reply, target):
        return True
    wanted, bare = fold(target), without_markup(plain(reply))
    if wanted in _YES_OR_NO:
        return _says_yes_or_no(plain(reply), wanted)
    if re.fullmatch("[a-z]", wanted) and (letter := chosen_letter(reply)):
        return letter == wanted.upper()
    if re.fullmatch("[a-z]", wanted) or wanted in _EVERYDAY_WORDS:
        return _names_everyday_word(normalized(bare), normalized(target))
    texts = [reply, bare]
    if re.fullmatch(r"[-$€£]?[\d.,]+%?", wanted):
        wanted = _ungrouped(wanted)
        texts = [_ungrouped(_LIST_NUMBER.sub("", without_citations(bare)))]
    pattern = re.compile(_whole(wanted))
    return any(_is_affirmed(pattern, fold(text)) for text in texts)


def denies(reply: str, target: str) -> bool:
    """Whether the reply has the target only as in "not Friday", and not after an "if"."""
    text = re.sub(r"\b(?:if|unless|whether)\b[^,.!?]*", "", fold(without_markup(plain(reply))))
    pattern = re.compile(_whole(fold(target)))
    return pattern.search(text) is not None and not _is_affirmed(pattern, text)


def is_one_of_several(text: str, target: str) -> bool:
    """Whether the text only offers the target as a candidate, as "Oslo, Bergen or Rome" does."""
    wanted = _whole(fold(target))
    hedge = rf"{wanted}(?:, [^,.;]{{1,40}})* or \w|\w,? or {wanted}"
    return re.search(hedge, fold(without_markup(plain(text))).replace('"', "")) is not None


def _ungrouped(text: str) -> str:
    return re.sub(r"(?<=\d)[,\u202f](?=\d{3}(?!\d))", "", text)


def _is_affirmed(pattern: re.Pattern[str], text: str) -> bool:
    starts = (found.start() for found in pattern.finditer(text))
    return any(not _NEGATED.search(text[max(start - 20, 0) : start]) for start in starts)


def _whole(wanted: str) -> str:
    """A pattern for the text as a whole: 3 is not in 1300, 3.5, -3 or 3:30, nor K-41 in K-41-B."""
    # Scripts without letter case, such as Chinese and Thai, put no spaces between words.
    before = r"(?<!\w)" if wanted[:1].islower() else ""
    after = r"(?!\w|#(?!\w)|\+\+)" if wanted[-1:].islower() else ""
    if wanted[:1].isdigit():
        before = r"(?<![a-z\d-])(?<!\d[.,/])"
    if wanted[-1:].isdigit():
        after = r"(?!\d|[.,]\d*[1-9]|,\d|[-/]\d|:(?!00)\d\d(?!\d))"
    if re.fullmatch(r"\d\d(?:\D.*)?", wanted):  # Minutes follow a colon, but so does a port.
        before += r"(?<!\d:)"
    if re.fullmatch(r"(?:19|20)\d\d", wanted):  # A date names its year.
        after = rf"(?:{after}|(?=-\d\d-\d\d))"
    # This is a code such as K-41, which longer codes may begin with.
    if re.fullmatch(r"(?=.*\d)(?=.*[a-z])\S+", wanted):
        before += r"(?<![a-z\d]-)"
        after += rf"(?:(?![-_]?[a-z\d])|(?={_MAKES_AN_ADJECTIVE}))"
    return before + re.escape(wanted) + after


def _says_yes_or_no(reply: str, wanted: str) -> bool:
    """Whether the reply gives `wanted`, a word such as yes or no, as its answer.

    "No, it is not" says no. "I have no access" and "yes or no" do not.
    """
    text = re.sub(r"\b(?:yes|no|true|false)(?: or |/)(?:yes|no|true|false)\b", "", reply.casefold())
    ending = r"(?!\w|-\w| (?:positive|negative|alarm))"
    if wanted == "no":
        ending = rf"(?=[ \t]*(?:[^\w\s.-]|\.(?! ?\d)|- |$)| {_OPENS_A_CLAUSE})"
    return _is_affirmed(re.compile(rf"(?<![\w-]){wanted}{ending}", re.MULTILINE), text)


def _names_everyday_word(text: str, target: str) -> bool:
    """Whether the text gives as an answer a target that is also a common word, such as "US".

    Capitals show that, except in a first word.
    """
    ends_clause = r"(?=\s*(?:[^\w\s'-]|$))"
    whole = rf"(?<![\w-]){target}(?![\w#+-]|'[a-rt-z])"
    if target.lower() in ("all", "none") and re.match(rf"(?i){target} of the(?:m|se)?\b", text):
        return True
    if target not in ("A", "I", "a", "i") and (target.isupper() or len(target) == 1):
        letter_case = re.IGNORECASE if target.islower() else re.NOFLAG
        # The lookarounds keep out the letters of "it's" and "e.g.".
        return _is_affirmed(re.compile(rf"(?<!\w['.]){whole}(?!\.\w)", letter_case), text)
    if target.islower():
        # "It is on now" gives it as a value, and "it is on the list" does not.
        lead = r"\b(?:is|are|was|were|only|exactly|turned|switched|option|letter) "
        goes_on = r"(?: (?:and|now|left|again|because|since)\b)"
        as_value = rf"(?:{lead}|[:(\"'] ?|^){whole}(?:{ends_clause}|{goes_on})"
        return re.search(as_value, text, re.IGNORECASE) is not None
    # "May 2024" and "Will Smith" are names even where they open a sentence.
    in_name = "" if len(target) == 1 else rf"|{whole}(?= (?:\d|[A-Z][a-z]))"
    within_sentence = "" if target == "I" else rf"|(?<=[a-z\d,] ){whole}"
    return _is_affirmed(re.compile(f"{whole}{ends_clause}{within_sentence}{in_name}"), text)
