"""Builds a static site of runs, and its badge. docs/reports.md describes it."""

from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from pydantic import TypeAdapter

from liftbench.analysis.sequential import sequence_of
from liftbench.core.errors import UsageError
from liftbench.core.text import slug
from liftbench.core.trial import Run, Tests, Trial
from liftbench.features.compat import eforge
from liftbench.features.suites.report import cases_of
from liftbench.reports import wording as say
from liftbench.reports.html import html_report
from liftbench.reports.html.entries import ArmLift, RunEntry, entry_of
from liftbench.reports.html.history import history_page, latest_of
from liftbench.reports.html.pages import GENERATOR, render
from liftbench.reports.reading import read_site_file
from liftbench.reports.record import RunRecord
from liftbench.sandboxes.links import require_inside
from liftbench.store.lineage import lineage_of, lineages

_ENTRY = TypeAdapter(RunEntry)
_RUNS = "runs"
# What GitHub Pages would show for the folder, were it not for our index.html.
_FRONT_PAGES = ("index.md", "README.md")
_COLOURS = {"helps": "#1558c0", "hurts": "#a8400a", "invalid": "#735400"}
_GREY = "#5f636b"
_LONGEST_NAME = 32
_PUBLIC_SETTINGS = ("agent", "model", "effort")


class PublishedSite:
    """Collects the site's files in memory, so that a failure leaves the folder unchanged."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._refuse_foreign_site()
        # With a file for each run, two people who publish conflict only in generated pages.
        stored = (read_site_file(path, _ENTRY) for path in sorted((folder / _RUNS).glob("*.json")))
        self.entries = {entry.id: entry for entry in stored}
        self._files: dict[str, bytes] = {}
        self._replaced: list[str] = []

    def _refuse_foreign_site(self) -> None:
        front = self._folder / "index.html"
        if front.is_file() and GENERATOR.encode() in front.read_bytes():
            return
        for name in (front.name, "badge.svg", *_FRONT_PAGES):
            if (path := self._folder / name).exists() and not eforge.is_front_page(path):
                raise UsageError(
                    f"{path} is not liftbench's, and the site would take its place. "
                    f"Choose a folder of its own, such as: --site {self._folder / 'benchmarks'}"
                )

    def add(self, record: RunRecord, notes: str | None, *, trajectories: bool = False) -> list[str]:
        """Adds a run, and returns the ids of the entries that it replaces.

        Those are its own earlier entry, and the runs that it continues. Their notes are kept unless
        others are given.
        """
        run, continues = _without_paths(record.run), _continued_by(record)
        self._refuse_unfit(record)
        if run.metadata.get("imported_from") == "mcpbr":  # Such a run's id is only its file's name.
            run = replace(run, id=f"{run.id}-{run.started:.0f}")
        old = [self.entries.pop(each) for each in (*continues, run.id) if each in self.entries]
        record = replace(record, run=run) if trajectories else RunRecord(_without_content(run))
        if notes is None:
            notes = old[-1].notes if old else ""
        earlier = dict.fromkeys([*(each for entry in old for each in entry.continues), *continues])
        entry = self.entries[run.id] = replace(entry_of(record, notes), continues=tuple(earlier))
        self._files[_page(run.id)] = html_report(record, home="../index.html", notes=notes)
        self._files[_entry_file(run.id)] = _ENTRY.dump_json(entry, indent=1) + b"\n"
        for each in old:
            if (
                each.id != run.id
            ):  # Links to its page have been sent, and must still lead somewhere.
                self._files[_page(each.id)] = render("moved.html", to=f"../{_page(run.id)}")
                self._replaced.append(each.id)
        return [each.id for each in old]

    def _refuse_unfit(self, record: RunRecord) -> None:
        run_id = record.run.id
        if record.search_note:
            raise UsageError(
                f"run {run_id} is a search step of a tuning, and not a result. "
                "Publish the tuning's last run, which `liftbench report list` shows once it has ended"
            )
        if later := next((e for e in self.entries.values() if run_id in e.continues), None):
            raise UsageError(
                f"{self._folder} already has run {later.id}, which continues run {run_id}"
            )

    @property
    def newest_first(self) -> list[RunEntry]:
        return sorted(self.entries.values(), key=lambda e: (e.started, e.id), reverse=True)

    def import_eforge(self) -> int:
        new = [each for each in eforge.read_runs(self._folder) if each[0].id not in self.entries]
        for run, notes in new:
            self.add(RunRecord(run), notes)
        return len(new)

    def changes(self) -> dict[Path, bytes]:
        entries = self.newest_first
        front = history_page(entries, _page, is_site=True)
        files = {**self._files, "index.html": front, "badge.svg": badge(latest_of(entries))}
        for name in files:
            require_inside(self._folder / name, self._folder)
        return {self._folder / name: content for name, content in files.items()}

    def remove_replaced(self) -> None:
        for run_id in self._replaced:
            (self._folder / _entry_file(run_id)).unlink(missing_ok=True)

    def retire_eforge_front(self) -> Path | None:
        """Renames eforge's front page, from which Jekyll would make a second index.html."""
        front = self._folder / "index.md"
        return front.replace(front.with_stem("eforge")) if eforge.is_front_page(front) else None


def _page(run_id: str) -> str:
    return f"{_RUNS}/{slug(run_id)}.html"


def _entry_file(run_id: str) -> str:
    return f"{_RUNS}/{slug(run_id)}.json"


def _continued_by(record: RunRecord) -> list[str]:
    """The ids of the earlier runs that this run continues.

    A results file names the run before it, and its trials name the runs that paid for them.
    """
    run, facts = record.run, record.run.metadata
    if record.store and (lineage := lineage_of(run.id, lineages(record.store))):
        return list(lineage.ids[: lineage.ids.index(run.id)])
    sequence = sequence_of(run)
    named = {facts.get("resumes"), sequence and sequence.extends}
    if any(named) and not any(arm.get("reused") for arm in facts["arms"].values()):
        named |= {trial.run for trial in run.trials}
    return sorted(each for each in named if isinstance(each, str) and each not in ("", run.id))


def _without_paths(run: Run) -> Run:
    """The run with an absolute path to its dataset cut down to the last name.

    A dataset's folder says who ran it and where, and would split a trend by machine.
    """
    dataset = run.metadata.get("dataset")
    if isinstance(dataset, str) and PurePath(dataset).is_absolute():
        return replace(run, metadata={**run.metadata, "dataset": PurePath(dataset).name})
    return run


def _without_content(run: Run) -> Run:
    """Keeps outcomes and figures, and removes all text from tasks, models, servers and tests."""
    is_suite = bool(cases_of(run))
    arms = {name: _without_texts(arm) for name, arm in run.metadata.get("arms", {}).items()}
    return replace(
        run,
        # The command line may hold a server's own.
        metadata={**run.metadata, "arms": arms, "command": None},
        trials=tuple(_outcome_of(trial, is_suite) for trial in run.trials),
        # Later lines quote output.
        warnings=tuple(each.partition("\n")[0] for each in run.warnings),
        stopped_detail=run.stopped_detail and "details left out",
    )


def _without_texts(arm: dict[str, Any]) -> dict[str, Any]:
    """The arm's metadata with the values of its differences from the control blanked.

    They quote prompts and servers' commands. The names stay, as do the values of public settings.
    """
    stored, blank = arm.get("differences"), {"before": None, "after": None, "diff": ""}
    found = [each for each in stored if isinstance(each, dict)] if isinstance(stored, list) else []
    kept = [
        each
        if each.get("kind") == "setting" and each.get("name") in _PUBLIC_SETTINGS
        else each | blank
        for each in found
    ]
    return {**arm, "differences": kept}


def _outcome_of(trial: Trial, is_suite: bool) -> Trial:
    """The trial without its reply, its detail, its extracted answer and its tests' results by name.

    A suite keeps `extracted`, which is a tool's name that the table of confusions needs.
    """
    tests = trial.tests and Tests(applied=trial.tests.applied, official=trial.tests.official)
    extracted = trial.extracted if is_suite else None
    return replace(trial, reply="", detail=None, extracted=extracted, tests=tests)


def badge(entry: RunEntry) -> bytes:
    message, verdict = _message(entry)
    label = _short(entry.benchmark)
    return render("badge.svg", label=label, message=message, colour=_COLOURS.get(verdict, _GREY))


def _message(entry: RunEntry) -> tuple[str, str]:
    """The badge's text, and the verdict that chooses its colour.

    A badge has no room for an interval, so it shows a lift only with a clear verdict.
    """
    if not entry.is_complete:
        return "incomplete", "invalid"
    if entry.verdict == "invalid" or all(score is None for score in entry.scores.values()):
        return "no verdict", "invalid"
    if not entry.lifts:
        score = say.percent(next(iter(entry.scores.values())))
        return f"mean score {score}" if entry.has_partial_credit else f"{score} passed", ""
    only, verdicts = entry.lifts[0], [_verdict_in_scope(each) for each in entry.lifts]
    where = " on these tasks" * bool(only.decision and only.decision.scope == "these_tasks")
    if len(verdicts) > 1:
        tally = f"{verdicts.count('helps')} better, {verdicts.count('hurts')} worse{where}"
        lead = f"adopt {_short(entry.leader)}; " if entry.leader and entry.choice == "adopt" else ""
        shared = verdicts[0] if len(set(verdicts)) == 1 else ""
        return f"{lead}of {len(verdicts)} arms, {tally}", shared
    name, (verdict,) = _short(only.arm), verdicts
    if only.decision and only.decision.because == "as_good_and_cheaper":
        return f"{name}: as good and cheaper{where}", "helps"
    if verdict in _COLOURS:
        return f"{name} {verdict}: {say.points(only.lift)} points{where}", verdict
    return f"{name}: {verdict.replace('_', ' ')}", verdict


def _verdict_in_scope(lift: ArmLift) -> str:
    if not (lift.decision and lift.decision.scope == "these_tasks"):
        return lift.verdict
    verdicts = {"better": "helps", "worse": "hurts", "no_better": "no_better"}
    return verdicts.get(lift.decision.because, "inconclusive")


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
