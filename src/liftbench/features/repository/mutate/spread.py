"""Chooses the order in which faults are tried, so that tasks are spread over the code."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from liftbench.features.repository.mutate.faults import Fault


def spread_out(faults: Iterable[Fault], used: Counter[str], seed: int) -> Iterator[Fault]:
    """Orders the faults so that tasks are spread evenly over functions and files.

    Every function gets a turn before any gets another, and each file's functions are spaced evenly
    through a round. `used` counts the tasks that each function has already, and those count as
    turns.
    """
    chance = random.Random(seed)
    by_function: defaultdict[str, list[Fault]] = defaultdict(list)
    for fault in faults:
        by_function[fault.function].append(fault)
    by_file: defaultdict[str, list[list[Fault]]] = defaultdict(list)
    for own in by_function.values():
        by_file[own[0].path].append(own)
    order = []
    for functions in by_file.values():
        chance.shuffle(functions)
        for rank, own in enumerate(functions):
            position = (rank + chance.random()) / len(functions)
            turns = enumerate(_kinds_in_turn(own, chance), used[own[0].function])
            order += [(turn + position, fault) for turn, fault in turns]
    return (fault for _, fault in sorted(order, key=lambda each: each[0]))


def _kinds_in_turn(faults: list[Fault], chance: random.Random) -> list[Fault]:
    by_kind: defaultdict[str, list[Fault]] = defaultdict(list)
    for fault in chance.sample(faults, len(faults)):
        by_kind[fault.kind].append(fault)
    kinds = chance.sample(list(by_kind.values()), len(by_kind))
    return [fault for turn in zip_longest(*kinds) for fault in turn if fault]
