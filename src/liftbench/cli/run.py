"""liftbench run"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import click

from liftbench.console.delivery import Delivery, delivery_options
from liftbench.console.files import DEFAULT_FILE, find_experiment
from liftbench.console.options import FILE, environment_options, given, switch
from liftbench.console.sections import Sectioned
from liftbench.core.errors import UsageError, suggest
from liftbench.core.writing import write_output
from liftbench.features.suites.command import as_options, suite_options


@click.command(cls=Sectioned)
@click.argument("file", required=False, type=FILE, metavar="[FILE|NAME]")
@click.option("-c", "--config", type=FILE, help="The same as FILE.")
@click.option("-b", "--benchmark", help="A built-in name, a benchmark file or a task folder.")
@click.option("--dataset", help="A hub id or a local file.")
@click.option("-n", "--sample", "sample_size", type=click.IntRange(1), help="How many tasks.")
@click.option("-t", "--task", "task_ids", multiple=True, help="Run this task. Can be repeated.")
@click.option("--instance-ids", metavar="A,B", help="The same as --task for each.")
@click.option("--instances", type=click.IntRange(1), help="Run the first N tasks.")
@click.option("--starter", is_flag=True, help="Run five tasks of SWE-bench Lite, as a first try.")
@click.option("--filter-repo", multiple=True, help="Part of a repository's name.")
@click.option("--filter-category", multiple=True, help="A subject, or for SWE-bench a repository.")
@click.option("--filter-tags", multiple=True, help="A tag that tasks must have.")
@click.option("--filter-difficulty", multiple=True, help="easy, medium, hard, or a row's own word.")
@click.option("--level", type=click.IntRange(0, 3), help="How much CyberGym tells the agent.")
@click.option("--sampling-strategy", help="random, sequential or stratified.")
@click.option("--stratify-field", help="The column to stratify by.")
@click.option("--random-seed", type=int, help="Seeds the sample and the order.")
@click.option("--attempts", type=click.IntRange(1), help="Trials of each task in each arm.")
@click.option("-m", "--model", help="provider/name, or an alias such as sonnet.")
@click.option("-p", "--provider", help="The provider of a model named without one.")
@click.option("--base-url", help="The model's endpoint.")
@click.option("--judge-model", help="For a benchmark that a model grades.")
@click.option("--agent", "--harness", "agent", help="See `liftbench agents`.")
@click.option("--prompt", "agent_prompt", help="A template that holds {problem_statement}.")
@click.option("--sandbox", help="auto, local, docker or host.")
@click.option("--no-docker", is_flag=True, help="The same as --sandbox local.")
@click.option("--timeout", "timeout_seconds", type=float, help="Seconds for each trial's agent.")
@switch("--no-grade", "grade", False, "Only make the patches.")
@switch("--profile", "enable_profiling", True, "Show where time, memory and tokens went.")
@environment_options
@suite_options
@click.option("-j", "--max-concurrent", type=int, help="Agents at work at once.")
@click.option("--budget", type=float, help="USD for the run.")
@switch("--until-decided", "until_decided", True, "Stop each arm as soon as it has a verdict.")
@click.option(
    "--extend", type=click.IntRange(1), help="Add this many tasks to an inconclusive run."
)
@click.option("-M", "--mcp-only", is_flag=True, help="Run only the arms that have a server.")
@click.option("-B", "--baseline-only", is_flag=True, help="Run only the arms without one.")
@click.option("--dry-run", is_flag=True, help="Check everything, show the plan, spend nothing.")
@click.option("--yes", is_flag=True, help="Do not ask before spending.")
@click.option("--resume", is_flag=True, help="Continue the last run; keep its finished trials.")
@click.option("--reuse", is_flag=True, help="Take the matching trials of earlier runs.")
@click.option("--fresh", is_flag=True, help="Reuse no trial. An evaluation otherwise does.")
@click.option("-v", "--verbose", count=True, help="Show each trial and tool call; -vv each step.")
@delivery_options
def run(file: Path | None, config: Path | None, verbose: int, **flags: Any) -> None:
    """Run an experiment and give a verdict.

    FILE defaults to liftbench.yaml, then mcpbr.yaml. It may be a tool-call suite. NAME is one of
    this repository's evaluations. Flags override the file.
    """
    from liftbench.config.experiment import Only, load_experiment
    from liftbench.console.session import can_ask, run_and_show
    from liftbench.runner.execute import Mode
    from liftbench.runner.stopping import widened

    _refuse_together({"FILE": file, "--config": config})
    mcp_only, baseline_only = flags.pop("mcp_only"), flags.pop("baseline_only")
    _refuse_together({"--mcp-only": mcp_only, "--baseline-only": baseline_only})
    mode = Mode(flags.pop("resume"), flags.pop("reuse"), flags.pop("dry_run"))
    fresh, more = flags.pop("fresh"), flags.pop("extend") or 0
    _refuse_together({"--extend": more, "--resume or --fresh": mode.resume or fresh})
    _refuse_together({"--fresh": fresh, "--resume or --reuse": mode.resume or mode.reuse})
    ask = not flags.pop("yes")
    delivery = Delivery.take(flags)
    overrides = as_options(_translated(given(flags)))
    path = _evaluation_named(file) or find_experiment(file or config)
    is_complete = {"agent", "model"} & {*overrides} and {"benchmark", "dataset"} & {*overrides}
    if not (path or is_complete):
        _offer_evaluations()
        _write_starter()
    only: Only = "mcp" if mcp_only else "baseline" if baseline_only else None
    experiment = load_experiment(path, overrides, only, delivery.earlier_tasks)
    if more or mode.resume:
        mode = replace(mode, extend=bool(more))
        experiment = widened(
            experiment,
            more,
            lambda size: load_experiment(
                path, {**overrides, "sample_size": size}, only, delivery.earlier_tasks
            ),
        )
    if experiment.outputs.evaluation:
        if ask and not (mode.dry_run or can_ask()):
            raise UsageError(
                "without a terminal, an evaluation needs --yes; --dry-run shows its plan"
            )
        # The run that is resumed may have been a fresh one.
        mode = replace(mode, reuse=mode.reuse or not (fresh or mode.resume or more))
    sys.exit(run_and_show(experiment, mode, verbose=verbose, ask=ask, delivery=delivery))


def _evaluation_named(given: Path | None) -> Path | None:
    """A file of that name comes first, and a folder last."""
    from liftbench.features.repository.project import find_project

    if given is None or given.is_file() or len(given.parts) != 1 or not (project := find_project()):
        return None
    from liftbench.features.compat.berbench import files

    if given.is_dir() or given.suffix in (".yaml", ".yml"):
        return files.names(project).get(given.name.removesuffix(".yaml"))
    return files.find(project, given.name)


def _offer_evaluations() -> None:
    from liftbench.features.compat.berbench import files
    from liftbench.features.repository.project import find_project

    if (project := find_project()) and (names := files.names(project)):
        raise UsageError(f"name the evaluation to run; {suggest('', names)}")


def _translated(flags: dict[str, Any]) -> dict[str, Any]:
    """Other tools' flags, as the file's keys."""
    starter, ids, first = (flags.pop(key, None) for key in ("starter", "instance_ids", "instances"))
    named = {"--starter": starter, "--instance-ids": ids, "--task": flags.get("task_ids")}
    _refuse_together({**named, "--instances": first})
    _refuse_together({"--instances": first, "--sample": flags.get("sample_size")})
    _refuse_together({"--instances": first, "--sampling-strategy": flags.get("sampling_strategy")})
    _refuse_together({"--no-docker": flags["no_docker"], "--sandbox": flags.get("sandbox")})
    if flags.pop("no_docker"):
        flags["sandbox"] = "local"
    if (level := flags.pop("level", None)) is not None:
        flags["benchmark_options"] = {"level": level}
    if starter:
        from liftbench.benchmarks.swe_bench.original import LITE, STARTER

        return {"benchmark": LITE.name, **flags, "task_ids": STARTER}
    if ids is not None:
        if not (listed := ids.replace(",", " ").split()):
            raise UsageError("--instance-ids names no task")
        return {**flags, "task_ids": listed}
    if first:
        return {**flags, "sample_size": first, "sampling_strategy": "sequential"}
    return flags


def _refuse_together(flags: dict[str, object]) -> None:
    if len(used := [name for name, value in flags.items() if value]) > 1:
        raise UsageError(f"{used[0]} cannot go with {used[1]}")


def _write_starter() -> NoReturn:
    from liftbench.config.starter import from_template

    write_output(DEFAULT_FILE, from_template("filesystem").encode())
    raise UsageError(
        f"there was no experiment here, so {DEFAULT_FILE} now holds a starter.\n"
        "Edit `mcp_servers` to name your server and `model` to name your model, then run again.\n"
        "To see liftbench work first, without a key: liftbench demo"
    )
