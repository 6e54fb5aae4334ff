"""The command line. Commands import what they need when they run, so that --help is quick."""

import gc
import logging
import signal
import sys

import click

from liftbench.cli import catalog, cleanup, doctor, grade, importing, init, report, run
from liftbench.cli.process import Streams, allow_many_files
from liftbench.console.flags import SectionedGroup
from liftbench.core.errors import LiftbenchError, UsageError, refuse_windows
from liftbench.core.text import printable
from liftbench.core.version import VERSION
from liftbench.features.ablation import command as ablate
from liftbench.features.compat.berbench import command as evaluation
from liftbench.features.demo import command as demo
from liftbench.features.explanation import command as explain
from liftbench.features.generation import command as generation
from liftbench.features.publishing import command as publish
from liftbench.features.repository import command as task
from liftbench.features.repository import validate_command as validate
from liftbench.features.repository.mutate import command as mutate
from liftbench.features.suites import command as suite
from liftbench.features.tokens import command as tokens
from liftbench.features.tuning import command as tune
from liftbench.features.viewer import command as view


class _Commands(SectionedGroup):
    """The top-level group. It takes leading flags as `run`'s, and turns errors into exit codes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["help"]:
            args = [*args[1:], "--help"]
        elif args and args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"):
            args = ["run", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            refuse_windows()
            super().invoke(ctx)
        except LiftbenchError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            sys.exit(error.exit_code)
        except PermissionError as error:
            click.echo(f"Error: {error.filename}: {error.strerror}", err=True)
            sys.exit(UsageError.exit_code)
        except (KeyboardInterrupt, click.Abort):
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # Another would print a traceback.
            click.echo("\nInterrupted.", err=True)
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="liftbench", message="%(prog)s %(version)s")
def liftbench() -> None:
    """Does this MCP server, skill, agent or model really help, and at what price?

    An experiment runs the same tasks in two or more setups, its arms, and compares each arm with
    the first. To test your own server, run these in its folder:

    \b
      liftbench init
      liftbench task generate
      liftbench run
    """


for _command in (
    run.run,
    importing.import_results,
    report.report,
    explain.explain,
    report.compare,
    grade.grade,
    grade.regrade,
    tokens.tokens,
    ablate.ablate,
    tune.tune,
    demo.demo,
    init.init,
    init.schema,
    doctor.doctor,
    cleanup.cleanup,
    view.view,
    publish.publish,
    report.trajectories,
    suite.suite,
    init.skill,
    task.task,
    task.challenge,
    evaluation.evaluation,
    *evaluation.ALIASES,
    *catalog.COMMANDS,
):
    liftbench.add_command(_command)
task.task.add_command(mutate.mutate)
task.task.add_command(validate.validate)
task.task.add_command(validate.harvest)
task.task.add_command(generation.generate)
suite.suite.add_command(generation.draft)


@liftbench.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the shell completion script.

    For bash, add this to ~/.bashrc: eval "$(liftbench completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(liftbench, {}, "liftbench", "_LIFTBENCH_COMPLETE", f"{shell}_source")


def _report_unless_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """An unraisable hook that ignores Ctrl-C.

    Python would print a traceback for one that comes while it is freeing an object.
    """
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)


def main() -> None:
    # The SDKs' imports make many long-lived objects, which the default would rescan constantly.
    gc.set_threshold(50_000, 20, 100)
    # Libraries log tracebacks for faults that trials already record.
    logging.getLogger().addHandler(logging.NullHandler())
    sys.unraisablehook = _report_unless_interrupt
    allow_many_files()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # nohup ignores SIGHUP, and that is respected.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))
    streams = Streams()
    try:
        liftbench(prog_name="liftbench")
    finally:
        gc.freeze()  # Otherwise Python would walk through every object at exit.
        if fault := streams.lost_output():
            click.echo(f"Error: standard output cannot be written: {fault.strerror}", err=True)
            sys.exit(LiftbenchError.exit_code)
