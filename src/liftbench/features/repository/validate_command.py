"""liftbench task validate and liftbench task harvest"""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from liftbench.console.flags import Flags, flag
from liftbench.console.printing import say
from liftbench.core.errors import UsageError
from liftbench.core.text import count, printable
from liftbench.features.repository.command import (
    HistoryFlags,
    WriterFlags,
    no_api_option,
    open_repository,
)

if TYPE_CHECKING:
    from liftbench.features.repository.harvest.repository import Repository
    from liftbench.features.repository.proofs import Proof
    from liftbench.features.repository.task_files import RepositoryTask

_POSITIVE = click.IntRange(min=1)
_PLACES = click.Choice(["auto", "docker", "local", "host"], case_sensitive=False)


class ValidationFlags(Flags):
    sandbox: str = flag("--sandbox", type=_PLACES, default="auto", help="auto prefers Docker.")
    repeats: int = flag(
        "--repeats", type=_POSITIVE, default=3, show_default=True, help="Runs on each side."
    )
    timeout_seconds: int = flag(
        "--timeout", type=_POSITIVE, default=900, show_default=True, help="Seconds for each run."
    )
    at_once: int = flag(
        "-j", "--jobs", type=_POSITIVE, default=os.cpu_count() or 1, help="Tasks at once."
    )
    rebuild: bool = flag("--rebuild", "--rebuild-env", help="Build the environments anew.")
    as_json: bool = flag("--json", help="Print the outcome as JSON.")


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every task.")
@ValidationFlags.passed_as("how")
def validate(ids: tuple[str, ...], every: bool, how: ValidationFlags) -> None:
    """Prove that the hidden tests fail before the fix and pass after it.

    Exits with 1 if a task is not valid.
    """
    from liftbench.features.repository.harvest.harvesting import proofs_as_data
    from liftbench.features.repository.task_files import load_task, task_ids

    if every == bool(ids):
        raise UsageError("name the tasks to validate, or give --all")
    with open_repository(api=False) as repo:
        tasks = [
            load_task(repo.project, name) for name in dict.fromkeys(ids) or task_ids(repo.project)
        ]
        if not tasks:
            raise UsageError("there are no tasks yet; `liftbench task harvest` makes them")
        proofs = _prove(repo, tasks, how, reuse=False, err=how.as_json)
    valid = sum(not proof.diagnosis for proof in proofs.values())
    summary = f"Valid: {valid:,} of {count(len(proofs), 'task')}."
    click.echo(json.dumps({"tasks": proofs_as_data(proofs)}, indent=1) if how.as_json else summary)
    sys.exit(0 if valid == len(proofs) else 1)


@click.command()
@HistoryFlags.passed_as("history")
@no_api_option
@WriterFlags.passed_as("writing")
@ValidationFlags.passed_as("how")
def harvest(
    history: HistoryFlags, no_api: bool, writing: WriterFlags, how: ValidationFlags
) -> None:
    """Scan the history, then create and validate every candidate.

    Run it again to continue: what is done is kept.
    """
    from liftbench.features.repository.harvest.harvesting import HarvestSummary, create_all

    with open_repository(api=not no_api) as repo:
        writer = writing.to_writer(repo)
        found = history.scan(repo)
        say(f"Found {count(len(found.candidates), 'candidate')}.")
        tasks, refused = create_all(repo, found, writer, say)
        if writer and writer.ledger.spent:
            say(f"Writing the prompts cost ${writer.ledger.spent:.4f}")
        proofs = _prove(repo, tasks, how, reuse=not how.rebuild, err=True)
        outcome = HarvestSummary(repo, found, tasks, refused, proofs)
        click.echo(outcome.as_json() if how.as_json else printable(outcome.as_text()))


def _prove(
    repo: "Repository",
    tasks: Sequence["RepositoryTask"],
    how: ValidationFlags,
    *,
    reuse: bool,
    err: bool,
) -> dict[str, "Proof"]:
    from liftbench.features.repository import validate as validating
    from liftbench.features.repository.proofs import BuildPlace, proof_status

    proofs: dict[str, Proof] = {}
    first_tasks: dict[str | None, str] = {}

    def tell(each: "RepositoryTask", proof: "Proof") -> None:
        proofs[each.id] = proof
        verdict = _verdict(proof, first_tasks.get(fault := _fault_key(proof)))
        if fault:
            first_tasks.setdefault(fault, each.id)
        click.echo(printable(f"[{len(proofs)}/{len(tasks)}] {each.id}: {verdict}"), err=err)

    def known(each: "RepositoryTask", place: BuildPlace) -> "Proof | None":
        found = proof_status(repo.project, each, place) if reuse else None
        return found.proof if found and found.state != "stale" else None

    settings = validating.ValidationSettings(**how.given(without=["as_json"]))
    validating.validate(repo, tasks, settings, tell, say, known)
    return {each.id: proofs[each.id] for each in tasks}


def _verdict(proof: "Proof", first_with_fault: str | None) -> str:
    from liftbench.features.repository.evidence import DIAGNOSES

    if proof.diagnosis and first_with_fault:
        return f"{proof.diagnosis}: the same as for {first_with_fault}"
    if proof.diagnosis:
        lines = (proof.detail or "").splitlines() + [f"Log: {proof.log}"] * bool(proof.log)
        return "\n    ".join([f"{proof.diagnosis}: {DIAGNOSES[proof.diagnosis]}", *lines])
    notes = {
        "flaky, not graded": len(proof.flaky),
        "failing even with the fix, not graded": len(proof.still_failing),
        "of the other test files left out": proof.suite_left_out,
    }
    rest = "".join(f"; {number:,} {what}" for what, number in notes.items() if number)
    guards = f"{len(proof.guards):,} must keep passing{rest}"
    if not proof.fail_to_pass:
        return f"valid, by its exit code alone, which is weaker; {guards}"
    return f"valid: {len(proof.fail_to_pass):,} fail to pass, {guards}"


def _fault_key(proof: "Proof") -> str | None:
    """Identifies a build failure regardless of its times, commits and folders."""
    if proof.diagnosis not in ("environment_failed", "setup_failed"):
        return None
    return re.sub(
        r"/tmp/\S+|\b[0-9a-f]{10,}\b|[\d.]+ ?m?s\b", "", f"{proof.diagnosis}{proof.detail}"
    )
