"""Finds the result files in a source, and hands each to the reader that knows its content."""

import gzip
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from liftbench.console.files import is_stored_name, open_stored
from liftbench.core.earlier_outputs import is_earlier_output
from liftbench.core.errors import UsageError
from liftbench.core.reading import parse_json, read_bytes, read_stream, too_large
from liftbench.core.text import map_text
from liftbench.features.importing.batch import Batch, UnscoredError, checking
from liftbench.features.importing.formats import (
    harbor,
    inspect_log,
    lm_eval,
    promptfoo,
    runs,
    swe_bench,
    table,
)
from liftbench.features.importing.formats.inspect_archive import open_archive
from liftbench.reports.reading import MAX_BYTES, run_in
from liftbench.reports.record import RESULTS, RunRecord
from liftbench.tasks.rows import read_records

MAX_DEPTH = 8
_KNOWN = (
    "liftbench or mcpbr, nor of Inspect, Harbor, promptfoo, lm-eval or SWE-bench, "
    "nor a table with the columns system,task,attempt,passed"
)
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")
_LINES = (".jsonl", ".ndjson")
_JSON_READERS: tuple[tuple[Callable[[Any], bool], Callable[[Any, Path], list[Batch]]], ...] = (
    (inspect_log.is_log, inspect_log.read_json),
    (harbor.is_trial, harbor.read_trial),
    (promptfoo.is_output, promptfoo.read_json),
    (swe_bench.is_run_report, swe_bench.read_run_report),
    (swe_bench.is_instance_report, swe_bench.read_instance_report),
    (swe_bench.is_list, swe_bench.read_list),
)


class _UnknownFileError(UsageError):
    """The file is in no known format. In a folder, it is passed over."""


@dataclass
class Source:
    """A file or folder that the user asked to import, and what was read from it."""

    given: str
    path: Path
    choices: list[str]
    """The names after `#`, each of a system or of a score."""
    batches: list[Batch] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_source(given: str, scores: Sequence[str] = ()) -> Source:
    name, choices = given, list[str]()
    while "#" in name and not Path(name).exists():
        name, _, choice = name.rpartition("#")
        choices.insert(0, choice)
    source = Source(given, path := Path(name), choices)
    reader = _Reader(source, [*choices, *scores])
    if is_stored_name(name):
        source.batches = runs.read(open_stored(name), path)
    elif path.is_dir():
        source.batches = list(reader.folder(path))
    else:
        source.batches = reader.file(path)
    if not source.batches:
        raise UsageError(
            source.warnings[0].removeprefix("Left out: ")
            if source.warnings
            else f"{path} is not a run directory, as it has no {RESULTS}, and it holds no "
            f"results of {_KNOWN}"
        )
    return source


@dataclass
class _Reader:
    """Reads a source's files into batches, each with the reader for its format."""

    source: Source
    scores: Sequence[str]

    def file(self, path: Path, *, is_found: bool = False) -> list[Batch]:
        """Reads one results file into batches.

        `is_found` says that the user named the file's folder, whose other files are read too.
        """
        suffix = _suffix(path)
        if suffix == ".eval":
            with open_archive(path) as archive:
                batches = inspect_log.read(archive.header(), archive.samples(), path)
        elif suffix in (*_TABLES, *_LINES):
            batches = self._rows(path, is_found=is_found)
        else:
            with checking(path, "results file"):
                batches = self._json(_read_json(path), path, is_found=is_found)
        self.source.files.append(path)
        for batch in batches:  # A file may be named twice, as by itself and by its folder.
            batch.execution = batch.execution or f"{path.resolve()} {batch.setup} {batch.benchmark}"
        return batches

    def folder(self, folder: Path, depth: int = 0) -> Iterator[Batch]:
        entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
        names = {each.name for each in entries}
        # A trial's folder also holds its agent's files, which are no results.
        if harbor.RESULT in names:
            path = folder / harbor.RESULT
            if harbor.is_trial(data := _read_json(path)) or harbor.is_job(data):
                self.source.files.append(path)
                yield from self._json(data, path, is_found=False)
                return
        if swe_bench.INSTANCE_LOG in names:
            if swe_bench.INSTANCE_REPORT in names:
                yield from self.file(folder / swe_bench.INSTANCE_REPORT)
            else:
                yield from swe_bench.read_instance_log(folder / swe_bench.INSTANCE_LOG)
            return
        if {RESULTS, "versions.json"} <= names:  # A run directory, whose other files repeat this.
            yield from self._found(folder / RESULTS) if depth else self.file(folder / RESULTS)
            return
        for entry in entries:
            if entry.is_dir() and entry.name != "node_modules":
                if depth < MAX_DEPTH and entry.resolve() not in entry.absolute().parents:
                    yield from self.folder(entry, depth + 1)
            elif entry.is_file() and _suffix(entry) in (".eval", ".json", *_LINES, *_TABLES):
                yield from self._found(entry)

    def _found(self, path: Path) -> list[Batch]:
        try:
            return self.file(path, is_found=True)
        except _UnknownFileError:
            return []
        except UnscoredError as error:
            self.source.warnings.append(f"Left out: {str(error).replace(str(path), path.name)}.")
            return []

    def _json(self, data: Any, path: Path, *, is_found: bool) -> list[Batch]:
        if run := run_in(data, path):
            if is_found and run.metadata.get("sources"):
                raise _UnknownFileError  # An earlier import of this folder was written into it.
            return runs.read(
                RunRecord(run, folder=path.parent if path.name == RESULTS else None), path
            )
        for is_its_kind, read in _JSON_READERS:
            if is_its_kind(data):
                return read(data, path)
        if harbor.is_job(data):
            results = sorted(path.parent.glob(f"*/{harbor.RESULT}"))
            trials = [batch for each in results for batch in self.file(each)]
            harbor.check_job(data, path, trials)
            return trials
        if lm_eval.is_summary(data) and not is_found:
            return [batch for each in lm_eval.samples_beside(path) for batch in self.file(each)]
        if isinstance(data, list) and data and table.is_row(data[0]):
            rows = ((f"{path}, row {number}", row) for number, row in enumerate(data, 1))
            return table.read(rows, path, self.scores)
        raise _unknown(path)

    def _rows(self, path: Path, *, is_found: bool) -> list[Batch]:
        if path.suffix.lower() == ".gz":
            _unpack(path, _check_size)
        is_table = _suffix(path) in _TABLES
        if is_found and is_earlier_output(path):
            raise _UnknownFileError  # Its trials are those of another file here.
        records = read_records(path, ("task",) if is_table else ())
        try:
            first = next(records, None)
        except UsageError as error:
            raise UnscoredError(str(error)) if is_table else error from None
        if first is None:
            raise _UnknownFileError(f"{path}: there are no rows")
        records = chain([first], records)
        if table.is_row(first[1]) or (is_table and not is_found):
            return table.read(records, path, self.scores)
        records = ((place, map_text(record)) for place, record in records)
        with checking(path, "results file"):
            if lm_eval.is_sample(first[1]):
                return lm_eval.read(records, path)
            if promptfoo.is_result(first[1]):
                return promptfoo.read(records, path)
        raise _unknown(path)


def _unknown(path: Path) -> _UnknownFileError:
    return _UnknownFileError(f"{path}: not a results file of {_KNOWN}")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_json(path: Path) -> Any:
    if path.suffix.lower() == ".gz":
        content = _unpack(path, lambda file: read_stream(file, f"{path}, unpacked", MAX_BYTES))
    else:
        content = read_bytes(path, MAX_BYTES)
    return parse_json(content, path, "JSON results")


def _check_size(file: gzip.GzipFile) -> bytes:
    """Refuses a gzip file that unpacks to more than MAX_BYTES.

    Rows are read one by one, so a small file could otherwise keep the reader busy for hours.
    """
    if file.seek(MAX_BYTES + 1) > MAX_BYTES:
        raise too_large(f"{file.name}, unpacked", MAX_BYTES)
    return b""


def _unpack(path: Path, read: Callable[[gzip.GzipFile], bytes]) -> bytes:
    try:
        with gzip.open(path) as file:
            return read(file)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{path}: cannot be read: {cause}") from None
