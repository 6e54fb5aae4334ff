"""The features that take part in running trials. Each is imported only by a run that uses it."""

from pkgutil import resolve_name
from typing import Any, Literal

_EXTENSIONS = {
    "cluster": "liftbench.features.cluster.joining:join",
    "profiler": "liftbench.features.profile.profiler:Profiler",
    "suite_check": "liftbench.features.suites.preflight:check_cases",
}


def extension(name: Literal["cluster", "profiler", "suite_check"]) -> Any:
    return resolve_name(_EXTENSIONS[name])
