"""Reads the samples that lm-evaluation-harness writes with `--log_samples`."""

import re
from collections.abc import Iterable
from glob import escape
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from liftbench.core.errors import UsageError
from liftbench.core.reading import parse_json, read_bytes
from liftbench.core.task import BY_ROW_NUMBER
from liftbench.core.trial import Trial
from liftbench.features.importing.batch import (
    Batch,
    Moment,
    Outcome,
    as_text,
    checking,
    digest_of,
    without_provider,
)
from liftbench.features.importing.transcript import Transcript
from liftbench.reports.reading import MAX_BYTES
from liftbench.tasks.rows import Record, Row, column_key

_FILE_NAME = re.compile(r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(\.gz)?")


class _Sample(BaseModel, extra="allow"):
    doc_id: int
    doc: dict[str, Any]
    arguments: Any = None
    resps: list[Any] = []
    filtered_resps: list[Any] = []
    filter: str = "none"
    metrics: list[str] | None = None

    @property
    def scores(self) -> dict[str, Any]:
        """Each metric's value, named as in the harness's results. Older files list no metrics."""
        values = self.model_extra or {}
        names = self.metrics or [k for k in values if k != "target" and not k.endswith("_hash")]
        suffix = "" if self.filter == "none" else f",{self.filter}"
        return {name + suffix: values.get(name) for name in names}


class _Size(BaseModel):
    effective: int | None = None


class _Summary(BaseModel):
    model_name: str | None = None
    date: Moment | None = None
    config: dict[str, Any] = {}

    @property
    def started(self) -> float | None:
        return self.date.timestamp() if self.date else None


def is_sample(data: Any) -> bool:
    return isinstance(data, dict) and {"doc_id", "doc", "resps"} <= data.keys()


def is_summary(data: Any) -> bool:
    return isinstance(data, dict) and {"results", "configs", "n-shot"} <= data.keys()


def samples_beside(summary: Path) -> list[Path]:
    date = summary.stem.removeprefix("results_")
    if not (found := sorted(summary.parent.glob(f"samples_*_{escape(date)}.jsonl*"))):
        raise UsageError(
            f"{summary}: it has only lm-eval's means, and no samples lie beside it. "
            "Run lm_eval with --log_samples."
        )
    return found


def read(records: Iterable[Record], path: Path) -> list[Batch]:
    named = _FILE_NAME.fullmatch(path.name)
    task = named["task"] if named else "doc"
    summary, planned = _summary(path, named["date"], task) if named else (_Summary(), None)
    outcomes: dict[int, Outcome] = {}
    seen: set[tuple[int, str]] = set()
    for place, record in records:
        with checking(place, "lm-eval sample"):
            sample = _Sample.model_validate(record)
        if (sample.doc_id, sample.filter) in seen:
            raise UsageError(f"{place}: document {sample.doc_id} is in the file twice")
        seen.add((sample.doc_id, sample.filter))
        # A document has one line for each filter, and all of them score the same reply.
        if outcome := outcomes.get(sample.doc_id):
            outcome.scores = {**(outcome.scores or {}), **sample.scores}
        else:
            outcomes[sample.doc_id] = _outcome(sample, task, summary, path)
    shorter = f"{path.name} has only {len(outcomes):,} of the run's {planned or 0:,} documents."
    model = summary.model_name
    # Without a summary, only its date and folder show which run a file belongs to.
    run = f"{path.absolute().parent} {named['date']}" if named else str(path)
    unnamed = path.absolute().parent.name if named else path.stem
    settings = [summary.config.get(key) for key in ("model_args", "gen_kwargs")]
    batch = Batch(
        "lm-eval",
        path,
        name=without_provider(model) if model else unnamed,
        setup=(model, digest_of(settings)) if model else (run,),
        outcomes=list(outcomes.values()),
        benchmark=task if named else None,
        model=model,
        started=summary.started,
        warnings=[shorter] * ((planned or 0) > len(outcomes)),
    )
    return [batch]


def _summary(samples: Path, date: str, task: str) -> tuple[_Summary, int | None]:
    """The run's results file, which alone names the model, and how many documents it scored."""
    path = samples.with_name(f"results_{date}.json")
    if not path.is_file():
        return _Summary(), None
    data = parse_json(read_bytes(path, MAX_BYTES), path)
    with checking(path, "lm-eval results file"):
        summary = _Summary.model_validate(data)
        sizes = data.get("n-samples")
        size = _Size.model_validate(sizes.get(task, {}) if isinstance(sizes, dict) else {})
    return summary, size.effective


def _outcome(sample: _Sample, task: str, summary: _Summary, path: Path) -> Outcome:
    transcript = Transcript(summary.started or 0.0, summary.model_name)
    transcript.message(as_text(_first(sample.arguments)))
    reply = sample.resps[0] if len(sample.resps) == 1 else None
    # A multiple-choice task has a likelihood for each choice, and no reply.
    if isinstance(reply, list) and reply and isinstance(reply[0], str):
        transcript.reply(reply[0])
    trial = Trial(f"{task}_{sample.doc_id}", "", 1, "failed", ended=transcript.at)
    # This is the digest that liftbench gives a row, so the same rows pair with its own runs.
    row = Row("", 0, {column_key(key): value for key, value in sample.doc.items()}, path.parent)
    question = BY_ROW_NUMBER + row.digest(sample.doc)
    return Outcome(transcript.added_to(trial), sample.scores, question, transcript.events)


def _first(value: Any) -> Any:
    """The first leaf of nested lists and objects. In a sample's `arguments`, that is the prompt."""
    while isinstance(value, list | dict):
        value = next(iter(value.values() if isinstance(value, dict) else value), None)
    return value
