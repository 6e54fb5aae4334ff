"""liftbench suite, and the flags that `run` has for tool-call suites."""

from typing import Any

import click

from liftbench.console.flags import Flags, ServerFlags, flag, nested, switch


class SuiteFlags(Flags):
    connection: ServerFlags = nested(ServerFlags)
    skills: tuple[str, ...] = flag(
        "--skill", metavar="FOLDER", help="A skill to offer the model. Can be repeated."
    )
    assistant: str | None = flag(
        "-a", "--assistant", help="The assistant to imitate: a profile or its file."
    )
    date: str | None = flag("--date", metavar="YYYY-MM-DD", help="What the model takes for today.")
    strict: bool | None = switch("--no-strict", False, "Also run cases that do not fit the server.")

    def overrides(self) -> dict[str, Any]:
        """The experiment's keys that these flags set. --assistant and --date go under `options`."""
        keys = self.connection.given() | self.given(without=("assistant", "date"))
        options = self.given(without=["strict", "skills"])
        return {**keys, "options": options} if options else keys


@click.group()
def suite() -> None:
    """Draft tool-call suites, which `liftbench run` runs."""
