"""What is kept of tunings: each one's progress, and the sealed tasks that have been used."""

from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from liftbench.core.errors import UsageError
from liftbench.core.reading import read_bytes, read_text
from liftbench.core.writing import write_output
from liftbench.features.tuning.split import Split
from liftbench.features.tuning.texts import Candidate

_MAX_BYTES = 256 * 2**20


@dataclass
class Saved:
    """One tuning's progress, as it is saved for `--resume`.

    The search is deterministic, so `--resume` repeats it with the results that are kept here.
    """

    id: str
    inputs: str
    """A digest of the arm, the texts, the tasks and the goal."""
    split: Split
    runs: dict[str, str | None] = field(default_factory=dict)
    """The run of each step that has begun. It is None until that step has ended."""
    replies: dict[str, str] = field(default_factory=dict)
    rewriter_usd: float = 0.0
    is_rewriter_unmetered: bool = False
    winner: Candidate | None = None
    rounds: int = 0
    attempts: int | None = None
    """Those of the last test, which are fixed once it has begun."""


_SAVED = TypeAdapter(Saved)


class TuningFiles:
    """Reads and writes an experiment's last tuning, and the record of all used sealed tasks."""

    def __init__(self, home: Path, experiment: Path) -> None:
        self.name = f"tuning-{sha256(bytes(experiment)).hexdigest()[:20]}"
        self.folder = home / "tuning"
        self._file = self.folder / f"{self.name}.json"

    def last(self) -> Saved | None:
        if not self._file.exists():
            return None
        try:
            return _SAVED.validate_json(read_bytes(self._file, _MAX_BYTES))
        except ValidationError:
            raise UsageError(f"{self._file} is damaged; begin again without --resume") from None

    def save(self, saved: Saved) -> None:
        write_output(self._file, _SAVED.dump_json(saved))

    def spent_marks(self, besides: str = "") -> set[str]:
        files = (each for each in self.folder.glob("*.spent") if each.stem != besides)
        return {mark for file in files for mark in read_text(file, _MAX_BYTES).split()}

    def spend(self, tuning: str, marks: list[str]) -> None:
        write_output(self.folder / f"{tuning}.spent", "\n".join(marks).encode())
