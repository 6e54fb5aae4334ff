"""What a benchmark is: where its rows come from, and how a row becomes a task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from liftbench.core.task import Task
from liftbench.tasks.rows import Record, Row

ISSUE_PROMPT = """\
A repository is checked out in your working directory. Resolve the issue below by changing its \
source code. Other tests will judge the result, and changes to tests or to their configuration \
are discarded.

<issue>
{issue}
</issue>"""


@dataclass(frozen=True)
class Sources:
    """Where the environments of repository tasks come from."""

    home: Path
    prebuilt: bool
    images: str
    task_repository: str | None
    git_url: str


@dataclass(frozen=True)
class Card:
    """What `liftbench benchmarks NAME` and the catalogue page say about a benchmark."""

    makers: str
    size: str
    metric: str
    licence: str
    checked: str
    """How its grading was checked, and whether on real rows or on cases of our own."""
    needs: tuple[str, ...] = ()
    departures: tuple[str, ...] = ()
    """The ways in which it departs from its makers' protocol."""


Filter = Literal["difficulty", "category", "tags"]


class Options(BaseModel):
    """Subclass it for a benchmark's `benchmark_options`, and give each field a `description`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def adjust(self, benchmark: "Benchmark") -> "Benchmark":
        """Returns the benchmark as these options change it.

        Override it where an option picks the subset, the reader or the need for a judge.
        """
        return benchmark


@dataclass(frozen=True)
class Benchmark:
    name: str
    summary: str
    dataset: str
    """A hub id, `github:OWNER/REPO@COMMIT[/PATH]` or `https://ADDRESS#sha256=DIGEST`.

    Empty if the user must name one. Their `dataset:` may be any of these, or a local path.
    """
    columns: tuple[str, ...]
    """The columns that every row must have."""
    to_task: Callable[[Row], Task | None] | Callable[[Row, Any], Task | None]
    """Makes a task of a row and any options, or returns None to leave the row out."""
    subset: str | tuple[str, ...] | None = None
    """The hub's subset. With several, rows get a column `subset`, and `index` counts in it."""
    split: str = "test"
    limits: Mapping[str, float] = field(default_factory=dict)
    """Its own defaults for an experiment's limits."""
    caveat: str | None = None
    """A warning for every run on the benchmark's own dataset."""
    locate: Callable[[Sequence[Task], Sources], list[Task]] | None = None
    """Gives the chosen tasks of a repository benchmark their environments."""
    card: Card | None = None
    read: Callable[[Path], Iterable[Record]] | None = None
    """Yields (place, dict) from a file or folder in the makers' layout, in a fixed order.

    It gets each of the hub's data files in turn, or the one path that `dataset` comes to.
    `Row.folder` is that folder, or the file's. See `rows.read_records` for ordinary files.
    """
    hub_files: tuple[str, ...] = ()
    """Patterns for the hub's files, in place of `subset`. They may hold {split}.

    `read` then gets the download's folder.
    """
    repository_files: tuple[str, ...] = ()
    """The only files and folders to fetch, where `dataset` is a whole git repository."""
    finish: Callable[[Sequence[Task], Mapping[str, str], list[str]], Sequence[Task]] | None = None
    """Completes the chosen tasks. It also gets the user's variables, and the warnings to add to."""
    usual_subsets: tuple[str, ...] = ()
    """The subsets to fetch when no filter names any. By default all are fetched."""
    lacks: Callable[[Path], str | None] | None = None
    """Gives a warning about a copy of the data that can be run, but not quite as it should be."""
    options: type[Options] | None = None
    is_task_folders: bool = False
    """Whether each task is a folder, whose links are checked when it is read and not when fetched."""
    needs_judge: bool = False
    """Whether its graders call `Grading.ask_judge`, so that the experiment needs a `judge_model`."""
    has_broken_tasks: bool = False
    """Whether some references fail, depending on the image. `check_reference` is then on by default."""
    filters: Mapping[Filter, str | Callable[[Row], object]] = field(default_factory=dict)
    """What `filter_difficulty` and the like look at: a column, or a row's label or list of them."""
    screen: Callable[[Iterable[Row], Sequence[str], list[str]], Iterable[Row]] = lambda rows, *_: (
        rows
    )
    """Filters all rows before any is chosen. It also gets `task_ids`, and the warnings to add to."""
