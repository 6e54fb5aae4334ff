"""Reads task folders, and names those that cannot be run. Each fault gives its file and cause."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from liftbench.core import bounded_yaml
from liftbench.core.errors import UsageError, describe
from liftbench.core.reading import MAX_TEXT_BYTES, decode
from liftbench.core.stack import Build, Pairs, Tree
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.sandboxes.docker.heredocs import needs_buildkit
from liftbench.tasks import Options
from liftbench.tasks.rows import Row

Schema = TypeVar("Schema", bound=BaseModel)
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


class UnusableError(UsageError):
    """The task is invalid, or needs what liftbench lacks."""


@contextmanager
def _unusable() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UnusableError(str(error)) from None


def lacking(file: str, feature: str) -> UnusableError:
    return UnusableError(f"{file}: liftbench does not support {feature}")


def unset(file: str, name: str) -> UnusableError:
    return UnusableError(f"{file}: it needs ${name}; give it in benchmark_options.variables")


@dataclass(frozen=True)
class TaskFolder:
    path: Path
    variables: Mapping[str, str]
    """The only variables of the user's that it may read. A downloaded task must not get their keys."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, though the task can be run."""

    def name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def inside(self, name: str | Path) -> Path:
        path = (self.path / name).resolve()
        if not path.is_relative_to(self.path):
            raise UnusableError(f"{name} lies outside the task's folder")
        if not path.exists():
            raise UnusableError(f"there is no {self.name(path)}")
        return path

    def tree(self, name: str | Path) -> Tree:
        return Tree(self.inside(name), _digest)

    def _read(self, name: str | Path) -> bytes:
        path = self.inside(name)
        if not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
            limit = MAX_TEXT_BYTES // 2**20
            raise UnusableError(f"{self.name(path)}: it must be a file of at most {limit} MB")
        return path.read_bytes()

    def text(self, name: str | Path) -> str:
        with _unusable():
            return decode(self._read(name), Path(name).name).replace("\r\n", "\n")

    def script(self, name: str) -> str:
        """Read a script, and refuse a BOM or CRLF, with which it would fail for every agent."""
        content = self._read(name)
        if content.partition(b"\n")[0].endswith(b"\r") or content.startswith(b"\xef\xbb\xbf"):
            raise UnusableError(f"{name}: it has Windows line ends or a BOM, which bash cannot run")
        return content.decode(errors="replace")

    def toml(self, name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(name))
        except (ValueError, RecursionError) as error:
            raise UnusableError(f"{name}: not valid TOML: {describe(error)}") from None

    def yaml(self, name: str) -> Any:
        with _unusable():
            return bounded_yaml.load(self._read(name), name)

    def build(self, context: Path, dockerfile: str = "Dockerfile", args: Pairs = ()) -> Build:
        text = self.text(context / dockerfile)
        if instruction := needs_buildkit(text):
            name = self.name(self.inside(context / dockerfile))
            raise lacking(name, f"`{instruction}` as it is used here, which needs BuildKit")
        return Build(text, self.tree(context), args)

    def resolve(self, values: Mapping[str, str], file: str) -> Pairs:
        """Fills in the values that are wholly ${NAME} or ${NAME:-default}, as Harbor does."""

        def one(value: str) -> str:
            if not (found := _TEMPLATE.fullmatch(value)):
                return value
            if (given := self.variables.get(found[1], found[2])) is None:
                raise unset(file, found[1])
            return given

        return tuple((name, one(value)) for name, value in values.items())


def checked(schema: type[Schema], data: Any, file: str) -> Schema:
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        # A union puts the names of its types among the keys.
        keys = (str(key) for key in fault["loc"] if not re.search(r"\[|^(str|int)$", str(key)))
        place = ".".join(keys) or "it"
        if fault["type"] == "extra_forbidden":
            raise lacking(file, f"`{place}`") from None
        problem = fault["msg"].replace("Input should", "must").removeprefix("Value error, ")
        plainer = {"missing": "is missing", "model_type": "must hold keys and values"}
        raise UnusableError(f"{file}: {place} {plainer.get(fault['type'], problem)}") from None


def _digest(root: Path) -> str:
    digest = sha256()
    try:
        for path in _walk(root):
            name, is_executable = path.relative_to(root).parts, path.lstat().st_mode & 0o100
            digest.update(repr((name, is_executable)).encode())
            if path.is_symlink():
                digest.update(bytes(path.readlink()))
            elif path.is_file():
                with path.open("rb") as file:
                    digest.update(file_digest(file, "sha256").digest())
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot be read: {error.strerror}") from None
    return digest.hexdigest()


def _walk(path: Path) -> Iterator[Path]:
    yield path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _walk(child)


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("must be [lowest, highest]")
    return ends


class CommonSettings(Options):
    skip_unusable: bool = Field(
        False, description="Run the other tasks when some are invalid or unsupported."
    )
    agent_network: bool = Field(
        True, description="`false` keeps the agent offline, whatever a task allows."
    )


class FolderSettings(CommonSettings):
    timeout_multiplier: float = Field(
        1.0, gt=0, le=1000, description="Scales each task's time for the agent and the tests."
    )
    variables: dict[str, str] = Field({}, description="Values for the `${NAME}` in a task's files.")
    reward_key: str | None = Field(
        None, description="The number in `reward.json` that counts, if it has several."
    )
    reward_range: Annotated[tuple[float, float], AfterValidator(_rising)] = Field(
        (0.0, 1.0), description="The rewards that become the scores 0 and 1."
    )


def screen(
    options: CommonSettings, rows: Iterable[Row], asked: Sequence[str], warnings: list[str]
) -> Iterator[Row]:
    """Yields the usable tasks' rows. Raises for the others, or warns with `skip_unusable`.

    It checks all rows before any sample is drawn, so that the faults do not depend on the seed.
    """
    faults, usable = [], []
    notes: defaultdict[str, list[str]] = defaultdict(list)
    for row in rows:
        name, fault = row.raw("id"), row.raw("fault")
        usable += [] if fault else [row]
        if asked and name not in asked:
            continue
        faults += [f"{name}: {fault}"] if fault else []
        for note in () if fault else row.raw("notes"):
            notes[note].append(name)
    if faults and (asked or not usable or not options.skip_unusable):
        advice = "\nTo run the others, set `benchmark_options: {skip_unusable: true}`."
        listed = "".join(f"\n  {each}" for each in faults)
        raise UsageError(
            f"{count(len(faults), 'task')} cannot be run:{listed}{advice * bool(usable and not asked)}"
        )
    if faults:
        warnings.append(f"Skipped {count(len(faults), 'task')}. {'; '.join(faults)}.")
    warnings += [f"In {', '.join(names)}: {note}." for note, names in notes.items()]
    if any(row.raw("task").allowed_hosts for row in usable if not asked or row.raw("id") in asked):
        warnings.append(
            "The tasks let the agent use the network, where their solutions may be published. "
            "`benchmark_options: {agent_network: false}` keeps it offline."
        )
    yield from usable


def task_of(row: Row, options: CommonSettings) -> Task:
    task: Task = row.raw("task")
    return task
