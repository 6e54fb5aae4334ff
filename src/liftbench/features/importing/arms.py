"""Decides which batches form one arm, and what each arm is called."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

from liftbench.core.errors import UsageError, suggest
from liftbench.core.text import count
from liftbench.features.importing.batch import Batch
from liftbench.features.importing.sources import Source

T = TypeVar("T")
_DATED = re.compile(r"\d{4}-\d\d-\d\d[T_]+\d\d")
_CONTROL = re.compile(r"(?<![a-z])(baseline|base|control|before|without|no|old)(?![a-z])", re.I)
_MAX_NAME = 40


@dataclass
class Arm:
    name: str
    batches: list[Batch]


def form_arms(sources: Sequence[Source]) -> list[Arm]:
    """Groups the sources' batches into arms, each with a name of its own.

    Batches of one setup form one arm, unless they are separate systems that ran the same tasks.
    """
    origin = {batch: number for number, source in enumerate(sources) for batch in source.batches}
    systems = _grouped(origin, lambda batch: (batch.tool, batch.setup))
    groups = [group for batches in systems for group in _split(batches, origin.__getitem__)]
    arms = [Arm(group[0].name, group) for group in groups]
    for namesakes in _grouped(arms, lambda arm: arm.name):
        _tell_apart(namesakes, keep_name=len(namesakes) < len(arms))
    taken: set[str] = set()
    for arm in arms:
        name, number = arm.name, 1
        while arm.name in taken:
            arm.name = f"{name}-{(number := number + 1)}"
        taken.add(arm.name)

    def position(arm: Arm) -> tuple[int, bool]:
        """Sorts by source. A folder has no order, so there a name like `baseline` goes first."""
        number = origin[arm.batches[0]]
        return number, sources[number].path.is_dir() and not _CONTROL.search(arm.name)

    return sorted(arms, key=position)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _labels(batch: Batch) -> list[str]:
    """What may tell a batch from another: its settings, then its path from the end.

    A name that a tool made from the time says nothing about the system, and is blank.
    """
    path = batch.path.resolve()
    own = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    places = [own, *(parent.name for parent in path.parents)]
    return [*batch.variants, *("" if _DATED.search(name) else name for name in places)]


def _split(batches: list[Batch], source_of: Callable[[Batch], int]) -> list[list[Batch]]:
    """Divides the batches of one setup into arms, by their sources or else by their labels.

    It takes the first division in which every part has tasks in common with the first part.
    """
    if len(batches) == 1:
        return [batches]
    alike = _grouped(batches, lambda batch: (batch.path, batch.variants))
    labels = {batch: found for group in alike for found in [_labels(group[0])] for batch in group}
    tasks = {batch: batch.tasks for batch in batches}

    def divisions() -> Iterator[list[list[Batch]]]:
        yield _grouped(batches, source_of)
        for level in range(max(map(len, labels.values()))):
            yield _grouped(batches, lambda batch: tuple(labels[batch][level : level + 1]))  # noqa: B023

    for first, *others in divisions():
        shared = set().union(*(tasks[batch] for batch in first))
        if others and all(any(tasks[batch] & shared for batch in part) for part in others):
            if source_of(first[0]) != source_of(others[0][0]):
                return [first, *others]
            return [part for each in (first, *others) for part in _split(each, source_of)]
    return [batches]


def _tell_apart(arms: list[Arm], *, keep_name: bool) -> None:
    """Renames arms of one name after the first label that differs between all of them."""
    if len(arms) == 1:
        return
    levels = list(zip_longest(*(_common_labels(arm) for arm in arms), fillvalue=""))
    usable = [names for names in levels if all(0 < len(name) <= _MAX_NAME for name in names)]
    best = max(usable, key=lambda names: len(set(names)), default=())
    if len(set(best)) < 2:
        best, keep_name = tuple(str(n) for n in range(1, len(arms) + 1)), True
    for arm, label in zip(arms, best, strict=True):
        label = re.sub(r"[\s,/#]+", "-", label)
        arm.name = f"{arm.name}-{label}" if keep_name and label != arm.name else label
    for namesakes in _grouped(arms, lambda arm: arm.name):
        if len(namesakes) < len(arms):
            _tell_apart(namesakes, keep_name=True)


def _common_labels(arm: Arm) -> list[str]:
    alike = _grouped(arm.batches, lambda batch: (batch.path, batch.variants))
    levels = zip(*(_labels(group[0]) for group in alike), strict=False)
    return [names[0] if len(set(names)) == 1 else "" for names in levels]


def find_arm(name: str, arms: Sequence[Arm]) -> Arm | None:
    fitting = [arm for arm in arms if arm.name == name] or [
        arm
        for arm in arms
        if name.lower() in (arm.name.lower(), (arm.batches[0].model or "").lower())
    ]
    return fitting[0] if len(fitting) == 1 else None


def choose_arms(arms: list[Arm], sources: Sequence[Source], names: Sequence[str]) -> list[Arm]:
    """Applies --arms: selects the arms if each name is one's own, or else renames them in order."""
    found = [find_arm(name, arms) for name in names]
    if all(found) and len(set(map(id, found))) == len(found):
        return [arm for arm in found if arm] or arms
    known = [arm.name for arm in arms]
    is_one_each = all(len({batch.setup for batch in each.batches}) == 1 for each in sources)
    if len(sources) > 1 and len(names) == len(sources) and is_one_each:
        pairs = _grouped(zip(names, sources, strict=True), lambda pair: pair[0])
        return [
            Arm(each[0][0], [b for _, source in each for b in source.batches]) for each in pairs
        ]
    if len(set(names)) < len(names):
        raise UsageError("--arms has a name twice, which needs one name for each source")
    # A name that is nearly that of another arm is a slip, and would put the wrong name on an arm.
    nearest = [get_close_matches(name, known, n=1, cutoff=0.5) for name in names]
    if len(names) == len(arms) and all(
        near in ([], [arm.name]) for near, arm in zip(nearest, arms, strict=True)
    ):
        return [Arm(name, arm.batches) for name, arm in zip(names, arms, strict=True)]
    unknown = next((name for name, arm in zip(names, found, strict=True) if not arm), names[0])
    raise UsageError(
        f"there is no system '{unknown}' among the {count(len(arms), 'system')} found; "
        f"{suggest(unknown, known)}"
    )
