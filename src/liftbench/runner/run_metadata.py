"""The stored description of a run: its settings, and the versions that its results rest on."""

import platform
import secrets
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from liftbench.analysis.task_identity import COPIES, ROW_DIGESTS
from liftbench.core.experiment import Experiment
from liftbench.core.plan import Plan
from liftbench.core.text import Redactor, keys_among, map_text
from liftbench.core.trial import Run
from liftbench.core.version import VERSION
from liftbench.runner.identity import REVISION, digest
from liftbench.runner.services import Prepared
from liftbench.servers.secrets import without_secrets
from liftbench.store import home

_PACKAGES = ("mcp", "pydantic-ai-slim", "anthropic", "openai", "genai-prices", "swebench")


def new_run(prepared: Prepared, plan: Plan, resumes: str | None, copies: dict[str, str]) -> Run:
    experiment, started = prepared.experiment, time.time()
    moment = datetime.fromtimestamp(started, UTC)
    arms, commands = {arm.name: asdict(arm) for arm in plan.arms}, {}
    for arm in experiment.arms:
        for server in arm.servers:
            commands[server.name] = {
                "command": server.command and prepared.services.redact.setting(server.command),
                "args": without_secrets(list(map(prepared.services.redact.setting, server.args))),
            }
        for setup in (arms[arm.name], *arms[arm.name]["steps"]):
            setup["settings"] = map_text(setup["settings"], prepared.services.redact.setting)
        for described in arms[arm.name]["servers"]:  # Two arms' servers may share a name.
            described.update(commands.get(described["name"], {}))
    metadata = {
        "liftbench": VERSION,
        "timestamp": moment.isoformat(timespec="seconds"),
        "resumes": resumes,
        "benchmark": plan.benchmark,
        "dataset": plan.dataset,
        "revision": plan.revision,
        "evaluation": experiment.outputs.evaluation,
        "tasks": plan.tasks,
        "seed": experiment.design.seed,
        "sandbox": plan.sandbox,
        "limits": asdict(experiment.design.limits),
        "budget": experiment.execution.budget,
        "judge": experiment.design.judge and str(experiment.design.judge),
        "arms": arms,
        "server_commands": commands,
        "task_keys": dict(experiment.outputs.task_keys),
        "settings": dict(experiment.outputs.settings),
        "versions": _versions(experiment, plan.sandbox),
        "graded": experiment.execution.grade,
        "profiled": experiment.execution.profile,
        "set_aside": dict(prepared.set_aside),
        COPIES: copies,
        ROW_DIGESTS: {task.id: task.row_digest for task in experiment.tasks if task.row_digest},
        **({"suite": dict(experiment.design.suite)} if experiment.design.suite else {}),
        "artifacts": str(home(experiment.execution.environ) / "artifacts"),
    }
    # The rest are liftbench's own facts, which stay readable even if an `env` value repeats one.
    redact = Redactor(keys_among(experiment.execution.secrets))
    # Trials refer to these, and an arm may well be called `postgres`, like its server's password.
    names = {*arms, *commands, *(task.id for task in experiment.tasks)}
    names.update(tool for arm in plan.arms for server in arm.servers for tool in server.tools)
    return Run(
        id=f"{moment:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        started=started,
        arms=tuple(prepared.arms),
        attempts=experiment.design.attempts,
        margin=experiment.design.margin,
        planned=plan.tasks * plan.attempts * len(plan.arms),
        metadata=map_text(metadata, lambda text: text if text in names else redact(text)),
        warnings=plan.warnings,
    )


@cache
def package_versions() -> dict[str, str]:
    """The libraries that decide what a model is sent, what a call costs and how work is graded."""
    found = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _versions(experiment: Experiment, sandbox: str | None) -> dict[str, Any]:
    docker = experiment.design.docker
    images = {"image": docker.image, "node_image": docker.node_image}
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "packages": package_versions(),
        "graders": ", ".join(sorted({type(task.grader).__name__ for task in experiment.tasks})),
        "grading": digest([REVISION, {task.id: task.grader for task in experiment.tasks}]),
        **({"docker": images} if sandbox == "docker" else {}),
    }
