"""One tuning, from its checks to its files: plan, search, test once, report."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from liftbench.agents.registry import agent_of
from liftbench.config.experiment import replaced_keys
from liftbench.config.layers import read_with_parents
from liftbench.console.files import check_output, inputs_among
from liftbench.console.printing import console, say, show
from liftbench.core.arm import Arm, Model
from liftbench.core.earlier_outputs import is_earlier_output
from liftbench.core.errors import UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.core.fingerprint import digest
from liftbench.core.guidance import GuidanceReader
from liftbench.core.plan import Plan
from liftbench.core.task import Task
from liftbench.core.text import Redactor, keys_among
from liftbench.core.trial import Run
from liftbench.core.writing import write_output
from liftbench.features.tuning import report, tuned_file
from liftbench.features.tuning.copying import CopyCheck
from liftbench.features.tuning.saved import Saved, TuningFiles
from liftbench.features.tuning.search import Search, Size
from liftbench.features.tuning.split import (
    Goal,
    SealedTasksUsedError,
    Split,
    marks_to_spend,
    related_groups,
    sealed_attempts,
    split_tasks,
)
from liftbench.features.tuning.steps import PaidSteps, Rewriter
from liftbench.features.tuning.texts import Candidate, find_texts
from liftbench.reports.layout import warning
from liftbench.reports.record import RunRecord
from liftbench.reports.results import results_json
from liftbench.runner import identity
from liftbench.runner.execute import Mode, execute
from liftbench.runner.observer import Observer
from liftbench.store import Store


@dataclass(frozen=True)
class Request:
    """What the flags of `liftbench tune` ask for."""

    goal: Goal
    rounds: int
    patterns: Sequence[str]
    rewriter: Model
    output: Path | None
    keys: dict[str, Any]
    """The keys that flags have overridden, which tuned.yaml must repeat."""
    resume: bool
    dry_run: bool
    verbose: int


def with_one_arm(experiment: Experiment, name: str | None) -> Experiment:
    """Keeps the arm to tune, and refuses what cannot be tuned."""
    arms = {arm.name: arm for arm in experiment.arms}
    equipped = [arm for arm in arms.values() if _has_texts(arm)] or list(arms.values())
    if name is not None and name not in arms:
        raise UsageError(f"there is no arm '{name}'; {suggest(name, arms)}")
    if name is None and len(equipped) > 1:
        raise UsageError(f"several arms could be tuned, so add --arm; {suggest('', arms)}")
    arm, design = arms[name] if name else equipped[0], experiment.design
    faults = {
        f"arm '{arm.name}' is a workflow; tune one of its steps as an arm": arm.steps,
        f"arm '{arm.name}' has no model that could read a text": not (
            agent_of(arm).options and arm.model
        ),
        "tuning needs grades, but the file has `grade: false`": not experiment.execution.grade,
        "tuning runs on this machine; remove `infrastructure`": experiment.execution.infrastructure,
        f"tuning runs only arm '{arm.name}', but the reference needs '{design.reference_arm}'": (
            design.reference_arm not in (None, arm.name)
        ),
    }
    if fault := next((message for message, applies in faults.items() if applies), None):
        raise UsageError(fault)
    unused = ["A tuning writes nothing to output_dir; use -o."] * bool(
        experiment.outputs.output_dir
    )
    unused += ["A tuning has a fixed size, despite until_decided."] * design.until_decided
    experiment = experiment.with_design(
        arms=(arm,),
        until_decided=False,
        reference_arm=None,
        # The question is whether the gain carries over to tasks that the rewriter has not seen.
        chosen_scope=design.chosen_scope or "similar_tasks",
    )
    private = (*experiment.execution.private_files, experiment.source.parent / tuned_file.FOLDER)
    experiment = experiment.with_execution(private_files=private)
    return replace(experiment, warnings=(*experiment.warnings, *unused))


def _has_texts(arm: Arm) -> bool:
    return bool(arm.servers or arm.options.keys() & {"skills", "instructions"})


class _PlanReader(Observer):
    """Keeps a run's plan and declines it, so that preflight runs but no trial does."""

    plan: Plan

    def say(self, line: str) -> None:
        say(line)

    def approves(self, plan: Plan) -> bool:
        self.plan = plan
        return False


class Tuning:
    """One run of `liftbench tune`. Constructing it checks everything and spends nothing."""

    def __init__(self, experiment: Experiment, request: Request, store: Store) -> None:
        self._experiment, self._request, self._store = experiment, request, store
        self._file = experiment.source.with_name(tuned_file.FILE)
        self._tunings = TuningFiles(store.path.parent, experiment.source)
        self._check_outputs()
        design, (arm,) = experiment.design, experiment.arms
        saved = self._tunings.last() if request.resume else None
        if request.resume and not saved:
            raise UsageError(f"there is no tuning of {experiment.source.name} to resume")
        self._divide(design.tasks, saved)  # Too few tasks are refused before any slow check.

        reader = _PlanReader()
        execute(experiment, Mode(dry_run=request.dry_run), reader)
        self._plan, servers = reader.plan, reader.plan.arms[0].servers
        set_aside = {*self._plan.set_aside}
        split, attempts = self._divide([t for t in design.tasks if t.id not in set_aside], saved)
        guidance = GuidanceReader(experiment.execution.private_files).read(arm.options)
        self._texts = find_texts(arm, servers, guidance, request.patterns)
        rewriter = Rewriter.of(experiment, request.rewriter, self._texts)
        rewriter.check(dry_run=request.dry_run)

        setup = identity.arm_key(experiment, arm, None, {s.name: s.digest for s in servers})
        tasks = sorted(map(identity.task_key, design.tasks))
        terms = [request.goal, design.seed, design.scope, design.margin]
        inputs = digest([setup, self._texts.original, tasks, terms])
        if saved and saved.inputs != inputs:
            raise UsageError(
                "the arm, its texts, the tasks, the goal, the scope or the margin have changed "
                "since that tuning. Change them back, or begin again without --resume"
            )
        self._saved = saved or Saved(secrets.token_hex(4), inputs, split)
        self._size = Size(split.training, split.validation, request.rounds)
        self._attempts = attempts
        self._steps = PaidSteps(
            replace(experiment, warnings=()),
            self._texts,
            request.goal,
            rewriter,
            2 * attempts * len(split.sealed),
            self._saved,
            self._tunings,
            store,
            request.verbose,
        )

    def _divide(self, tasks: Sequence[Task], saved: Saved | None) -> tuple[Split, int]:
        """The split, and the attempts of the last test."""
        design = self._experiment.design
        split = (
            saved.split if saved else split_tasks(tasks, design.seed, self._tunings.spent_marks())
        )
        sealed = {*split.sealed}
        groups = len(related_groups([task for task in tasks if task.id in sealed]))
        return split, (saved and saved.attempts) or sealed_attempts(
            self._request.goal, groups or 1, design.attempts, design.scope, design.margin
        )

    def _check_outputs(self) -> None:
        inputs = inputs_among(self._experiment.execution.private_files)
        check_output(self._file, inputs, "Rename or remove it.")
        folder = self._file.with_name(tuned_file.FOLDER)
        options = self._experiment.arms[0].options
        paths = [Path(each) for key in ("skills", "instructions") for each in options.get(key, ())]
        if own := next((path for path in paths if path.resolve().is_relative_to(folder)), None):
            raise UsageError(f"a tuning would overwrite {own}; move it out of {folder} first")
        if paths and folder.exists() and not is_earlier_output(self._file):
            raise UsageError(f"{folder} is where rewritten files would go; rename or remove it")
        if output := self._request.output:
            check_output(output, [*inputs, self._file])

    def show_plan(self) -> None:
        on = console(stderr=not self._request.dry_run)
        sizes = (self._size, self._saved.split, self._attempts)
        show(
            report.plan(
                self._plan, self._texts, self._request.goal, self._request.rewriter, *sizes
            ),
            on,
        )
        show(map(warning, self._plan.warnings), on)
        if not self._request.resume:  # By then it is too late to change the tasks or the scope.
            show(report.caution(self._saved.split, self._experiment.design.scope), on)

    @property
    def spends(self) -> bool:
        return self._plan.spends or self._request.rewriter != self._texts.arm.model

    def finish(self) -> int:
        """Searches, tests the winner on the sealed tasks, and reports. Returns the exit code.

        Raises `Unfinished` if it cannot go on for now.
        """
        self._store.enter_context(self._store.claim(self._tunings.name))
        if (winner := self._saved.winner) is None:
            winner = self._search()
        if self._texts.changed(winner):
            run = self._test(winner)
        else:
            run = self._store.load(next(filter(None, self._saved.runs.values())))
        record, (usd, is_all) = RunRecord(run, self._store), self._steps.spent()
        if record.exit_code == 130:
            raise KeyboardInterrupt
        try:
            if self._request.output:
                write_output(self._request.output, results_json(record))
            if record.comparisons or not self._file.exists():  # An earlier winner is kept.
                self._write_tuned(winner, report.claim(record))
        finally:
            say("")
            redact = Redactor(keys_among(self._experiment.execution.secrets))
            changed = [
                (text.name, redact(text.original), new) for text, new in self._texts.changed(winner)
            ]
            spent = usd if is_all else None
            show(report.result(record, changed, self._request.goal, self._file, spent))
        return record.exit_code if record.comparisons else 0

    def _search(self) -> Candidate:
        texts, tasks = self._texts, self._experiment.tasks
        known = [f"{t.owner} {t.argument} {t.original} {t.schema}" for t in texts.by_name.values()]
        for server in self._plan.arms[0].servers:
            known += [server.instructions, json.dumps(server.definitions, ensure_ascii=False)]
        known += [skill.name for skill in texts.guidance.skills]
        search = Search(
            texts, self._size, self._request.goal, self._steps, CopyCheck(tasks, known), say
        )
        winner = search.find_winner(self._experiment.design.seed)
        if texts.changed(winner):  # Otherwise --resume may search on, with more rounds.
            self._saved.winner, self._saved.rounds = winner, search.round
            self._tunings.save(self._saved)
        return winner

    def _test(self, winner: Candidate) -> Run:
        saved, original = self._saved, self._texts.arm
        marks = {task.id: marks_to_spend(task) for task in self._experiment.tasks}
        spent = self._tunings.spent_marks(besides=saved.id)
        if taken := [task for task in saved.split.sealed if marks[task] & spent]:
            raise SealedTasksUsedError(len(taken))  # Another tuning has got there first.
        self._tunings.spend(saved.id, [mark for own in marks.values() for mark in own])
        saved.attempts = self._attempts
        facts = {
            "part": "sealed",
            "goal": self._request.goal,
            "rounds": saved.rounds,
            "rewriter": str(self._request.rewriter),
            "split": asdict(saved.split),
            "texts": {
                t.name: {"old": t.original, "new": new} for t, new in self._texts.changed(winner)
            },
        }
        arms = (original, self._steps.arm_with(tuned_file.name_beside(original.name), winner))
        label = "The winner and the original on the sealed tasks"
        return self._steps.execute(
            "test", label, saved.split.sealed, facts, arms=arms, attempts=self._attempts
        )

    def _write_tuned(self, winner: Candidate, decision: str) -> None:
        changes = self._texts.changes(winner, self._file.with_name(tuned_file.FOLDER))
        keys = {
            **self._request.keys,
            "attempts": self._attempts,
            "scope": self._experiment.design.scope,
            "task_ids": list(self._saved.split.sealed),
        }
        source, arm = self._experiment.source, self._texts.arm.name
        # An extending file keeps what a flag drops, such as another provider's endpoint.
        data, environ = read_with_parents(source), self._experiment.execution.environ
        keys |= dict.fromkeys(sorted(replaced_keys(data, keys, environ) & {*data} - {*keys}))
        text = tuned_file.tuned_text(self._file, source, arm, changes.options, keys, decision)
        write_output(self._file, text)
        changes.write_files()
