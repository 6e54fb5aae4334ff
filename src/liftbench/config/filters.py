"""Narrows a benchmark's tasks by the `filter_*` keys, or to the tasks of an earlier run."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from liftbench.config.document import YamlScalar
from liftbench.config.schema import ExperimentFile
from liftbench.core.errors import UsageError, suggest
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.tasks import Benchmark, Filter
from liftbench.tasks.rows import Row, column_key

WantedLabels = Mapping[Filter, Sequence[YamlScalar]]
_DIFFICULTIES = {
    "easy": ("<15 min fix",),
    "medium": ("15 min - 1 hour",),
    "hard": ("1-4 hours", ">4 hours"),
}


def wanted_of(file: ExperimentFile, benchmark: Benchmark) -> WantedLabels:
    given = {kind: getattr(file, f"filter_{kind}") for kind in benchmark.filters}
    return {kind: values for kind, values in given.items() if values}


def narrowed(benchmark: Benchmark, wanted: WantedLabels) -> Benchmark:
    """The benchmark without the subsets that a filter rules out, so that they are not fetched."""
    subsets = benchmark.subset
    for kind, values in wanted.items():
        if benchmark.filters[kind] == "subset" and isinstance(subsets, tuple):
            _refuse_unknown(benchmark, values, subsets)
            asked = _normalised(benchmark, values)
            kept = tuple(name for name in subsets if _normalised(benchmark, [name]) <= asked)
            return replace(benchmark, subset=kept)
    return replace(benchmark, subset=benchmark.usual_subsets or subsets)


def filtered(benchmark: Benchmark, wanted: WantedLabels, rows: Iterable[Row]) -> Iterator[Row]:
    """Yields the rows with any of the wanted difficulties, any of the categories and all tags."""
    seen: dict[Filter, set[str]] = {kind: set() for kind in wanted}
    asked = {kind: _normalised(benchmark, values) for kind, values in wanted.items()}
    total = passed = 0
    for row in rows:
        fits = True
        for kind, values in wanted.items():
            column = benchmark.filters[kind]
            if isinstance(column, str) and column_key(column) not in row.values:
                raise values[0].error(f"these rows have no {kind}: there is no column '{column}'")
            labels = _labels(row.raw(column) if isinstance(column, str) else column(row))
            seen[kind].update(labels)
            present = _normalised(benchmark, labels)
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


def _normalised(benchmark: Benchmark, labels: Iterable[str]) -> set[str]:
    """Normalises labels, so that `3` matches `Level 3` and `easy` matches `ARC-Easy`."""
    own = f"{column_key(benchmark.name)}_"
    return {column_key(label).removeprefix("level_").removeprefix(own) for label in labels}


def _refuse_unknown(
    benchmark: Benchmark, values: Sequence[YamlScalar], known: Collection[str]
) -> None:
    """Refuses a value that no row has: it is a typo, and would quietly shrink the sample."""
    present = _normalised(benchmark, known)
    for each in values:
        if not _normalised(benchmark, [each]) <= present:
            raise each.error(f"no task matches '{each}'; {suggest(each, sorted(known))}")


def filter_repository_rows(file: ExperimentFile, rows: Iterable[Row]) -> Iterator[Row]:
    """Yields the rows that match the filters on repository and difficulty.

    Refuses a value that no row has: it is a typo, and would quietly shrink the sample.
    """
    repos, levels = [*file.filter_repo, *file.filter_category], file.filter_difficulty
    seen_repos: dict[str, None] = {}
    seen_levels: dict[str, None] = {}
    passed = 0
    for row in rows:
        if levels and "difficulty" not in row.values:
            raise levels[0].error("these rows have no difficulty; swe-bench-verified's do")
        repo = row.text("repo").strip().casefold()
        level = row.optional_text("difficulty").strip().casefold() if levels else ""
        seen_repos[repo] = seen_levels[level] = None
        in_repos = not repos or any(_is_repo(each, repo) for each in repos)
        if in_repos and (not levels or any(_is_level(each, level) for each in levels)):
            passed += 1
            yield row
    for wanted, seen, matches in ((repos, seen_repos, _is_repo), (levels, seen_levels, _is_level)):
        for each in wanted:
            if seen and not any(matches(each, value) for value in seen):
                raise each.error(f"no task matches '{each}'; {suggest(each, seen)}")
    if seen_repos and not passed:
        raise levels[0].error("no task has both such a repository and such a difficulty")


def _is_repo(wanted: str, repo: str) -> bool:
    return wanted.strip().casefold() in repo


def _is_level(wanted: str, level: str) -> bool:
    wanted = wanted.strip().casefold()
    return level in (wanted, *_DIFFICULTIES.get(wanted, ()))


def keep_earlier(
    tasks: Iterable[Task], earlier: Collection[str], sample_size: int | None, warnings: list[str]
) -> list[Task]:
    """Keeps the tasks that the baseline results hold, since only those can show a regression.

    `earlier` has their ids or digests.
    """
    kept, others = [], 0
    for task in tasks:
        if task.id in earlier or task.row_digest in earlier:
            kept.append(task)
        else:
            others += 1
    if not kept:
        raise UsageError(
            f"the baseline results hold none of these tasks; one of theirs is '{min(earlier)}'"
        )
    if others and len(kept) < (sample_size or len(kept) + others):
        warnings.append(
            f"The baseline results hold only {count(len(kept), 'task')} of "
            f"{len(kept) + others:,}, so the others are not run."
        )
    return kept
