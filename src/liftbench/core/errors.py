"""The errors that reach the user as a short message, or a trial as its cause."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from liftbench.core.trial import Run


class LiftbenchError(Exception):
    """The base of every error that liftbench raises on purpose."""

    exit_code = 3
    run: "Run | None" = None
    """The stored run, if one began but could not be completed or trusted."""


class UsageError(LiftbenchError):
    """Bad usage or a bad file. Nothing was spent."""

    exit_code = 2


class PreflightError(LiftbenchError):
    """Something that the run needs does not work. Nothing was spent."""


class UntrustedRunError(LiftbenchError):
    """The run was cut short, or its results cannot be trusted."""

    def __init__(self, message: str, run: "Run | None" = None) -> None:
        super().__init__(message)
        self.run = run


class GateError(LiftbenchError, AssertionError):
    """A gate failed. It is an AssertionError, so that a test fails and does not break."""

    exit_code = 1


class TrialError(LiftbenchError):
    """Ends one trial. `cause` is a key of `causes.CAUSES`, which says what follows."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class StartError(TrialError):
    """An MCP server did not get ready. `mishap` says what became of a remote one's request."""

    def __init__(self, detail: str, *, timed_out: bool, mishap: str | None) -> None:
        super().__init__("server_start", detail)
        self.timed_out = timed_out
        self.mishap = mishap


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint to append to the message about an unknown name."""
    choices = list(dict.fromkeys(choices))
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(word.strip().lower(), by_lower, n=1):
        return f"did you mean '{by_lower[nearest[0]]}'?"
    return f"choose from {', '.join(choices[:30])}{', ...' if len(choices) > 30 else ''}"


def missing_extra(extra: str, purpose: str) -> UsageError:
    return UsageError(f"{purpose} needs the '{extra}' extra. {_how_to_install(extra)}")


def _how_to_install(extra: str) -> str:
    """The advice on how to install an extra, from the source that liftbench itself came from.

    A package of the same name in an index could be someone else's.
    """
    import json
    import shlex
    from importlib.metadata import distributions
    from pathlib import Path
    from urllib.parse import unquote, urlsplit

    for installed in distributions(name="liftbench"):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        url = origin.get("url", "")
        is_gone = url.startswith("file:") and not Path(unquote(urlsplit(url).path)).exists()
        if not url or is_gone or origin.get("dir_info", {}).get("editable"):
            break
        if repository := origin.get("vcs_info"):
            url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
        command = [sys.executable, "-m", "pip", "install"]
        # Environments that uv made have no pip.
        if (installed.read_text("INSTALLER") or "").strip() == "uv":
            command = ["uv", "pip", "install", "-p", sys.executable]
        return "Run: " + shlex.join([*command, f"liftbench[{extra}] @ {url}"])
    return f"In liftbench's folder, run: pip install '.[{extra}]'"


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise UsageError(
            "liftbench needs Linux or macOS, for their shell and process groups. "
            "On Windows, install and run it inside WSL 2."
        )


def describe(error: BaseException) -> str:
    """One line for a library's exception, looking through groups to the first real one."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join(str(error).split())[:1000] or type(error).__name__
