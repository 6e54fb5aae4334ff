"""Compares JSON values and tables' rows by content, less what the user has asked to ignore."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")
_ID_KEYS = ("id", "_id", "uuid")
_MAX_ROWS_TO_PAIR = 30
Keys = tuple[str, ...]
"""The way to a value: the name of its table, if it has one, and then the keys that lead to it."""


@dataclass(frozen=True)
class Ignored:
    """What the user has asked to leave out when states are compared."""

    names: tuple[str, ...] = ()
    """Patterns for files, folders, tables and fields, such as `*.log` or `orders.created_at`."""
    order: tuple[str, ...] = ()
    """Patterns for the JSON lists whose order does not count. `*` is all of them."""

    def has_file(self, name: str) -> bool:
        parts = tuple(name.split("/"))
        return any(_matches(parts[:end], self.names, "/") for end in range(1, len(parts) + 1))

    def has(self, keys: Keys) -> bool:
        return bool(self.names) and _matches(keys, self.names, ".")

    def has_order_of(self, keys: Keys) -> bool:
        return _matches(keys or ("",), self.order, ".")


NOTHING = Ignored()


@lru_cache(maxsize=4096)
def _matches(parts: Keys, patterns: tuple[str, ...], separator: str) -> bool:
    endings = [separator.join(parts[start:]).casefold() for start in range(len(parts))]
    return any(fnmatchcase(each, pattern.casefold()) for pattern in patterns for each in endings)


@dataclass(frozen=True)
class Difference:
    """One place where the found state differs from the expected one."""

    place: str
    found: str | None
    """None if there is nothing in that place."""
    expected: str | None


@dataclass(frozen=True)
class TableChange:
    """The rows that a trial added to one table and removed from it. An update does both."""

    rows: Sequence[tuple[Any, int]] = ()
    """Each with how many were added. Removed ones count below 0."""
    key: tuple[str, ...] = ()
    """The columns of the primary key, if the table has one."""
    freed_ids: frozenset[tuple[str, int]] = frozenset()
    """The highest ids of the start, each with its column, if new rows could be given them again."""


def text_of(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def plain_number(number: float) -> float | int:
    """Normalises a number: 25.0 becomes 25, and floating-point error is rounded off."""
    if not math.isfinite(number):
        return number
    if not number.is_integer():
        number = float(f"{round(number, 9):.15g}" if abs(number) > 1e-3 else f"{number:.12g}")
    return int(number) if number.is_integer() else number


def plain_text(text: str) -> str:
    """A number that is written as text, in one spelling. 2.50 is 2.5, but 007 may be a code."""
    return str(plain_number(float(text))) if "." in text and NUMBER.fullmatch(text) else text


@dataclass(frozen=True)
class Comparer:
    """Compares JSON documents and tables' rows, leaving out what is ignored."""

    ignored: Ignored
    has_fixed_ids: bool
    """Whether every trial starts with the same ids. A set-up command may draw random ones."""
    may_reuse_ids: bool = False
    """Whether the right solution may delete rows. An update looks the same as an id given again."""
    _ids: set[tuple[Keys, str]] = field(default_factory=set)

    def _keep_id(self, keys: Keys, value: Any) -> None:
        """Note an existing record's id, which is then compared even if its field is ignored.

        Otherwise a change to the wrong record could pass.
        """
        if self.has_fixed_ids or isinstance(value, int):
            self._ids.add((keys, text_of(value)))

    def _keep_ids_in(self, value: Any, keys: Keys) -> None:
        if isinstance(value, list):
            for item in value:
                self._keep_ids_in(item, keys)
        elif isinstance(value, dict):
            for key, item in value.items():
                if key.lower() in _ID_KEYS:
                    self._keep_id((*keys, key), item)
                self._keep_ids_in(item, (*keys, key))

    def _counts(self, keys: Keys, value: Any) -> bool:
        return not self.ignored.has(keys) or (keys, text_of(value)) in self._ids

    def plain(self, value: Any, keys: Keys = ()) -> Any:
        """The value in a form that is equal for all that count as the same."""
        if isinstance(value, dict):
            kept = (item for item in value.items() if self._counts((*keys, item[0]), item[1]))
            return {key: self.plain(item, (*keys, key)) for key, item in kept}
        if isinstance(value, list):
            items = [self.plain(item, keys) for item in value]
            return sorted(items, key=text_of) if self.ignored.has_order_of(keys) else items
        return plain_number(value) if isinstance(value, float) else value

    def documents(self, place: str, versions: Sequence[Any]) -> Iterator[Difference]:
        """The differences between a found JSON document and the expected one.

        `versions` are the found document before and after, then the expected one before and after.
        """
        start, found, other_start, expected = versions
        if self.ignored.names:
            self._keep_ids_in(start, ())
        if start != other_start:
            found, expected = _without_untouched(start, found, other_start, expected)
        return _in_values(place, *map(self.plain, _without_shared(found, expected)))

    def tables(
        self, place: str, keys: Keys, found: TableChange, expected: TableChange
    ) -> Iterator[Difference]:
        key = found.key or expected.key
        # Both sides removed these rows, and only the order of the writes says who gets their ids.
        freed = found.freed_ids & expected.freed_ids if self.may_reuse_ids else frozenset()
        for row, number in (*found.rows, *expected.rows):
            if number < 0 and isinstance(row, dict):
                for column in key or [each for each in row if each.lower() in _ID_KEYS]:
                    if not (isinstance(value := row.get(column), int) and (column, value) in freed):
                        self._keep_id((*keys, column), value)
        surplus: Counter[str] = Counter()
        for change, sign in ((found, 1), (expected, -1)):
            for row, number in change.rows:
                surplus[text_of(self.plain(row, keys))] += sign * number
        return _in_rows(place, key, sorted(surplus.elements()), sorted((-surplus).elements()))


def cell(value: Any) -> Any:
    """A database's value as JSON. Text that holds JSON is read, as its layout is the server's."""
    if isinstance(value, str) and value[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return f"x'{value.hex()}'" if isinstance(value, bytes) else value


def changed_rows(before: Iterable[Any], after: Iterable[Any]) -> TableChange:
    numbers = Counter(map(text_of, after))
    numbers.subtract(map(text_of, before))
    return TableChange([(json.loads(row), number) for row, number in numbers.items() if number])


def _without_untouched(start: Any, one: Any, other_start: Any, other: Any) -> tuple[Any, Any]:
    """Both documents without the keys that neither trial changed from its own start.

    Those differ only by what a set-up or a server wrote at the start.
    """
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return one, other
    start, other_start = (each if isinstance(each, dict) else {} for each in (start, other_start))
    one, other = dict(one), dict(other)
    for key in one.keys() | other.keys():
        texts = [key in each and text_of(each[key]) for each in (start, one, other_start, other)]
        if texts[0] == texts[1] and texts[2] == texts[3]:
            one.pop(key, None)
            other.pop(key, None)
        elif key in one and key in other:
            parts = (each.get(key) for each in (start, one, other_start, other))
            one[key], other[key] = _without_untouched(*parts)
    return one, other


def _without_shared(one: Any, other: Any) -> tuple[Any, Any]:
    """Both documents without the keys whose values are equal in both.

    Most of a large document is untouched, and this drops it far faster than `plain` could normalise
    it.
    """
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return one, other
    one, other = dict(one), dict(other)
    for key in one.keys() & other.keys():
        if one[key] == other[key] and text_of(one[key]) == text_of(other[key]):  # True equals 1.
            del one[key], other[key]
        else:
            one[key], other[key] = _without_shared(one[key], other[key])
    return one, other


def _in_values(place: str, found: Any, expected: Any) -> Iterator[Difference]:
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in sorted(found.keys() | expected.keys()):
            if key in found and key in expected:
                yield from _in_values(f"{place}, {key}", found[key], expected[key])
            else:
                either = (text_of(each[key]) if key in each else None for each in (found, expected))
                yield Difference(f"{place}, {key}", *either)
    elif isinstance(found, list) and isinstance(expected, list):
        ours, theirs = (list(map(text_of, each)) for each in (found, expected))
        surplus = Counter(ours)
        surplus.subtract(theirs)
        if any(surplus.values()):
            yield from _in_rows(place, (), list(surplus.elements()), list((-surplus).elements()))
        elif ours != theirs:
            yield Difference(f"{place}, in its order alone", text_of(found), text_of(expected))
    elif text_of(found) != text_of(expected):
        yield Difference(place, text_of(found), text_of(expected))


def _in_rows(
    place: str, key: Collection[str], extra: Sequence[str], missing: Sequence[str]
) -> Iterator[Difference]:
    """Two rows that are versions of one record are shown by the fields in which they differ."""
    left = dict(enumerate(map(json.loads, missing)))
    find_partner = _partner_finder(left, key, max(len(extra), len(missing)))
    for text in extra:
        row = json.loads(text)
        if (number := find_partner(row)) is None:
            yield Difference(place, text, None)
            continue
        partner = left.pop(number)
        alike = [name for name in row if text_of(row[name]) == text_of(partner.get(name))]
        names = _key_of(row, key).keys() & alike or sorted(alike, key=lambda n: n != "name")[:1]
        label = " and ".join(f"{name} {text_of(row[name])[:60]}" for name in sorted(names))
        yield from _in_values(f"{place}, the one with {label}", row, partner)
    yield from (Difference(place, None, text_of(row)) for row in left.values())


def _key_of(row: Any, key: Collection[str]) -> dict[str, Any]:
    if not isinstance(row, dict):
        return {}
    return {name: row[name] for name in row if (name in key if key else name.lower() in _ID_KEYS)}


def _partner_finder(
    left: Mapping[int, Any], key: Collection[str], rows: int
) -> Callable[[Any], int | None]:
    by_key = {text_of(own): n for n, row in left.items() if (own := _key_of(row, key))}

    def find(row: Any) -> int | None:
        if own := _key_of(row, key):
            return by_key.pop(text_of(own), None)
        if not isinstance(row, dict) or rows > _MAX_ROWS_TO_PAIR:
            return None
        others = {n: other for n, other in left.items() if isinstance(other, dict)}
        shared = {
            number: sum(
                name in other and text_of(other[name]) == text_of(row[name]) for name in row
            )
            for number, other in others.items()
            if not _key_of(other, key)
        }
        best = max(shared, key=shared.__getitem__, default=None)
        return best if best is not None and 2 * shared[best] >= max(len(row), 1) else None

    return find
