"""Keeps a dataset's text from becoming code, an option or another path in a server's command."""

import re
from collections.abc import Iterable, Iterator

from liftbench.core.arm import Server
from liftbench.core.errors import UsageError
from liftbench.core.task import Task

_PLAIN = re.compile(r"(?!-)(?!.*\.\.)[\w.@+=:,/-]*")
_HARMLESS_ALONE = re.compile(r"(?![-/])(?!(.*/)?\.\.(/|$)).*", re.DOTALL)
_TAKES_CODE = re.compile(r"-[a-z]*[ce]|--(eval|command|call)|/[cC]")


def check(server: Server, tasks: Iterable[Task]) -> None:
    """Refuse values with special characters, as no quoting is right for every language."""
    uses = list(_uses(server))
    for task in tasks if uses else ():
        for name, is_code in uses:
            value = task.placeholders.get(name, "")
            if not (_PLAIN if is_code else _HARMLESS_ALONE).fullmatch(value):
                harm = "be run as code" if is_code else "be read as an option or as another path"
                raise UsageError(
                    f"server {server.name}: {{{name}}} is {value[:80]!r} for one task, which could "
                    f"{harm} there. Change it in the tasks, or pass it in a variable under `env`."
                )


def _uses(server: Server) -> Iterator[tuple[str, bool]]:
    """Each placeholder's name, and whether it stands among other code."""
    for before, word in zip(["", *server.args], server.args, strict=False):
        is_code = bool(_TAKES_CODE.fullmatch(before) or re.search(r"""[\s;|&$`'"(]""", word))
        yield from ((name, is_code) for name in re.findall(r"\{(\w+)\}", word))
    # A set-up line's values are quoted for the shell, which the user's own quotes would undo.
    if re.search("""['"`]|<<""", line := server.setup_command or ""):
        yield from ((name, True) for name in re.findall(r"\{(\w+)\}", line))
