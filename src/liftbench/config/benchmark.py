"""Loads the tasks that `benchmark` and `dataset` name: a built-in set's, or a user's own file's."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from liftbench.benchmarks import BENCHMARKS
from liftbench.benchmarks.task_folders.finding import holds_tasks
from liftbench.config import document, extensions, filters, repositories
from liftbench.config.arms import ArmBuilder
from liftbench.config.document import YamlScalar, key_of
from liftbench.config.python_values import InlineBenchmark
from liftbench.config.schema import ArmSection, BenchmarkFile, ExperimentFile
from liftbench.config.validation import check_pattern, validate
from liftbench.core.arm import Arm, Model
from liftbench.core.errors import UsageError, suggest
from liftbench.core.grading import Grader
from liftbench.core.reading import as_runnable, read_bytes
from liftbench.core.registry import feature
from liftbench.core.task import Task, TaskSet
from liftbench.core.workspace import Workspace
from liftbench.graders.judge import DEFAULT_RUBRIC
from liftbench.sandboxes.files import MAX_WORKSPACE_BYTES
from liftbench.sandboxes.runtime import named_paths
from liftbench.tasks import Benchmark, Options, hub, remote
from liftbench.tasks.attachments import read_folder
from liftbench.tasks.custom import CustomTasks
from liftbench.tasks.loading import Source, is_on_hub, load_tasks
from liftbench.tasks.rows import READERS, Row, column_key
from liftbench.users.rows import describes_user, with_user

_KEYS_OF_TYPE = {
    "numeric": ("numeric_rtol", "numeric_atol", "decimal_mark"),
    "regex": ("regex_pattern",),
    "script": ("evaluation_script", "evaluation_files", "evaluation_output"),
    "judge": ("judge_model", "judge_base_url", "rubric"),
    "state": (
        *("state", "setup", "teardown", "postgres", "snapshot"),
        *("ignore", "any_order", "one_at_a_time"),
    ),
}
_ALSO_FOR_STATE = {*_KEYS_OF_TYPE["numeric"], "evaluation_files", "judge_model", "judge_base_url"}
_NOT_FOR_STATE = ("workspace", "setup_commands", "dockerfile", "reference_field")


@dataclass(frozen=True)
class LoadedBenchmark:
    tasks: TaskSet
    definition: BenchmarkFile | None = None
    needs_judge: bool = False
    keys_used: frozenset[str] = frozenset()
    """The keys meant for SWE-bench that this benchmark also uses."""


class BenchmarkLoader:
    """Loads a built-in benchmark or a benchmark file. Features subclass it; see extensions.py."""

    def load(
        self, file: ExperimentFile, environ: Mapping[str, str], warnings: list[str]
    ) -> LoadedBenchmark:
        return _load_benchmark(file, environ, warnings)

    def arms(
        self, sections: Mapping[str, ArmSection], builder: ArmBuilder
    ) -> Mapping[str, ArmSection]:
        """Lets the benchmark adjust the arms before they are built."""
        return sections

    def built_arm(self, arm: Arm) -> Arm:
        """Lets the benchmark adjust a built arm, in ways that no key of a file can."""
        return arm

    def judge(self, builder: ArmBuilder) -> Model | None:
        """The benchmark's own judge model. None leaves the choice to the experiment's keys."""
        return None

    def record(self) -> dict[str, Any]:
        """What is stored with the run as `suite`, for its reports."""
        return {}


def find_loader(file: ExperimentFile) -> BenchmarkLoader:
    if isinstance(file.benchmark, InlineBenchmark):
        return cast(BenchmarkLoader, feature(extensions.INLINE_BENCHMARK)(file.benchmark))
    if file.benchmark and not built_in(file):
        for name, fits in extensions.BENCHMARK_KINDS.items():
            if fits(file.benchmark.path()) and (loader := feature(name)(file)):
                return cast(BenchmarkLoader, loader)
    return BenchmarkLoader()


def built_in(file: ExperimentFile) -> Benchmark | None:
    """The built-in benchmark that the experiment names. A folder of tasks counts as Harbor's.

    None if the experiment names a benchmark file, a suite or a repository's tasks.
    """
    name = file.benchmark or ("swe-bench" if file.dataset else "swe-bench-verified")
    if name.lower() in BENCHMARKS.names():
        return BENCHMARKS[name.lower()]
    if not (file.benchmark and holds_tasks(folder := file.benchmark.path())):
        return None
    if file.dataset:
        raise file.dataset.error("a folder of tasks takes no `dataset`")
    return replace(BENCHMARKS["harbor"], name=folder.name, dataset=str(folder))


def benchmark_options(benchmark: Benchmark | None, file: ExperimentFile) -> Options | None:
    if benchmark and benchmark.options:
        return validate(benchmark.options, file.benchmark_options, "benchmark_options")
    for key in file.benchmark_options:
        raise key.error(f"unknown option '{key}'; this benchmark takes no benchmark_options")
    return None


def _load_built_in(
    benchmark: Benchmark,
    options: Options | None,
    file: ExperimentFile,
    environ: Mapping[str, str],
    warnings: list[str],
) -> LoadedBenchmark:
    if benchmark.needs_judge and not file.judge_model:
        raise UsageError(
            f"{benchmark.name} is graded by a model. Name one for all arms, as in "
            "`judge_model: provider/name`, with `judge_base_url` if it is your own."
        )
    source = _source(file.dataset, bool(benchmark.read)) if file.dataset else benchmark.dataset
    if isinstance(source, str) and Path(source).is_absolute():
        source = Path(source)
    if not source:
        raise UsageError(
            f"{benchmark.name} needs `dataset:`; see `liftbench benchmarks {benchmark.name}`"
        )
    if file.split and (why := _without_splits(benchmark, source)):
        warnings.append(f"{file.split.place}: 'split' has no effect, as {why}")
    is_its_own = hub.current_name(str(source).partition("@")[0]) == benchmark.dataset
    if benchmark.caveat and (is_its_own or benchmark.name != "swe-bench"):
        warnings.append(benchmark.caveat)
    benchmark = replace(benchmark, split=str(file.split or benchmark.split))
    wanted = filters.wanted_of(file, benchmark)
    if is_on_hub(source):
        benchmark = filters.narrowed(benchmark, wanted)

    def choose(rows: Iterable[Row]) -> Iterable[Row]:
        if benchmark.locate:
            return filters.filter_repository_rows(file, rows)
        return filters.filtered(benchmark, wanted, benchmark.screen(rows, file.task_ids, warnings))

    used, git_url = {f"filter_{kind}" for kind in benchmark.filters}, remote.GITHUB
    if file.git_url and str(source).startswith("github:"):
        used, git_url = {*used, "git_url"}, repositories.folder_or_address(file.git_url)
    tasks = load_tasks(
        benchmark, source, Path(), file.stratify_field, environ, choose, options, git_url
    )
    if benchmark.lacks:
        warnings += dict.fromkeys(filter(None, map(benchmark.lacks, tasks.files)))
    return LoadedBenchmark(tasks, needs_judge=benchmark.needs_judge, keys_used=frozenset(used))


def _without_splits(benchmark: Benchmark, source: Source) -> str | None:
    if not is_on_hub(source):
        return "the rows are not from the hub"
    is_fixed = benchmark.hub_files and "{split}" not in "".join(benchmark.hub_files)
    return f"{benchmark.name} can be graded on only one" if is_fixed else None


def _load_benchmark(
    file: ExperimentFile, environ: Mapping[str, str], warnings: list[str]
) -> LoadedBenchmark:
    known = built_in(file)
    options = benchmark_options(known, file)
    if known:
        known = options.adjust(known) if options else known
        return _load_built_in(known, options, file, environ, warnings)
    name = file.benchmark
    assert name
    path = name.path()
    if path.suffix.lower() not in (".yaml", ".yml"):
        hint = suggest(name, BENCHMARKS.names())
        if path.is_file():
            hint = "name rows as the `dataset` of a benchmark file; see docs/tasks.md"
        raise name.error(
            f"'{name}' is not a benchmark of this version, a .yaml file or a folder; {hint}"
        )
    if not path.is_file():
        raise name.error(f"there is no benchmark file {path}")
    loaded = load_definition(document.read_file(path), str(path), file, environ, warnings)
    return replace(loaded, tasks=replace(loaded.tasks, files=(*loaded.tasks.files, path)))


def load_definition(
    data: dict[str, Any],
    label: str,
    file: ExperimentFile,
    environ: Mapping[str, str],
    warnings: list[str],
    grader_of: Callable[[Row], Grader] | None = None,
) -> LoadedBenchmark:
    """Loads the tasks that a benchmark file's keys, in `data`, define.

    `grader_of` takes the place of the file's `evaluation_type`.
    """
    if isinstance(data.get("dataset"), list) and "rows" not in data:
        key = key_of(data, "dataset")
        data[YamlScalar.at("rows", key.origin, key.line)] = data.pop("dataset")
    definition = validate(BenchmarkFile, data, label)
    source = _source(file.dataset) if file.dataset else _own_source(definition, data)
    if not is_on_hub(source):
        warn_unused(data, ("subset", "split"), "the rows are not from the hub", warnings)
    custom, grader_files = custom_tasks(definition, data, warnings)
    state = None
    if custom.evaluation_type == "state":
        from liftbench.config.state_rows import StateRows

        state = StateRows(definition, custom, environ)

    def to_task(row: Row) -> Task:
        task = _task_with_user(state.to_task if state else custom.to_task, custom.columns, row)
        return replace(task, grader=grader_of(row)) if grader_of else task

    benchmark = Benchmark(
        custom.name,
        summary="",
        dataset="",
        columns=custom.columns,
        to_task=to_task,
        subset=definition.subset,
        split=file.split or definition.split or "test",
    )
    tasks = load_tasks(
        benchmark, source, definition.name.origin.folder, file.stratify_field, environ
    )
    if state:  # Only the rows tell which scripts have to be hidden.
        tasks = replace(tasks, tasks=list(tasks.tasks))
        grader_files += state.private_files
    if definition.evaluation_type == "regex" and not definition.answer_field:
        tasks = replace(tasks, tasks=_warn_of_no_answer(tasks.tasks, warnings))
    return LoadedBenchmark(replace(tasks, files=(*tasks.files, *grader_files)), definition)


def _task_with_user(to_task: Callable[[Row], Task], columns: Iterable[str], row: Row) -> Task:
    """Makes the row's task, with the user that its column `user` describes, if any.

    A column `user` that is shown in the prompt, or holds the answer, is data like any other.
    """
    task = to_task(row)
    # Tasks with state are strict, since a user who is silently ignored would fail every arm.
    is_meant = task.world.has_state or describes_user(row)
    is_talk = is_meant and "user" not in map(column_key, columns)
    return with_user(task, row) if is_talk else task


def _warn_of_no_answer(tasks: Iterable[Task], warnings: list[str]) -> Iterator[Task]:
    for number, task in enumerate(tasks):
        if number == 0 and task.reference is None:
            warnings.append("the rows have no 'answer' column, so any match of the pattern passes")
        yield task


def _source(dataset: YamlScalar, may_be_folder: bool = False) -> Source:
    if dataset.startswith(remote.PREFIXES):
        return str(dataset)
    path = dataset.path()
    if path.is_file() or (may_be_folder and path.is_dir()):
        return path
    names_file = Path(dataset.lower().removesuffix(".gz")).suffix in READERS
    if names_file or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@\S+)?", dataset):
        raise dataset.error(f"there is no data file {'or folder ' * may_be_folder}{path}")
    return str(dataset)


def _own_source(definition: BenchmarkFile, data: dict[str, Any]) -> Source:
    if (definition.dataset is None) == (definition.rows is None):
        advice = "" if definition.dataset else "; `liftbench task generate` writes rows"
        raise definition.name.error(f"a benchmark needs either a dataset or rows{advice}")
    if definition.dataset:
        return _source(definition.dataset)
    return [(next(iter(row)).place, row) for row in data["rows"] if row]


def warn_unused(data: dict[str, Any], keys: tuple[str, ...], why: str, warnings: list[str]) -> None:
    for key in (key_of(data, name) for name in keys if data.get(name)):
        warnings.append(f"{key.place}: '{key}' has no effect, as {why}")


def custom_tasks(
    definition: BenchmarkFile, data: dict[str, Any], warnings: list[str]
) -> tuple[CustomTasks, list[Path]]:
    kind = definition.evaluation_type
    for other, keys in _KEYS_OF_TYPE.items():
        if other != kind and (kind, other) != ("answer", "numeric"):
            unused = tuple(key for key in keys if kind != "state" or key not in _ALSO_FOR_STATE)
            warn_unused(data, unused, f"evaluation_type is {kind}", warnings)
    for name in _NOT_FOR_STATE if kind == "state" else ():
        if data.get(name):
            raise key_of(data, name).error(f"'{name}' does not go with evaluation_type state")
    if kind in ("script", "judge"):
        warn_unused(data, ("list_answers",), f"a {kind} is given the answer as it is", warnings)
    if kind in ("regex", "script") and not getattr(definition, needed := _KEYS_OF_TYPE[kind][0]):
        raise key_of(data, "evaluation_type").error(f"evaluation_type {kind} needs {needed}")
    if kind == "regex" and definition.regex_pattern:
        check_pattern(definition.regex_pattern, "regex_pattern")
    workspace = None if kind == "state" else _workspace(definition)
    grader_files = _grader_files(definition, workspace) if kind in ("script", "state") else []
    needs_answer = kind in ("exact_match", "contains", "numeric", "answer")
    custom = CustomTasks(
        name=definition.name.strip(),
        evaluation_type=kind,
        question_field=definition.problem_statement_field,
        id_field=definition.task_id_field,
        answer_field=definition.answer_field or ("answer" if needs_answer else None),
        reference_field=definition.reference_field,
        prompt_template=definition.prompt_template,
        image_field=definition.image_field,
        files_field=definition.files_field,
        workspace=workspace,
        rtol=definition.numeric_rtol,
        atol=definition.numeric_atol,
        decimal_mark=definition.decimal_mark,
        pattern=str(definition.regex_pattern or ""),
        script=str(definition.evaluation_script or ""),
        script_output=definition.evaluation_output,
        allowed_hosts=tuple(definition.allowed_hosts),
        is_repository=bool(
            definition.workspace and (definition.workspace.path() / ".git").exists()
        ),
        hidden_files=_read_all(grader_files, definition.name.origin.folder),
        list_answers=definition.list_answers,
        rubric=definition.rubric or DEFAULT_RUBRIC,
    )
    shows_row = custom.shown_columns or definition.image_field or definition.files_field
    if not shows_row:
        raise key_of(data, "prompt_template").error(
            "the template shows no column; write {question}"
        )
    return custom, grader_files


def _workspace(definition: BenchmarkFile) -> Workspace | None:
    start, workspace = definition.workspace, Workspace()
    image, build = definition.docker_image, _build_folder(definition)
    if start is None or start.lower() == "false":
        if not (definition.setup_commands or definition.files_field or image or build):
            return None
    elif start.lower() != "true":
        if not start.path().is_dir():
            raise start.error(f"there is no folder {start.path()}")
        private = [
            start.origin.folder,
            *([definition.dataset.path()] if definition.dataset else []),
        ]
        if any(path.is_relative_to(start.path()) for path in private):
            raise start.error("the workspace would hold the answers; give it a folder of its own")
        workspace = read_folder(start.path(), start.origin.folder)
    return replace(
        workspace,
        setup_commands=tuple(definition.setup_commands),
        image=image and str(image),
        build=build,
    )


def _build_folder(definition: BenchmarkFile) -> Path | None:
    if (named := definition.dockerfile) is None:
        return None
    if definition.docker_image:
        raise named.error("use either docker_image or dockerfile, not both")
    folder = named.path().parent if named.path().name == "Dockerfile" else named.path()
    if not (folder / "Dockerfile").is_file():
        raise named.error(f"there is no {folder / 'Dockerfile'}")
    if named.origin.folder.is_relative_to(folder):
        raise named.error("the build would see the answers; give it a folder of its own")
    return folder


def _grader_files(definition: BenchmarkFile, workspace: Workspace | None) -> list[Path]:
    folder = definition.name.origin.folder
    for name in definition.evaluation_files:
        if not (name.path().exists() and folder in name.path().parents):
            raise name.error(f"there is no {name} in or below the benchmark file's folder")
    paths = [name.path() for name in definition.evaluation_files]
    # With a workspace, a file that the script names may be the agent's, and must not be replaced.
    if workspace is None:
        named = named_paths(re.findall(r"[\w./-]+", definition.evaluation_script or ""), folder)
        paths += [path for path in named if path.is_file() and folder in path.parents]
    return paths


def _read_all(paths: list[Path], folder: Path) -> dict[str, bytes]:
    contents: dict[str, bytes] = {}
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if path.is_dir():
            files = read_folder(path, folder).files
            contents |= {f"{name}/{each}": data for each, data in files.items()}
        else:
            contents[name] = read_bytes(path, MAX_WORKSPACE_BYTES)
    return {name: as_runnable(name, data) for name, data in contents.items()}
