"""The flags that `run` has for comparing an arm with itself at a commit."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.flags import Flags, flag
from liftbench.core.errors import UsageError
from liftbench.core.text import printable

if TYPE_CHECKING:
    from liftbench.core.experiment import Experiment


class AgainstFlags(Flags):
    ref: str | None = flag(
        "--against", metavar="GIT_REF", help="Make the control from your files at this commit."
    )
    arm: str | None = flag(
        "--against-arm", metavar="NAME", help="The arm to compare, if several use those files."
    )
    build: str | None = flag(
        "--against-build", metavar="COMMAND", help="Builds the server in that commit's files."
    )

    def control_maker(
        self, file: Path | None, overrides: Mapping[str, Any]
    ) -> Callable[["Experiment"], "Experiment"]:
        """A function that turns an experiment into the comparison that --against asks for, if any.

        The commit is checked out at its first call, and stays until the command ends.
        """
        if (ref := self.ref) is None:
            if self.arm or self.build:
                raise UsageError(f"--against-{'arm' if self.arm else 'build'} needs --against")
            return lambda experiment: experiment
        from liftbench.features.against.checkout import Checkout, check_out
        from liftbench.features.against.experiment import against

        @cache
        def checkout() -> Checkout:
            if self.build:
                click.echo(printable(f"Building {ref}: {self.build}"), err=True)
            folder = file.absolute().parent if file else Path.cwd()
            return click.get_current_context().with_resource(check_out(ref, folder, self.build))

        return lambda experiment: against(experiment, checkout(), overrides, self.arm)
