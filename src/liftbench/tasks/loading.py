"""A benchmark and a source of rows to a stream of tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import file_digest, sha256
from itertools import chain
from pathlib import Path

from liftbench.core.errors import UsageError
from liftbench.core.task import BY_ROW_NUMBER, Task, TaskSet
from liftbench.tasks import Benchmark, Options, hub, remote
from liftbench.tasks.rows import Record, Row, read_records, to_rows

Source = Path | str | Sequence[Record]
"""A file or folder, what `Benchmark.dataset` may be, or rows written inline."""
Parts = dict[str | None, list[Path]]
"""Files or folders, by subset where there are several."""

_READ_FOR_A_DIGEST = 2**20


def load_tasks(
    benchmark: Benchmark,
    source: Source,
    folder: Path,
    stratify_field: str | None,
    environ: Mapping[str, str],
    choose: Callable[[Iterable[Row]], Iterable[Row]] = iter,
    options: Options | None = None,
    git_url: str = remote.GITHUB,
) -> TaskSet:
    rows: Iterable[Row]
    parts: Parts = {}
    if isinstance(source, Path | str):
        parts, revision = _find(benchmark, source, environ, git_url)
        label = str(source)
        rows = chain.from_iterable(_rows(benchmark, *part) for part in parts.items())
        if isinstance(source, str):
            rows = (remote.DownloadedRow(**vars(row)) for row in rows)
    else:
        label, rows = "inline rows", to_rows(source, folder)
        revision = f"sha256:{sha256(repr([row for _, row in source]).encode()).hexdigest()}"
    tasks = _tasks(benchmark, choose(rows), options, stratify_field, label)
    return TaskSet(benchmark.name, tasks, label, revision, tuple(chain(*parts.values())))


def is_on_hub(source: Source) -> bool:
    return isinstance(source, str) and not source.startswith(remote.PREFIXES)


def _find(
    benchmark: Benchmark, source: Path | str, environ: Mapping[str, str], git_url: str
) -> tuple[Parts, str]:
    if isinstance(source, Path):
        return {None: [source]}, _digest(source)
    if not is_on_hub(source):
        parts, of_tasks = benchmark.repository_files, benchmark.is_task_folders
        path, revision = remote.fetch(source, environ, git_url, parts=parts, of_tasks=of_tasks)
        return {None: [path]}, revision
    if benchmark.hub_files:
        patterns = [each.format(split=benchmark.split) for each in benchmark.hub_files]
        path, revision = hub.fetch_folder(source, patterns, environ)
        return {None: [path]}, revision
    if not isinstance(benchmark.subset, tuple):
        paths, revision = hub.fetch(source, benchmark.subset, benchmark.split, environ)
        return {None: paths}, revision
    return hub.fetch_subsets(source, benchmark.subset, benchmark.split, environ)


def _rows(benchmark: Benchmark, subset: str | None, paths: Sequence[Path]) -> Iterator[Row]:
    def read(path: Path) -> Iterable[Record]:
        return benchmark.read(path) if benchmark.read else read_records(path, benchmark.columns)

    folder = paths[0] if paths[0].is_dir() else paths[0].parent
    try:
        for row in to_rows(chain.from_iterable(map(read, paths)), folder):
            yield replace(row, values={**row.values, "subset": subset}) if subset else row
    except OSError as error:
        raise UsageError(f"{error.filename or folder}: cannot be read: {error.strerror}") from None


def _digest(path: Path) -> str:
    try:
        if path.is_dir():
            return f"sha256:{_folder_digest(path)}"
        with path.open("rb") as file:
            return f"sha256:{file_digest(file, 'sha256').hexdigest()}"
    except OSError as error:
        raise UsageError(f"{error.filename or path}: cannot be read: {error.strerror}") from None


def _folder_digest(folder: Path) -> str:
    """A digest of each file's name, size and beginning only, since a folder may hold gigabytes."""
    digest = sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if ".git" not in name.parts and path.is_file():
            digest.update(repr((name.parts, path.stat().st_size)).encode())
            with path.open("rb") as file:
                digest.update(file.read(_READ_FOR_A_DIGEST))
    return digest.hexdigest()


def _tasks(
    benchmark: Benchmark,
    rows: Iterable[Row],
    options: Options | None,
    stratify_field: str | None,
    label: str,
) -> Iterator[Task]:
    to_task: Callable[..., Task | None] = benchmark.to_task
    places: dict[str, str] = {}
    problem = "there are no rows"
    for row in rows:
        task = to_task(row) if options is None else to_task(row, options)
        if task is None:
            problem = "no row is left with these benchmark_options"
            continue
        if task.id in places:
            raise row.error(f"the id {task.id} was already used at {places[task.id]}")
        places[task.id] = row.place
        if not task.row_digest and task.id.endswith(f"_{row.index}"):
            task = replace(task, row_digest=BY_ROW_NUMBER + row.digest(benchmark.columns))
        if stratify_field:
            task = replace(task, stratum=row.optional_text(stratify_field).strip().casefold())
        yield task
    if not places:
        raise UsageError(f"{label}: {problem}")
