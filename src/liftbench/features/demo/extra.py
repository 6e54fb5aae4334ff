"""The check for the packages that only the demo needs."""

from importlib.util import find_spec

from liftbench.core.errors import missing_extra


def require_extra() -> None:
    """Look for all of them at once, so that nobody learns of one after a long download."""
    if not all(find_spec(name) for name in ("gguf", "numpy", "xllamacpp")):
        raise missing_extra("demo", "The demo")
