"""`filter_difficulty`, `filter_category` and `filter_tags`, for benchmarks other than SWE-bench."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from liftbench.config.document import YamlScalar
from liftbench.config.schema import ExperimentFile
from liftbench.core.errors import suggest
from liftbench.tasks import Benchmark, Filter
from liftbench.tasks.rows import Row, column_key

Wanted = Mapping[Filter, Sequence[YamlScalar]]


def wanted_of(file: ExperimentFile, benchmark: Benchmark) -> Wanted:
    given = {kind: getattr(file, f"filter_{kind}") for kind in benchmark.filters}
    return {kind: values for kind, values in given.items() if values}


def narrowed(benchmark: Benchmark, wanted: Wanted) -> Benchmark:
    """Subsets that a filter rules out are not fetched."""
    subsets = benchmark.subset
    for kind, values in wanted.items():
        if benchmark.filters[kind] == "subset" and isinstance(subsets, tuple):
            _refuse_unknown(benchmark, values, subsets)
            asked = _plain(benchmark, values)
            kept = tuple(name for name in subsets if _plain(benchmark, [name]) <= asked)
            return replace(benchmark, subset=kept)
    return replace(benchmark, subset=benchmark.usual_subsets or subsets)


def filtered(benchmark: Benchmark, wanted: Wanted, rows: Iterable[Row]) -> Iterator[Row]:
    """A row needs one of the difficulties, one of the categories and all of the tags."""
    seen: dict[Filter, set[str]] = {kind: set() for kind in wanted}
    asked = {kind: _plain(benchmark, values) for kind, values in wanted.items()}
    total = passed = 0
    for row in rows:
        fits = True
        for kind, values in wanted.items():
            column = benchmark.filters[kind]
            if isinstance(column, str) and column_key(column) not in row.values:
                raise values[0].error(f"these rows have no {kind}: there is no column '{column}'")
            labels = _labels(row.raw(column) if isinstance(column, str) else column(row))
            seen[kind].update(labels)
            present = _plain(benchmark, labels)
            fits &= asked[kind] <= present if kind == "tags" else bool(asked[kind] & present)
        total, passed = total + 1, passed + fits
        if fits:
            yield row
    if total:
        for kind, values in wanted.items():
            _refuse_unknown(benchmark, values, seen[kind])
            if not passed and kind == list(wanted)[-1]:
                raise values[0].error("no task passes all of the filters together")


def _labels(value: object) -> list[str]:
    values = value if isinstance(value, list | tuple | set) else [value]
    return [str(each) for each in values if each not in (None, "")]


def _plain(benchmark: Benchmark, labels: Iterable[str]) -> set[str]:
    """`3` is `Level 3`, and `easy` is `ARC-Easy`."""
    own = f"{column_key(benchmark.name)}_"
    return {column_key(label).removeprefix("level_").removeprefix(own) for label in labels}


def _refuse_unknown(
    benchmark: Benchmark, values: Sequence[YamlScalar], known: Collection[str]
) -> None:
    """A value that no row has is a typo, which would quietly shrink the sample."""
    present = _plain(benchmark, known)
    for each in values:
        if not _plain(benchmark, [each]) <= present:
            raise each.error(f"no task matches '{each}'; {suggest(each, sorted(known))}")
