"""Lets what a command starts in the background go on writing, as it could to a terminal."""

from collections.abc import Sequence

# Once the command's own stream is closed, the first cat ends and the second takes over.
_DRAINED = """pipe=/dev/shm/.liftbench-$$
mkfifo "$pipe" 2>/dev/null || exec "$@" 2>&1
{ rm -f "$pipe"; cat; exec cat >/dev/null; } <"$pipe" 2>/dev/null &
exec "$@" >"$pipe" 2>&1"""


def with_drained_output(argv: Sequence[str]) -> list[str]:
    """Wraps a command so that its background jobs can still write. Its stderr joins stdout."""
    return ["sh", "-c", _DRAINED, "sh", *argv]
