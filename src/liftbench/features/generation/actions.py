"""What `task generate` and `suite draft` do, from their flags to the file and the last message."""

import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from liftbench.config.document import YamlScalar
from liftbench.config.secrets import find_secrets
from liftbench.console.files import check_writable
from liftbench.console.printing import say, say_next, warn
from liftbench.core.causes import CAUSES
from liftbench.core.errors import LiftbenchError, TrialError, UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.fingerprint import digest
from liftbench.core.reading import MAX_TEXT_BYTES
from liftbench.core.text import Redactor, count
from liftbench.core.writing import write_output
from liftbench.features.generation import cases, from_sessions, from_tables, with_model
from liftbench.features.generation.blanking import blanked
from liftbench.features.generation.drafts import Draft, tally
from liftbench.features.generation.progress import Progress
from liftbench.features.generation.recordings import read_session
from liftbench.features.generation.target import Target
from liftbench.features.generation.writing import suite_text
from liftbench.reports.wording import money
from liftbench.runner.execute import Runner, run_until_interrupted
from liftbench.servers.secrets import without_secrets
from liftbench.state.fixture import Fixture
from liftbench.store import home

_READ_THEM = "Read each task, and correct or delete it, before you run any arm on them."
_READ_THE_CASES = "Read each case, correct it, and then remove its labelled_by."
_AS_RECORDED = (
    "This is what happened, and not yet what should have: correct it. "
    "Whatever looked like a secret is blanked, but look for others before you share it."
)
_FROM_SERVERS = (
    "The answers came through the servers, so they repeat any fault of those, and favour the first "
    "arm that has the tools. To take them from the data itself, name it with --data or --state."
)


def generate_with_model(
    target: Target,
    wanted: int,
    flags: Mapping[str, Any],
    *,
    data: Path | None,
    read_only: Collection[str],
    resume: bool,
) -> None:
    require_writable(target.output, is_blank=target.is_blank or resume)
    if data and target.has_state:
        raise UsageError("--data is for tasks without state, and these have state")
    experiment = target.experiment(flags)
    data = None if target.has_state else data or with_model.named_database(experiment)
    order = with_model.Order(target, wanted, Fixture(data) if data else None, read_only)
    progress = _progress(experiment, target.output, order.data, experiment.tasks[0].world)
    progress.begin(resume=resume, may_replace=target.is_blank)
    with Runner():
        outcome = run_until_interrupted(with_model.generate(experiment, order, progress))
    saved, author = progress.saved, str(experiment.arms[0].model)
    if outcome.is_from_servers and saved.kept:
        author += ", with answers that came through the servers"
        warn(_FROM_SERVERS)
    if saved.kept:
        remark = f"Model-labelled. {tally(saved.dropped)} {_READ_THEM}"
        progress.note_written(write_tasks(target, saved.kept, author, remark))
    if len(saved.kept) < wanted and saved.kept and not outcome.stopped:
        warn(f"the model found no more good tasks, so there are fewer than {wanted:,}")
    _finish(progress, f"Kept {count(len(saved.kept), 'task')}.", outcome.stopped)
    say_what_next(target)


def generate_from_tables(target: Target, wanted: int) -> None:
    require_writable(target.output, is_blank=target.is_blank)
    if not target.state:
        raise UsageError("--no-model needs a SQLite or CSV file, or a folder of them, as --state")
    if target.keys.get("setup"):
        raise UsageError("--no-model reads the fixture as it is, but `setup` may change it first")
    drafts, dropped = from_tables.drafts_from(target.state, wanted)
    if not drafts:
        raise UsageError(f"the tables of {target.state} have too few rows or columns for a task")
    # Sums are asked for to two decimals, and a half may be rounded either way.
    target = replace(target, keys={"numeric_atol": 0.01, **target.keys})
    write_tasks(target, drafts, from_tables.AUTHOR, f"{_READ_THEM} {tally(dropped)}")
    if len(drafts) < wanted:
        warn(f"the tables give no more tasks, so there are fewer than {wanted:,}")
    say(f"Made {count(len(drafts), 'task')}. {tally(dropped)}")
    say_what_next(target)


def write_tasks(
    target: Target, drafts: Sequence[Draft], author: str, remark: str, kind: str = "answer"
) -> str:
    """Writes the drafts to the target's output, and returns the text.

    `kind` is the evaluation type to use if there is no state.
    """
    text = target.text(drafts, author, remark, kind=kind)
    _write(target.output, text)
    return text


def say_what_next(target: Target) -> None:
    named = target.settings.get("benchmark")
    is_named = isinstance(named, YamlScalar) and named.path().resolve() == target.output.resolve()
    words = ["liftbench run"]
    words += [str(target.file)] if target.file not in (None, Path("liftbench.yaml")) else []
    words += [] if is_named else [f"-b {target.output}"]
    step = " ".join(words) if target.file else f"liftbench init -b {target.output}"
    say(f"Wrote {target.output}. Read it, and then: {step}")


def generate_from_sessions(target: Target, sources: Sequence[str], *, as_cases: bool) -> None:
    is_blank = not target.output.exists() if as_cases else target.is_blank
    require_writable(target.output, is_blank=is_blank)
    secrets = find_secrets((), (), target.environ)
    if target.settings:
        secrets |= target.experiment(None).execution.secrets
    sessions = {}
    for number, source in enumerate(sources, 1):
        name = Path(source).name if Path(source).is_file() else source
        sessions[name if name not in sessions else f"{name} ({number})"] = blanked(
            read_session(source, None if as_cases else target.state), secrets
        )
    if as_cases:
        drafts = [case for each in sessions.items() for case in from_sessions.case_drafts(*each)]
        if not drafts:
            raise UsageError(f"{sources[0]}: the agent answered no message, so there is no case")
        _write(target.output, suite_text(drafts, _AS_RECORDED, _READ_THE_CASES))
    else:
        progress = Progress(home(target.environ), target.output, "", say)
        drafts = run_until_interrupted(from_sessions.task_drafts(sessions, target, progress))
        write_tasks(target, drafts, from_sessions.AUTHOR, _AS_RECORDED, "judge")
    say(
        f"Wrote {count(len(drafts), 'case' if as_cases else 'task')} to {target.output}. {_AS_RECORDED}"
    )


def draft_suite(
    server: Mapping[str, Any],
    output: Path | None,
    per_tool: int,
    flags: Mapping[str, Any],
    *,
    resume: bool,
) -> None:
    if output:
        require_writable(output, is_blank=resume or not output.exists())
    experiment = cases.drafting_experiment(server, flags)
    progress = _progress(experiment, output, "suite", per_tool)
    progress.begin(resume=resume, may_replace=not (output and output.exists()))
    with Runner():
        stopped = run_until_interrupted(cases.draft_cases(experiment, per_tool, progress))
    if kept := progress.saved.kept:
        text = suite_text(kept, f"Model-labelled. {_READ_THE_CASES}")
        if output:
            _write(output, text)
        else:
            click.echo(text, nl=False)
        progress.note_written(text)
    tools = count(len({each.row["expected_tool_call"]["tool_name"] for each in kept}), "tool")
    summary = f"Drafted {count(len(kept), 'model-labelled case')} for {tools}."
    if stopped and kept and stopped.cause != "interrupted":  # The cases that were paid for will do.
        warn(f"{stopped}; --resume drafts the rest")
        stopped = None
    _finish(progress, summary, stopped)
    if kept:
        words = ["liftbench", "run", str(output or "FILE"), *_flags_to_repeat({**server, **flags})]
        redact = Redactor(experiment.execution.secrets)
        command = shlex.join(without_secrets(list(map(redact.setting, words))))
        say_next("read the cases, and run them", command)


def _flags_to_repeat(given: Mapping[str, Any]) -> list[str]:
    """The flags for the server and the model, which a command that runs the suite must repeat.

    A suite's file names neither.
    """
    names = {"server": "--server", "url": "--url", "model": "-m", "base_url": "--base-url"}
    pairs = [(flag, given[key]) for key, flag in names.items() if given.get(key)]
    pairs += [("--header", each) for each in given.get("headers", ())]
    return [str(word) for pair in pairs for word in pair]


def require_writable(output: Path, *, is_blank: bool) -> None:
    if not is_blank:
        raise UsageError(f"{output} exists, and will not be overwritten")
    check_writable(output)


def _write(output: Path, text: str) -> None:
    write_output(output, content := text.encode())
    if len(content) > MAX_TEXT_BYTES:
        warn(f"{output} is over {MAX_TEXT_BYTES // 2**20} MB, so shorten it before you run it")


def _progress(experiment: Experiment, output: Path | None, *inputs: object) -> Progress:
    """The generation's progress, keyed by a digest of its model, its servers and `inputs`.

    The model's endpoint and the servers' variables are left out, as ports and keys change.
    """
    (arm,) = experiment.arms
    servers = [replace(each, env={}, headers={}) for each in arm.servers]
    key = digest([str(arm.model), servers, *inputs])
    return Progress(home(experiment.execution.environ), output, key, say)


def _finish(progress: Progress, summary: str, stopped: TrialError | None) -> None:
    saved = progress.saved
    say(f"{summary} {tally(saved.dropped)} Spent: {money(saved.spent_usd)}.")
    if stopped and stopped.cause == "interrupted":
        say("Interrupted. Add --resume to continue.")
        sys.exit(130)
    if stopped:
        first = "Raise the budget, then add" if stopped.cause == "budget" else "Add"
        why = f"{CAUSES[stopped.cause].meaning} ({stopped})"
        raise LiftbenchError(f"{why}. {first} --resume to continue.")
    if not saved.kept:
        why = "no draft passed the checks" if saved.dropped else "the model gave no draft"
        raise LiftbenchError(f"{why}; mend what the lines above name, or try another model with -m")
