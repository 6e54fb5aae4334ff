"""Chooses tasks. A larger random sample with the same seed contains the smaller one."""

import heapq
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import islice

from liftbench.core.errors import UsageError, suggest
from liftbench.core.task import Task


class UnknownTaskError(UsageError):
    def __init__(self, task: str, message: str) -> None:
        super().__init__(message)
        self.task = task


def random_key(seed: int, *names: object) -> bytes:
    """A random sort key that depends on nothing else: not on row order, nor on Python's version."""
    return blake2b(repr((seed, *names)).encode(), digest_size=8).digest()


def id_forms(given: str, benchmark: str) -> tuple[str, ...]:
    """The task ids that a given one may mean: HumanEval_0 for HumanEval/0, or mine_7 for 7."""
    return given, given.replace("/", "_"), f"{benchmark}_{given}"


def pick(tasks: Iterable[Task], ids: Sequence[str], benchmark: str) -> list[Task]:
    forms = {given: id_forms(given, benchmark) for given in ids}
    asked = set().union(*forms.values())
    picked = []
    known: dict[str, None] = {}
    for task in tasks:
        known[task.id] = None
        if task.id in asked:
            picked.append(task)
    for given in ids:
        if known.keys().isdisjoint(forms[given]):
            hint = suggest(given, islice(known, 5000))
            raise UnknownTaskError(given, f"{benchmark} has no task '{given}'; {hint}")
    return picked


def sample(tasks: Iterable[Task], size: int | None, strategy: str, seed: int) -> list[Task]:
    def key(task: Task) -> bytes:
        return random_key(seed, "sample", task.id)

    if size is None:
        return list(tasks)
    if strategy == "random":
        return heapq.nsmallest(size, tasks, key=key)
    if strategy != "stratified":
        return list(islice(tasks, size))
    strata: dict[str | None, list[Task]] = defaultdict(list)
    sizes: Counter[str | None] = Counter()
    for task in tasks:
        sizes[task.stratum] += 1
        insort(strata[task.stratum], task, key=key)
        del strata[task.stratum][size:]  # No stratum can give more tasks than the sample has.
    # Each stratum gives tasks in proportion to its size, by the Sainte-Lague method.
    shares = (
        ((rank + 0.5) / sizes[stratum], key(task), task)
        for stratum, members in strata.items()
        for rank, task in enumerate(members)
    )
    return [task for *_, task in heapq.nsmallest(size, shares, key=lambda seat: seat[:2])]
