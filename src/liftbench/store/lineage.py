"""Joins the stored runs that are one run to their reader: resumed, extended, or one tuning."""

from collections.abc import Sequence
from dataclasses import dataclass

from liftbench.store.sqlite import Store


@dataclass(frozen=True)
class Lineage:
    """Stored runs that count as one: a run with its resumptions and extensions, or a tuning."""

    ids: tuple[str, ...]
    """Oldest first. The last one stands for them all."""
    families: frozenset[str]
    """Runs that resume one another share a family, and the store adds up their spend."""

    @property
    def newest(self) -> str:
        return self.ids[-1]

    def spent_usd(self, store: Store) -> float | None:
        """Counts each paid call once. None if any price is unknown."""
        amounts, are_known = zip(*map(store.spent, self.families), strict=True)
        return sum(amounts) if all(are_known) else None


def lineages(store: Store) -> list[Lineage]:
    """Groups all stored runs into lineages. The one that ran last comes first."""
    roots: dict[str, str] = {}
    groups: dict[str, list[tuple[str, str]]] = {}
    for run_id, family, extends, tuning in store.origins():
        joined = roots.get(family) or roots.get(extends or "")
        root = roots[run_id] = f"tuning {tuning}" if tuning else joined or run_id
        groups[root] = parts = groups.pop(root, [])
        parts.append((run_id, family))
    return [
        Lineage(tuple(run_id for run_id, _ in parts), frozenset(family for _, family in parts))
        for parts in reversed(groups.values())
    ]


def lineage_of(run_id: str, known: Sequence[Lineage]) -> Lineage | None:
    return next((each for each in known if run_id in each.ids), None)
