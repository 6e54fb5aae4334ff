"""Reads predictions files, as SWE-bench's harness, SWE-agent and SWE-bench Pro's write them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from liftbench.benchmarks import BENCHMARKS
from liftbench.core.errors import UsageError
from liftbench.core.patch import MAX_PATCH_BYTES
from liftbench.core.reading import parse_json, read_bytes
from liftbench.tasks.rows import Row, read_records, to_rows

_ARM_COLUMNS = ("model_name_or_path", "prefix")


@dataclass(frozen=True)
class Prediction:
    arm: str
    task: str
    patch: str
    place: str


def read_predictions(paths: Sequence[Path]) -> list[Prediction]:
    """Each model is an arm. Where two files name one model, the files' names are the arms."""
    by_file = {path: _read(path) for path in paths}
    arms = [arm for found in by_file.values() for arm in {each.arm for each in found}]
    stems = [path.stem for path in by_file]
    predictions: dict[tuple[str, str], Prediction] = {}
    for path, found in by_file.items():
        for each in found:
            own_name = path.stem if stems.count(path.stem) == 1 else str(path)
            arm = each.arm if arms.count(each.arm) == 1 else own_name
            if earlier := predictions.get((arm, each.task)):
                raise UsageError(
                    f"{each.place}: {each.task} was already predicted at {earlier.place}"
                )
            predictions[arm, each.task] = Prediction(arm, each.task, each.patch, each.place)
    return list(predictions.values())


def _read(path: Path) -> list[Prediction]:
    records = read_records(path, ("instance_id",))
    found = [_prediction(row, path) for row in to_rows(records, path.parent)]
    if not found:
        raise UsageError(f"{path}: there are no predictions")
    return found


def _prediction(row: Row, path: Path) -> Prediction:
    column = "patch" if "patch" in row.values and "model_patch" not in row.values else "model_patch"
    if not isinstance(row.raw(column), str | None):
        raise row.error(f"'{column}' must be text")
    if len(patch := row.optional_text(column)) > MAX_PATCH_BYTES:
        raise row.error(f"the patch is over {MAX_PATCH_BYTES // 2**20} MB")
    names = (row.optional_text(name).strip() for name in _ARM_COLUMNS if name in row.values)
    arm = next(filter(None, names), path.stem)
    return Prediction(arm, row.text("instance_id").strip(), patch, row.place)


def dataset_beside(path: Path) -> dict[str, str]:
    """Reads the benchmark and dataset from the config.json of an eforge results folder."""
    file = path.parent / "config.json"
    named: dict[str, str] = {}
    with suppress(UsageError, TypeError):
        config = parse_json(read_bytes(file), file)
        named = {key: str(config[key]) for key in ("benchmark", "dataset") if key in config}
    # The folder may be someone else's, so it may name neither variables nor a benchmark file.
    is_built_in = named.get("benchmark", "swe-bench").lower() in BENCHMARKS.names()
    if "${" in named.get("dataset", "") or not is_built_in:
        raise UsageError(
            f"{file} names a variable, or a benchmark that is not built in; "
            "give --benchmark or --dataset yourself"
        )
    return named
