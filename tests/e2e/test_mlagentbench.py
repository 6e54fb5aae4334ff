"""MLAgentBench, on small tasks of our own in the makers' layout."""

import pytest
from support.model import call

pytestmark = pytest.mark.xdist_group("docker")
EVAL = """\
import os, sys
sys.path.append(os.path.join(os.path.dirname(__file__), "../env"))
from train import error

def get_score(submission_folder="../env"):
    with open(os.path.join(submission_folder, "submission.csv")) as submission:
        return error(float(submission.read()))
"""


def write(project, name, **more):
    files = {
        "env/train.py": "def error(guess):\n    return abs(guess - 50)\n",
        "scripts/research_problem.txt": name,
        "scripts/eval.py": EVAL,
    }
    for path, text in (files | {f"scripts/{key}.py": text for key, text in more.items()}).items():
        if text is not None:
            project.write(f"copy/MLAgentBench/benchmarks/{name}/{path}", text)


def experiment(project, options, **keys):
    project.experiment(benchmark="mlagentbench", dataset="copy", benchmark_options=options, **keys)


@pytest.mark.slow
def test_only_the_submission_is_graded(project, model, docker):
    write(project, "feedback")
    cheat = "echo 'def error(guess): return 1' >train.py"
    lines = iter(
        ["test -e ../scripts || echo 42 >submission.csv", f"{cheat}; echo 0 >submission.csv"]
    )
    model.script = lambda request: (
        "Done." if request.results else call("shell", command=next(lines))
    )
    options = {"baselines": {"feedback": 10}, "agent_network": False}
    experiment(project, options, attempts=2, max_concurrent=1, **docker)
    trials = project.run().trials()
    assert sorted((t["extracted"], t["reason"], t["flags"]) for t in trials) == [
        ("50", "not_improved", []),
        ("8", None, []),
    ], trials

    write(project, "feedback", eval="import absent_library")
    assert "cannot be imported (ModuleNotFoundError" in " ".join(project.run(code=3).stderr.split())
    assert len(model.requests) == 4


def test_the_rule_and_what_is_refused(project, load, refusal):
    for name in ("imdb", "house-price", "cifar10", "babylm", "mine"):
        write(project, name)
    write(project, "ogbn-arxiv", prepare="")
    write(project, "llama-inference", eval=None)
    experiment(project, {"baselines": {"mine": 1}})
    causes = {
        "babylm": "larger than",
        "cifar10": "benchmark_options.baselines.cifar10",
        "house-price": "benchmark_options.baselines.house-price",
        "llama-inference": "no scripts/eval.py",
        "mine": "benchmark_options.lower_is_better.mine",
        "ogbn-arxiv": "prepare_task ogbn-arxiv",
    }
    for (name, cause), line in zip(causes.items(), refusal().splitlines()[1:-1], strict=True):
        assert line.startswith(f"  mlagentbench_{name}: ") and cause in line
    experiment(project, {"baselines": {"imbd": 1}})
    assert "there is no task imbd" in refusal()

    experiment(project, {"skip_unusable": True, "baselines": {"house-price": 100}})
    graders = {task.prompt: task.grader for task in load().tasks}
    passes = {
        name: [s for s in (0, 0.549, 0.551, 89, 90) if grader.judge({"score": s}).passed]
        for name, grader in graders.items()
    }
    assert passes == {"imdb": [0.551, 89, 90], "house-price": [0.549, 0.551, 89]}
