"""Graders for programs. The `*_runner.py` files run inside the sandbox, on any Python 3."""

from functools import cache
from importlib.resources import files


@cache
def script(package: str, name: str) -> tuple[str, ...]:
    """The command that runs such a file of a package."""
    return "python3", "-I", "-c", files(package).joinpath(name).read_text()
