"""Builds an Experiment from an experiment file and the flags that override it."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal, cast

from liftbench.agents.registry import agent_of
from liftbench.benchmarks import BENCHMARKS
from liftbench.config import extensions, layers, lint, mcpbr, repositories
from liftbench.config.arms import ArmBuilder, multiply_arms
from liftbench.config.benchmark import BenchmarkLoader, LoadedBenchmark, built_in, find_loader
from liftbench.config.document import Origin, YamlScalar, key_of
from liftbench.config.filters import keep_earlier
from liftbench.config.python_values import located_experiment
from liftbench.config.schema import ExperimentFile, Setup
from liftbench.config.secrets import effective_settings, find_secrets
from liftbench.config.validation import validate
from liftbench.core.arm import Arm, Model, Price
from liftbench.core.earlier_outputs import earlier_outputs_in
from liftbench.core.errors import UsageError, suggest
from liftbench.core.experiment import Design, DockerSettings, Execution, Experiment, Limits, Outputs
from liftbench.core.registry import feature
from liftbench.core.task import Task, TaskSet
from liftbench.core.text import map_text
from liftbench.models.names import split_name
from liftbench.sandboxes import SANDBOXES
from liftbench.tasks import hub
from liftbench.tasks.sampling import UnknownTaskError, pick, sample

MAX_TRIALS = 5_000_000
MAX_TASKS = 250_000
_LOOK_AHEAD = 500
_A_DICT = "the experiment's dict"
_MAY_BE_PATHS = ("benchmark", "dataset", "task_repository", "git_url")
_TASK_KEYS = frozenset(
    {*_MAY_BE_PATHS, "split", "use_prebuilt_images", "images", "grading_network", "drop_images"}
    | {"sandbox", "docker", "cpus", "gpus", "memory_mb", "max_processes", "eval_timeout_seconds"}
    | {"max_concurrent", "benchmark_options"}
)
Only = Literal["mcp", "baseline"] | None
Build = Callable[[dict[str, Any], Mapping[str, Any], BenchmarkLoader | None], Experiment]
"""Builds an experiment from an experiment file's keys, the overrides and the benchmark's loader."""
SUITE_ONLY_FLAGS = {
    "url": "--url",
    "server": "--server",
    "headers": "--header",
    "strict": "--no-strict",
    "skills": "--skill",
}


def load_experiment(
    path: Path | None, overrides: Mapping[str, Any], only: Only = None, among: Collection[str] = ()
) -> Experiment:
    """Builds an experiment from a file and the flags that override it.

    Without a path, only the overrides are used. `among` limits the tasks to sample from.
    """
    data = _read(path)

    def build(
        keys: dict[str, Any], overrides: Mapping[str, Any], loader: BenchmarkLoader | None
    ) -> Experiment:
        for key, flag in SUITE_ONLY_FLAGS.items():
            if key in overrides:
                raise UsageError(
                    f"{flag} is for running a suite's own file, which has `test_cases`. "
                    "An experiment names its servers in its file; see `liftbench init --help`"
                )
        return _build(path, keys, overrides, only, among, loader)

    for name, fits in extensions.FILE_KINDS.items():
        if path and fits({*data}):
            return cast(Experiment, feature(name)(path, data, overrides, build))
    return build(data, overrides, None)


def load_dict(keys: Mapping[str, Any], overrides: Mapping[str, Any]) -> Experiment:
    """Builds an experiment from a dict, as if it were an experiment file in the current folder."""
    data = located_experiment(keys, Origin(_A_DICT, Path.cwd()))
    return _build(None, data, overrides, None)


def load_with(
    path: Path | None, keys: dict[str, Any], overrides: Mapping[str, Any], loader: BenchmarkLoader
) -> Experiment:
    """Builds an experiment from some of a file's keys, with the tasks and arms that `loader` gives."""
    return _build(path, keys, overrides, None, loader=loader)


def load_for_grading(
    path: Path | None, overrides: Mapping[str, Any], arms: Iterable[str], places: Mapping[str, str]
) -> Experiment:
    """Builds an experiment that only grades existing work, from the file's task keys alone.

    `places` maps each wanted task to where it was named.
    """
    data = {key: value for key, value in _read(path).items() if key in _TASK_KEYS}
    idle = {"agent": "noop", "arms": {name: {} for name in arms}, "task_ids": list(places)}
    try:
        experiment = _build(path, data, {**overrides, **idle}, None)
    except UnknownTaskError as error:
        raise UsageError(
            f"{places[error.task]}: {error}\nAre --benchmark and --dataset right?"
        ) from None
    twins = set(lint.same_as_control(experiment.arms))
    experiment = experiment.with_execution(only_grades=True)
    return replace(experiment, warnings=tuple(w for w in experiment.warnings if w not in twins))


def _read(path: Path | None) -> dict[str, Any]:
    data = layers.read_with_parents(path) if path else {}
    if "evaluation_type" in data:
        raise UsageError(f"{path} is a benchmark; name it under `benchmark:` in an experiment file")
    return data


def _build(
    path: Path | None,
    data: dict[str, Any],
    overrides: Mapping[str, Any],
    only: Only,
    among: Collection[str] = (),
    loader: BenchmarkLoader | None = None,
) -> Experiment:
    warnings: list[str] = []
    folder = path.absolute().parent if path else Path.cwd()
    label = str(path) if path else _A_DICT if data else "the command line"
    environ = layers.read_environment(folder, warnings)
    mcpbr.drop_unsupported(data, warnings)
    mcpbr.move_level(data, overrides, warnings)
    data = with_overrides(data, overrides, environ)
    data = multiply_arms(data)
    file = validate(ExperimentFile, data, label)
    infrastructure = None
    if file.infrastructure:
        infrastructure = feature(extensions.INFRASTRUCTURE_READER)(data, label, environ, warnings)
    benchmark = built_in(file)
    is_swe_bench = bool(benchmark and benchmark.locate)
    for_patches = is_for_patches(file)
    builder = ArmBuilder(file, label, environ, for_patches)
    sections = mcpbr.arms_of(file, data)
    loader = loader or find_loader(file)
    adjusted = loader.arms(sections, builder)
    every_arm = list(map(loader.built_arm, builder.build_all(adjusted)))
    arms = _select_arms(every_arm, only)
    sandbox = _sandbox(file)
    loaded = loader.load(file, environ, warnings)
    tasks, available = _choose_tasks(loaded.tasks, file, data, among, warnings)
    if benchmark and benchmark.finish:
        tasks = list(benchmark.finish(tasks, environ, warnings))
    if benchmark and is_swe_bench:
        tasks = repositories.locate(benchmark, tasks, file, environ, warnings)
    else:
        unused = {key: value for key, value in data.items() if key not in loaded.keys_used}
        repositories.refuse_keys(file, unused, warnings, for_patches=for_patches)
    if len(tasks) > MAX_TASKS:
        raise UsageError(f"{label}: over {MAX_TASKS:,} tasks, which is the limit; set sample_size")
    if (trials := len(tasks) * len(arms) * file.attempts) > MAX_TRIALS:
        raise UsageError(f"{label}: {trials:,} trials is over the limit of {MAX_TRIALS:,}")
    has_state = any(task.world.has_state for task in tasks)
    if has_state and any(task.grader.needs.judge for task in tasks):
        loaded = replace(loaded, needs_judge=True)
    lint.check_state_keys(file, every_arm, has_state=has_state)
    judge = loader.judge(builder) or _judge(loaded, builder, warnings)
    if judge and file.check_reference and not has_state:
        raise key_of(data, "check_reference").error("check_reference would pay the judge")
    user_model = _user_model(tasks, arms, builder, warnings)
    models = [each for arm in every_arm for each in (judge, user_model, *arm.models) if each]
    warnings += lint.without_effect(file, {**adjusted, **sections}, every_arm, tasks, overrides)
    warnings += [*lint.unused_prices(file, models), *lint.same_as_control(arms)]
    warnings += lint.placeholders(arms, tasks[0])
    private = [*([path] if path else []), *loaded.tasks.files, *layers.env_files(folder)]
    private += hub.other_copies(loaded.tasks.files)
    output_dir = file.output_dir.path() if file.output_dir else None
    if is_swe_bench:  # A server that may read this folder must not find earlier patches.
        private.append(output_dir or Path("results"))
    if is_swe_bench and file.task_repository and "://" not in file.task_repository:
        private.append(file.task_repository.path())
    earlier = [each for place in sorted({folder, Path.cwd()}) for each in earlier_outputs_in(place)]
    limits: dict[str, Any] = dict(repositories.DEFAULT_LIMITS) if for_patches else {}
    limits |= benchmark.limits if benchmark else {}
    limits |= {
        key: getattr(file, key) for key in file.model_fields_set & {*Limits.__dataclass_fields__}
    }
    design = Design(
        benchmark=loaded.tasks.name,
        dataset=loaded.tasks.source,
        revision=loaded.tasks.revision,
        tasks=tuple(tasks),
        arms=tuple(arms),
        attempts=file.attempts,
        seed=file.random_seed,
        margin=file.margin,
        until_decided=file.until_decided,
        limits=Limits(**limits),
        sandbox=sandbox,
        docker=DockerSettings(**file.docker.model_dump()),
        judge=judge,
        user_model=user_model,
        generated_by=loaded.definition.generated_by if loaded.definition else None,
        suite=loader.record(),
        reference_arm=file.reference_arm and str(file.reference_arm),
        chosen_scope=file.scope,
        tasks_available=available,
        is_public=bool(benchmark and benchmark.name.lower() in BENCHMARKS.names()),
    )
    execution = Execution(
        max_concurrent=file.max_concurrent,
        provider_silence_seconds=file.provider_silence_seconds,
        budget=file.budget,
        prices=_prices(file),
        grade=file.grade,
        check_reference=file.check_reference
        if "check_reference" in file.model_fields_set
        else has_state or bool(benchmark and benchmark.has_broken_tasks),
        drop_images=file.drop_images,
        rebuild=file.rebuild or bool(is_swe_bench and environ.get("EFORGE_BENCH_REBUILD")),
        profile=file.enable_profiling,
        infrastructure=infrastructure,
        private_files=(*_with_history(private), *earlier),
        environ=environ,
        secrets=find_secrets(arms, models, environ, data, tasks),
    )
    outputs = Outputs(
        output_dir=output_dir,
        disable_logs=file.disable_logs,
        has_predictions=is_swe_bench,
        settings=effective_settings(file, data, find_secrets(every_arm, models, environ, data)),
        task_keys=_task_keys(file, loaded.tasks, is_swe_bench),
    )
    return Experiment((path or folder).resolve(), design, execution, outputs, tuple(warnings))


def is_for_patches(file: ExperimentFile) -> bool:
    """Whether the tasks are changes to a repository."""
    if benchmark := built_in(file):
        return bool(benchmark.locate)
    return bool(file.benchmark and file.benchmark.path().is_dir())


def _task_keys(file: ExperimentFile, tasks: TaskSet, is_swe_bench: bool) -> dict[str, Any]:
    """The keys that `regrade` needs to load these tasks again, with absolute paths."""
    # SWE-bench is graded again in Docker, wherever the agent worked.
    wanted = _TASK_KEYS & file.model_fields_set - ({"sandbox"} if is_swe_bench else set())
    if not is_swe_bench:  # A filter may pick the subset, as for ARC.
        wanted |= {"filter_difficulty", "filter_category"} & file.model_fields_set
    keys: dict[str, Any] = map_text(
        file.model_dump(include=set(wanted), exclude_defaults=True), str
    )
    for name in wanted:
        if isinstance(place := getattr(file, name), YamlScalar) and name in _MAY_BE_PATHS:
            is_path = place.path().exists() and not (name == "benchmark" and built_in(file))
            keys[name] = str(place.path().resolve()) if is_path else str(place)
    return {"benchmark": tasks.name, **keys}


def _with_history(paths: Sequence[Path]) -> tuple[Path, ...]:
    """Adds the `.git` folders above these paths, since their history holds the same files."""
    histories = {folder / ".git" for path in paths for folder in path.absolute().parents}
    return (*(path.absolute() for path in paths), *sorted(filter(os.path.exists, histories)))


def with_overrides(
    data: dict[str, Any], overrides: Mapping[str, Any], environ: Mapping[str, str]
) -> dict[str, Any]:
    overrides = located_experiment(overrides, Origin("the command line or keywords", Path.cwd()))
    replaced = replaced_keys(data, overrides, environ)
    kept = {key: value for key, value in data.items() if key not in replaced}
    return layers.merge(layers.expand(kept, environ), overrides)


def replaced_keys(
    data: dict[str, Any], overrides: Mapping[str, Any], environ: Mapping[str, str]
) -> set[str]:
    """The keys whose values in the file no longer count."""
    replaced = {key for key, value in overrides.items() if not isinstance(value, dict)}
    if "task_ids" in overrides:
        replaced.add("sample_size")
    if {"filter_repo", "filter_category"} & {*overrides}:
        replaced |= {"filter_repo", "filter_category"}
    if "agent" in overrides:
        replaced.add("agent_harness")
    if "model" in overrides and _changes_provider(data, str(overrides["model"]), environ):
        replaced |= {"base_url", "api_key_env"}  # They belong to the file's own provider.
    return replaced


def _changes_provider(data: dict[str, Any], model: str, environ: Mapping[str, str]) -> bool:
    try:
        names = (str(layers.expand(data["model"], environ)), model)
        old, new = (split_name(name, data.get("provider"), has_base_url=True) for name in names)
    except (KeyError, TypeError, UsageError):
        return False
    return old[0] != new[0]


def _select_arms(arms: list[Arm], only: Only) -> list[Arm]:
    chosen = [arm for arm in arms if only is None or bool(arm.servers) == (only == "mcp")]
    if not chosen:
        raise UsageError(f"the experiment has no arm with{'' if only == 'mcp' else 'out'} a server")
    return chosen


def _sandbox(file: ExperimentFile) -> str:
    if file.sandbox is None:
        return "auto"
    names = ["auto", *SANDBOXES.names()]
    if file.sandbox.lower() not in names:
        hint = suggest(file.sandbox, names)
        raise file.sandbox.error(f"there is no sandbox '{file.sandbox}'; {hint}")
    return file.sandbox.lower()


def _choose_tasks(
    task_set: TaskSet,
    file: ExperimentFile,
    data: dict[str, Any],
    among: Collection[str],
    warnings: list[str],
) -> tuple[list[Task], int]:
    """Returns the sample, and how many tasks it was drawn from."""
    strategy = file.sampling_strategy or ("stratified" if file.stratify_field else "random")
    if (strategy == "stratified") != bool(file.stratify_field):
        raise key_of(data, "sampling_strategy").error(
            "sampling_strategy: stratified and stratify_field need each other"
        )
    tasks = task_set.tasks
    if file.task_ids and not task_set.is_picked:
        tasks = pick(tasks, file.task_ids, task_set.name)
    if among := () if file.task_ids else among:
        tasks = keep_earlier(tasks, among, file.sample_size, warnings)
    most = MAX_TASKS + 1  # One over the limit is enough to refuse.
    size = file.sample_size and min(file.sample_size, most)
    seen = count()
    counted = (task for task, _ in zip(tasks, seen, strict=False))
    chosen = sample(counted if size else islice(counted, most), size, strategy, file.random_seed)
    # Taking the first tasks reads no further. A report should know of the next ones, but a huge
    # file must not be read through, and a fault in a row that is not run is no reason to stop.
    with suppress(UsageError):
        deque(islice(counted, _LOOK_AHEAD), maxlen=0)
    if file.sample_size and len(chosen) < file.sample_size and not (file.task_ids or among):
        warnings.append(
            f"sample_size is {file.sample_size}, but the benchmark has only {len(chosen)}"
        )
    return chosen, next(seen)


def _judge(loaded: LoadedBenchmark, builder: ArmBuilder, warnings: list[str]) -> Model | None:
    """The judge's model, or None if no model grades.

    All arms share one judge, so it is never taken from an arm's own keys.
    """
    file, definition = builder.file, loaded.definition
    given = {"model": file.judge_model, "base_url": file.judge_base_url}
    if definition and (definition.evaluation_type == "judge" or loaded.needs_judge):
        if not (file.judge_model or definition.judge_model or file.model):
            raise definition.name.error("a judge needs judge_model, or a model atop the experiment")
        if not file.judge_model:
            own = {"model": definition.judge_model, "base_url": definition.judge_base_url}
            given = layers.expand(own, builder.environ)
            given["base_url"] = file.judge_base_url or given["base_url"]
    elif not loaded.needs_judge:
        for key, value in given.items():
            if value:
                warnings.append(f"{value.place}: 'judge_{key}' has no effect, as no model grades")
        return None
    return builder.model(Setup(**given))


def _user_model(
    tasks: Sequence[Task], arms: Sequence[Arm], builder: ArmBuilder, warnings: list[str]
) -> Model | None:
    """The model that plays the simulated user, or None if none is needed.

    All arms share one simulated user, so its model is never taken from an arm's own keys.
    """
    file = builder.file
    given = {"model": file.user_model, "base_url": file.user_base_url}
    played = next((task for task in tasks if task.user.needs_model), None)
    if not played:
        for key, value in given.items():
            if value:
                warnings.append(
                    f"{value.place}: 'user_{key}' has no effect, as no task has a scenario"
                )
        return None
    if not any(agent_of(setup).reads_messages for arm in arms for setup in arm.setups):
        return None
    if not (file.user_model or file.model):
        raise UsageError(
            f"{builder.file_name}: a model plays the user of task {played.id}. Name one for all "
            "arms, as in `user_model: provider/name`, with `user_base_url` if it is your own."
        )
    return builder.model(Setup(**given))


def _prices(file: ExperimentFile) -> dict[str, Price]:
    return {
        str(name): Price(
            price.input,
            price.output,
            price.input if price.cache_read is None else price.cache_read,
            price.input if price.cache_write is None else price.cache_write,
        )
        for name, price in file.prices.items()
    }
