"""MLAgentBench: improve on a starter script, in the makers' folders."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from liftbench.benchmarks.task_folders.harbor_verifier import Artifact, SeparateRewards
from liftbench.benchmarks.task_folders.reading import (
    CommonSettings,
    TaskFolder,
    UnusableError,
    screen,
    task_of,
)
from liftbench.benchmarks.task_folders.verifier import Script, folder_task
from liftbench.core.errors import TrialError, UsageError, suggest
from liftbench.core.grading import Grade, Grading
from liftbench.core.sandbox import Command
from liftbench.core.stack import IDLE, ROOT, Service, Stack
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.core.world import WorldCheck
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.rows import Record

_INSIDE = "MLAgentBench/benchmarks"
# From the makers' plot.py, as are the baselines of the starters that give no score themselves.
# Its baselines for fathomnet and house-price are left out, as any submission would beat them.
_LOWER_IS_BETTER = {
    **dict.fromkeys(("cifar10", "imdb", "ogbn-arxiv", "spaceship-titanic", "CLRS"), False),
    **dict.fromkeys(("fathomnet", "identify-contrails"), False),
    **dict.fromkeys(("house-price", "feedback", "vectorization"), True),
    "amp-parkinsons-disease-progression-prediction": True,
}
_BASELINES = {"imdb": 0.5, "spaceship-titanic": 0.5, "ogbn-arxiv": 0.3134}
_NOTES = {
    "fathomnet": "the makers' eval.py draws part of the truth at random",
    "vectorization": "the score is a time that the agent writes down itself, and nothing checks it",
}
_ENOUGH = 0.1
_IMPORT_SECONDS = 600
# Some of the scripts download their labels, and a failure of that is not the agent's.
_OFFLINE = (
    *("ConnectionError", "TimeoutError", "URLError", "HTTPException", "SSLError", "gaierror"),
    *("RequestException", "HTTPError", "LocalEntryNotFoundError"),  # requests, httpx, the hub
)


class ResearchOptions(CommonSettings):
    baselines: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        {},
        description="By folder, the score of the unchanged train.py. Needed where the makers "
        "publish none, and for `vectorization`, where it depends on the machine.",
    )
    lower_is_better: dict[str, bool] = Field({}, description="By folder, for tasks of your own.")

    def adjust(self, benchmark: Benchmark) -> Benchmark:
        return replace(benchmark, read=partial(_read, self), screen=partial(screen, self))


def _read(options: ResearchOptions, root: Path) -> Iterator[Record]:
    root = root / _INSIDE if (root / _INSIDE).is_dir() else root
    paths = sorted({each.parent for name in ("env", "scripts") for each in root.glob(f"*/{name}")})
    if not paths:
        raise UsageError(f"{root}: it has no task's folder, with env/ and scripts/ in it")
    names = [path.name for path in paths]
    for name in {*options.baselines, *options.lower_is_better}.difference(names):
        raise UsageError(f"benchmark_options: there is no task {name}; {suggest(name, names)}")
    for path in paths:
        notes = [_NOTES[path.name]] if path.name in _NOTES else []
        row: dict[str, Any] = {"id": f"mlagentbench_{path.name}", "notes": notes, "fault": None}
        try:
            row["task"] = _task(row["id"], TaskFolder(path.resolve(), {}), path.name, options)
        except UnusableError as error:
            row["fault"] = str(error)
        yield str(path), row


def _task(task_id: str, folder: TaskFolder, name: str, options: ResearchOptions) -> Task:
    baseline = (_BASELINES | options.baselines).get(name)
    lower_is_better = (_LOWER_IS_BETTER | options.lower_is_better).get(name)
    if not folder.has("scripts/eval.py"):
        raise UnusableError("there is no scripts/eval.py, so only a person can grade it")
    if name == "babylm":
        raise UnusableError("its answer is a model, which is larger than a grader can be given")
    if folder.has("scripts/prepare.py") and not folder.has("scripts/prepared"):
        raise UnusableError(
            f"its data is missing; run `python -m MLAgentBench.prepare_task {name}` in your copy "
            "of the makers' repository, and name that in `dataset`"
        )
    if baseline is None:
        raise UnusableError(f"give train.py's own score in benchmark_options.baselines.{name}")
    if lower_is_better is None:
        raise UnusableError(f"set benchmark_options.lower_is_better.{name} to true or false")
    copies = ((folder.tree("env"), ENV),)
    main = Service(command=IDLE, user=ROOT, workdir=ENV, copies=copies)
    with_scripts = replace(main, copies=(*copies, (folder.tree("scripts"), SCRIPTS)))
    grader = Improvement(
        tests=Script(("python", "-c", SCORE)),
        solution=None,
        online=True,
        stack=Stack(with_scripts, starts_online=True, online=True),
        artifacts=(Artifact(f"{ENV}/{'checkpoints' if name == 'CLRS' else 'submission.csv'}"),),
        baseline=baseline,
        lower_is_better=lower_is_better,
    )
    online = options.agent_network
    stack = Stack(main, starts_online=online, online=online)
    prompt = folder.text("scripts/research_problem.txt").strip()
    return folder_task(task_id, prompt, grader, stack)


MLAGENTBENCH = Benchmark(
    "mlagentbench",
    "improve a machine-learning script",
    dataset=f"github:snap-stanford/MLAgentBench@5d71205cc20a8e95d43aa7cb7120e89ca3323e31/{_INSIDE}",
    columns=(),
    to_task=task_of,
    is_task_folders=True,
    limits={"max_iterations": 50, "timeout_seconds": 5 * 3600},
    read=partial(_read, ResearchOptions()),
    options=ResearchOptions,
    card=Card(
        makers="Huang, Vora, Liang and Leskovec, Stanford University",
        size="13 tasks, of which 11 can be graded here",
        metric="success: the final score of the task's eval.py is over 10% better than the baseline",
        licence="MIT; each task's data has its own",
        checked="on cases of our own, and on the real `vectorization` alone",
        needs=(
            "Docker, and a `docker.image` whose `python` has the makers' libraries",
            "a copy prepared by the makers' script, with a Kaggle account for six tasks",
            "a GPU for most tasks",
        ),
        departures=(
            "`llama-inference` has no eval.py and `babylm`'s answer is too large, so both are "
            "named as unsupported.",
            "The agent has a shell, and 50 model calls in place of 50 actions.",
            "No file is read-only. eval.py runs in a new container, which gets only the "
            "submission from the agent.",
            "A baseline is the makers' fixed number or yours; it is not measured in the run.",
            "A run that ran out of memory is graded, where the makers leave it out.",
        ),
    ),
)


ENV, SCRIPTS = "/benchmark/env", "/benchmark/scripts"
_IMPORT = f"""\
import importlib.util, json, sys
spec = importlib.util.spec_from_file_location("makers_eval", "{SCRIPTS}/eval.py")
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
get_score = module.get_score
"""
SCORE = f"""{_IMPORT}
try:
    found = {{"score": float(get_score("{ENV}"))}}
except Exception as error:
    if not any(kind.__name__ in {_OFFLINE} for kind in type(error).__mro__):
        raise
    found = {{"offline": 1}}
with open("/logs/verifier/reward.json", "w") as file:
    json.dump(found, file)
"""


@dataclass(frozen=True, kw_only=True)
class Improvement(SeparateRewards):
    """Passes if the score of the task's eval.py is over 10% better than the baseline."""

    baseline: float
    lower_is_better: bool

    async def check_verifier(self, preflight: WorldCheck) -> None:
        async with preflight.grading_sandbox(Workspace(stack=self.stack)) as sandbox:
            outcome = await sandbox.run(Command(["python", "-c", _IMPORT], timeout=_IMPORT_SECONDS))
        if not outcome.ok:
            why = outcome.limit or outcome.text.strip().rpartition("\n")[2][:300]
            raise TrialError(
                "grader_error",
                f"its eval.py cannot be imported ({why}). Name an image whose `python` has the "
                "task's libraries in `docker: {image: NAME}`",
            )

    def judge(self, results: Mapping[str, float]) -> Grade:
        if "score" not in results:
            raise TrialError("grader_error", "eval.py could not download what it needs")
        score = results["score"]
        if score <= 0:  # The makers take that for a run without a score, even where less is better.
            return Grade(False, "no_result", extracted=f"{score:g}")
        change = (score - self.baseline) / self.baseline
        passed = (-change if self.lower_is_better else change) > _ENOUGH
        return Grade(passed, None if passed else "not_improved", extracted=f"{score:g}")

    async def _require_sound(self, grading: Grading, detail: str) -> None:
        """Does nothing, as there is no score without a submission. `check_verifier` covers it."""
