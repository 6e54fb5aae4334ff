"""Finds out from a trial's requests which skills, instruction files and wordings reached the model.

Each agent wraps, escapes, numbers and shortens these texts in its own way. So no agent's format is
parsed: a text counts as sent once most of a few short passages from it are in a request.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, islice, product

from liftbench.core.guidance import SKILL_FILE, Guidance, Skill
from liftbench.core.journal import Journal
from liftbench.core.text import shorten
from liftbench.core.text_search import TextSearch
from liftbench.core.tool import MAX_RESULT_CHARACTERS
from liftbench.core.trial import IN_WORKSPACE, SkillUse

_MAX_PASSAGES = 8
_MAX_TEXTS = 4096
_MAX_SEARCHES = 64
_SHORTEST_GOOD_PASSAGE = 20
_LONGEST_PASSAGE = 60
_OF_A_DESCRIPTION = 24  # With many skills, agents keep only the start of each description.
_FROM_NAME_TO_DESCRIPTION = 200
# Agents drop comments, fill in variables, and escape the other characters for JSON or XML.
_MAY_BE_CHANGED = re.compile(r"<!--.*?-->|!`[^`\n]*`|\$\{?\w+\}?|[\n\t\"'\\<>&]", re.DOTALL)
_IN_A_NAME = re.compile(r"[\w-]")
_LISTED = re.compile(r"^- (.*)", re.MULTILINE)
_PLUGIN = re.compile(r"(?:\S+:)?")
_ESCAPED = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


def _plain(text: str) -> str:
    return " ".join(text.split())


# All trials of an arm ask the same, and the texts can be long.
_plain_once = lru_cache(maxsize=_MAX_TEXTS)(_plain)


@lru_cache(maxsize=_MAX_TEXTS)
def _pieces(text: str) -> tuple[str, ...]:
    pieces = (_plain(piece)[:_LONGEST_PASSAGE] for piece in _MAY_BE_CHANGED.split(text))
    worded = (piece for piece in dict.fromkeys(pieces) if any(map(str.isalnum, piece)))
    return tuple(islice(worded, 50 * _MAX_PASSAGES))


@lru_cache(maxsize=_MAX_TEXTS)
def _unshared(pieces: tuple[str, ...], elsewhere: tuple[str, ...]) -> list[str]:
    others = " ".join(map(_plain_once, elsewhere))

    def first(among: Iterable[str]) -> list[str]:
        return list(islice((piece for piece in among if piece not in others), _MAX_PASSAGES))

    return first(piece for piece in pieces if len(piece) >= _SHORTEST_GOOD_PASSAGE) or first(pieces)


def passages_of(text: str, elsewhere: Iterable[str] = (), prompt: str = "") -> list[str]:
    """Short passages by which to recognise `text`, found neither in `elsewhere` nor in `prompt`.

    The first ones are taken, since an agent may read only the start.
    """
    return _unshared(tuple(each for each in _pieces(text) if each not in prompt), tuple(elsewhere))


def _holds(request: Container[str], passages: Sequence[str]) -> bool:
    return 2 * sum(passage in request for passage in passages) > len(passages)


def _strings(request: object) -> Iterator[str]:
    pending = [request]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list | tuple):
            pending += reversed(list(value.values() if isinstance(value, dict) else value))


def _unescaped(found: re.Match[str]) -> str:
    return bytes.fromhex(found[0].replace("\\u", "")).decode("utf-16-be", errors="replace")


def _description(skill: Skill) -> str:
    """The skill's description, or else its first line, which Claude Code then shows."""
    return skill.description or skill.body.partition("\n")[0].lstrip("# ")


_search_for = lru_cache(maxsize=_MAX_SEARCHES)(TextSearch)


@lru_cache(maxsize=_MAX_SEARCHES)
def _sent_and_shared(
    pieces: frozenset[str], bodies: tuple[str, ...], always_sent: tuple[str, ...]
) -> tuple[set[str], set[str]]:
    """Of `pieces`, those that occur in `always_sent`, and those that occur in several `bodies`."""
    search = TextSearch(pieces)
    holders = Counter(piece for body in bodies for piece in search.found_in(_plain_once(body)))
    sent = search.found_in("\n".join(map(_plain, always_sent)))
    return sent, {piece for piece, number in holders.items() if number > 1}


def _passages_of_skills(
    skills: Sequence[Skill], known: Iterable[str], prompt: str
) -> dict[str, list[str]]:
    """For each skill's name, short passages by which to recognise its body in a request.

    A skill that has no passage of its own takes ones that it shares with other skills.
    """
    bodies = tuple(each.body for each in skills)
    always_sent = (*known, *(f"{each.name} {_description(each)}" for each in skills))
    chosen: dict[str, list[str]] = {}

    def choose(shortest: int, *, among: int | None = None, may_share: bool = False) -> None:
        lacking = {
            each.name: [piece for piece in _pieces(each.body) if len(piece) >= shortest][:among]
            for each in skills
            if each.name not in chosen
        }
        if wanted := frozenset(chain(*lacking.values())):
            sent, shared = _sent_and_shared(wanted, bodies, always_sent)
            for name, pieces in lacking.items():
                own = (p for p in pieces if p not in sent and (may_share or p not in shared))
                first = list(islice((p for p in own if p not in prompt), _MAX_PASSAGES))
                if len(first) >= (_MAX_PASSAGES if among else 1):
                    chosen[name] = first

    choose(_SHORTEST_GOOD_PASSAGE, among=2 * _MAX_PASSAGES)  # Most skills need no more than this.
    for may_share, shortest in product((False, True), (_SHORTEST_GOOD_PASSAGE, 1)):
        choose(shortest, may_share=may_share)
    return chosen


class _SkillSigns:
    """Finds the names of the skills that a request lists, and of those whose body it holds.

    It looks for all of an arm's skills at once, since there may be hundreds.
    """

    def __init__(self, skills: Sequence[Skill], known: Iterable[str], prompt: str) -> None:
        self._by_name: defaultdict[str, list[Skill]] = defaultdict(list)
        for skill in skills:
            for name in {skill.name, skill.folder.name}:
                self._by_name[name].append(skill)
        self._names = _search_for(frozenset(self._by_name))
        self._passages = _passages_of_skills(skills, known, prompt)
        self._bodies = _search_for(frozenset(chain(*self._passages.values())))

    def with_description(self, text: str) -> Iterator[str]:
        for name, start in self._names.places_in(text):
            end = start + len(name)
            if _IN_A_NAME.search(text[start - 1 : start] + text[end : end + 1]):
                continue
            for skill in self._by_name[name]:
                opening = "".join(_pieces(_description(skill))[:1])[:_OF_A_DESCRIPTION]
                if (
                    opening
                    and opening in text[end : end + _FROM_NAME_TO_DESCRIPTION + len(opening)]
                ):
                    yield skill.name

    def by_name_alone(self, lines: str) -> Iterator[str]:
        for line in _LISTED.findall(lines):
            for name, start in self._names.places_in(line):
                rest = line[start + len(name) :]
                for skill in self._by_name[name] if _PLUGIN.fullmatch(line, 0, start) else ():
                    has_path = rest.startswith(":") and f"/{skill.folder.name}/{SKILL_FILE}" in rest
                    if has_path or not rest:
                        yield skill.name

    def loaded(self, text: str) -> set[str]:
        found = self._bodies.found_in(text)
        return {name for name, passages in self._passages.items() if _holds(found, passages)}


class GuidanceProof:
    """Notes in the journal which skills, instruction files and wordings reached the model.

    It notes nothing if it sees no request, as on a subscription.
    """

    def __init__(
        self, guidance: Guidance, wordings: Mapping[str, str], journal: Journal, prompt: str
    ) -> None:
        self._wordings = wordings
        self._journal, self._prompt, self._skills = journal, _plain(prompt), guidance.skills
        self._instructions = dict(guidance.instructions)
        self._calls_before = len(journal.calls)
        self._passages: dict[str, list[str]] = {}

    def add_workspace_files(self, texts: Mapping[str, str]) -> None:
        self._instructions |= {f"{IN_WORKSPACE}{name}": text for name, text in texts.items()}

    def see(self, request: object) -> None:
        """Search one model request, as JSON-like data in any provider's format, for guidance."""
        journal = self._journal
        # A file that the model opens by itself has not been given to it as instructions.
        is_opening = len(journal.calls) == self._calls_before
        files = [n for n in self._instructions if is_opening and not journal.instructions.get(n)]
        uses = {each.name: journal.skills.get(each.name, SkillUse()) for each in self._skills}
        skills = [each for each in self._skills if uses[each.name] != SkillUse(True, True)]
        wordings = [name for name in self._wordings if not journal.wordings.get(name)]
        if not (files or skills or wordings):
            return
        lines = _ESCAPED.sub(_unescaped, "\n".join(_strings(request)))
        text = _plain(lines)
        for name in wordings:
            if passages := passages_of(self._wordings[name]):
                journal.wordings[name] = _holds(text, passages)
        for name in files:
            journal.instructions[name] = _holds(text, self._passages_of(name))
            if journal.instructions[name]:
                self._note("instructions", name, self._instructions[name])
        if skills:
            self._see_skills(skills, text, lines if is_opening else "")

    def _see_skills(self, skills: Sequence[Skill], text: str, opening_lines: str) -> None:
        journal, signs = self._journal, self._signs
        uses = {each.name: journal.skills.get(each.name, SkillUse()) for each in skills}
        described, named, loaded = set[str](), set[str](), signs.loaded(text)
        if not all(use.offered for use in uses.values()):
            described = set(signs.with_description(text))
            named = set(signs.by_name_alone(opening_lines))
        for skill in skills:
            use = uses[skill.name]
            if not use.offered and skill.name in described:
                use = replace(use, offered=True)
                self._note("skill_offered", skill.name, _description(skill))
            elif not use.offered and skill.name in named:
                use = replace(use, offered=True)
                self._note("skill_offered", skill.name, "(by its name alone)")
                journal.flags.add("skill_names_only")
            if not use.loaded and skill.name in loaded:
                use = replace(use, loaded=True)
                self._note("skill_loaded", skill.name, skill.body)
            journal.skills[skill.name] = use

    def _passages_of(self, name: str) -> list[str]:
        if name not in self._passages:
            text = self._instructions[name]
            others = [each for key, each in self._instructions.items() if key != name]
            # Where one file repeats all of another, its text has arrived if either file has.
            self._passages[name] = (
                passages_of(text, others, self._prompt)
                or passages_of(text, (), self._prompt)
                or passages_of(text)
            )
        return self._passages[name]

    @cached_property
    def _signs(self) -> _SkillSigns:
        return _SkillSigns(self._skills, self._instructions.values(), self._prompt)

    def _note(self, kind: str, name: str, text: str) -> None:
        self._journal.note(kind, name=name, text=shorten(text, MAX_RESULT_CHARACTERS))
