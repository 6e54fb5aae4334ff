"""What a generation has paid for so far. It is saved at every step, for `--resume`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from liftbench.core.errors import UsageError
from liftbench.core.journal import add_costs
from liftbench.core.reading import read_bytes
from liftbench.core.text import shorten
from liftbench.core.writing import write_output
from liftbench.features.generation.drafts import Draft, Dropped

_MAX_BYTES = 256 * 2**20


@dataclass
class Saved:
    """The drafts and the spend of a generation so far, as they are saved for `--resume`."""

    inputs: str
    """A digest of the model, the servers and the data. Drafts for others would not be true."""
    kept: list[Draft] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    unchecked: list[tuple[str, Any]] = field(default_factory=list)
    """What the model has proposed, each with what it was asked for."""
    tools_done: list[str] = field(default_factory=list)
    """The tools for which a suite has its cases."""
    spent_usd: float | None = 0.0
    written: str = ""
    """A digest of the file as it was last written, by which an edit to it is noticed."""


_SAVED = TypeAdapter(Saved)


class Progress:
    """Keeps a generation's drafts and spend, and saves them at every step."""

    def __init__(
        self, home: Path, output: Path | None, inputs: str, say: Callable[[str], None]
    ) -> None:
        """The file is in liftbench's home, where no server can read the answers in it."""
        name = sha256(bytes((output or Path()).resolve())).hexdigest()[:20]
        self._path, self._output, self.say = home / "generation" / f"{name}.json", output, say
        self.saved = Saved(inputs)

    def begin(self, *, resume: bool, may_replace: bool) -> None:
        """Loads the saved progress: for `--resume`, or if its drafts never reached the output.

        `may_replace` says that the output holds nothing to lose.
        """
        if not resume:
            self._take_up_unwritten()
            return
        output = self._output
        if not self._path.exists():
            raise UsageError(f"there is no generation of {output or 'this suite'} to resume")
        try:
            earlier = _SAVED.validate_json(read_bytes(self._path, _MAX_BYTES))
        except ValidationError:
            raise UsageError(f"{self._path} is damaged; begin again without --resume") from None
        if earlier.inputs != self.saved.inputs:
            raise UsageError(
                "the model, servers or data have changed; begin again without --resume"
            )
        if output and not may_replace and sha256(read_bytes(output)).hexdigest() != earlier.written:
            raise UsageError(f"{output} has been edited, and will not be overwritten")
        self.saved = earlier

    def _take_up_unwritten(self) -> None:
        """Continues from saved drafts that were paid for and never reached the output, if any."""
        with suppress(UsageError, ValidationError):
            earlier = _SAVED.validate_json(read_bytes(self._path, _MAX_BYTES))
            has_drafts = earlier.kept or earlier.unchecked
            if has_drafts and not earlier.written and earlier.inputs == self.saved.inputs:
                self.saved = earlier
                self.say("Continuing with the drafts of the last generation, which was cut short.")

    def keep(self, draft: Draft, wanted: int | None = None) -> None:
        self.saved.kept.append(draft)
        self.save()
        of = f" of {wanted:,}" if wanted else ""
        self.say(f"Kept {len(self.saved.kept):,}{of}: {_brief(draft.question)}")

    def drop(self, dropped: Dropped) -> None:
        self.saved.dropped.append(dropped)
        self.save()
        self.say(f"Dropped ({dropped.reason}): {_brief(dropped.question)} [{dropped.detail}]")

    def charge(self, cost_usd: float | None) -> None:
        self.saved.spent_usd = add_costs(self.saved.spent_usd, cost_usd)
        self.save()

    def note_written(self, text: str) -> None:
        self.saved.written = sha256(text.encode()).hexdigest()
        self.save()

    def save(self) -> None:
        self._path.parent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_output(self._path, _SAVED.dump_json(self.saved))


def _brief(question: str) -> str:
    return " ".join(shorten(question, 160).split())
