"""The versions of what a run's results rest on."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from liftbench.core.experiment import Experiment
from liftbench.runner.identity import REVISION, digest

_PACKAGES = ("mcp", "pydantic-ai-slim", "anthropic", "openai", "genai-prices", "swebench")


def versions(experiment: Experiment, sandbox: str | None) -> dict[str, Any]:
    packages = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    images = {
        "image": experiment.design.docker.image,
        "node_image": experiment.design.docker.node_image,
    }
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "packages": packages,
        "graders": ", ".join(sorted({type(task.grader).__name__ for task in experiment.tasks})),
        "grading": digest([REVISION, {task.id: task.grader for task in experiment.tasks}]),
        **({"docker": images} if sandbox == "docker" else {}),
    }
