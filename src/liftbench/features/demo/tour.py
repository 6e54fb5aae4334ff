"""The demo's five steps. Each shows the command that a user would type, and does what it does."""

from pathlib import Path

import click

from liftbench.config.experiment import load_experiment
from liftbench.console.printing import show
from liftbench.console.session import run_and_show
from liftbench.features.demo.experiment import IMPROVING_QUESTIONS, Written
from liftbench.features.demo.serve import LocalModel
from liftbench.features.explanation.explanation import explanation_of
from liftbench.models.names import PROVIDERS
from liftbench.reports.decision import decision_line
from liftbench.reports.record import RunRecord
from liftbench.runner.execute import Mode
from liftbench.store import Store, home

_QUESTIONS_SHOWN = 4
_TASKS = """\
For your own server, `liftbench task generate` has a model draft the tasks. This model is too
small for that, so the demo has drawn its questions at random."""
_RUN = "Each question goes to two arms: 'baseline' has no tool, and 'calculator' has the server."
_DECIDE = "The first line of that report is the decision."
_EXPLAIN = "This compares the stored trials, and calls no model."
_IMPROVE = f"""\
The model copies the x of a question into its call, and the server refuses it. Two remedies now
meet {IMPROVING_QUESTIONS} new questions with an x: 'reworded' has a description that asks for *, and 'accepts-x'
has a server that takes it. With a larger model, `liftbench tune` would search for the wording."""
_NOTHING_TO_IMPROVE = "The server refused no x this time, so the demo has no remedy to test."


def walk(
    files: Written, model: LocalModel, output: Path | None, *, verbose: int, improves: bool
) -> int:
    """Runs the demo's steps, and returns the exit code. It ends early if a run does not finish."""

    def run(path: Path, output: Path | None = None) -> int:
        experiment = load_experiment(path, {})
        key = {PROVIDERS["openai-compatible"].key_variable: model.api_key}
        experiment = experiment.with_execution(environ={**experiment.execution.environ, **key})
        return run_and_show(experiment, Mode(), verbose=verbose, output=output, names_next=False)

    _step("1. Get tasks", _TASKS, f"head -{_QUESTIONS_SHOWN} {files.questions.name}")
    rows = files.questions.read_text(encoding="utf-8").splitlines()
    click.echo("\n".join(rows[:_QUESTIONS_SHOWN]))

    _step("2. Run", _RUN, "liftbench run")
    if exit_code := run(files.first, output):
        return exit_code

    with Store(home()) as store:
        last = store.last_run_of(str(files.first.resolve()))
        assert last
        record = RunRecord(store.load(last.id), store)
        _step("3. Decide", _DECIDE, "liftbench report | head -1")
        click.echo(str(decision_line(record)))
        _step("4. Learn why", _EXPLAIN, "liftbench explain")
        show(explanation_of(record).parts())
        has_refused = _has_refused_an_x(record)

    if not improves:
        return 0
    if not has_refused:
        _step("5. Improve", _NOTHING_TO_IMPROVE)
        return 0
    _step("5. Improve", _IMPROVE, f"liftbench run {files.improving.name}")
    return run(files.improving)


def _has_refused_an_x(record: RunRecord) -> bool:
    failed = (trial for trial in record.run.trials if any(call.error for call in trial.calls))
    events = (event for trial in failed for event in record.trajectory(trial))
    return any(e["type"] == "tool" and e["error"] and " x " in str(e["arguments"]) for e in events)


def _step(title: str, words: str, command: str | None = None) -> None:
    click.secho(f"\n== {title} ==", bold=True, fg="cyan")
    click.echo(words)
    if command:
        click.secho(f"\n$ {command}", bold=True)
