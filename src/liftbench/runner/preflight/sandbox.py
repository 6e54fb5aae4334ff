"""Chooses the kind of sandbox."""

from contextlib import suppress
from dataclasses import replace

from liftbench.core.errors import PreflightError, UsageError
from liftbench.core.experiment import DockerSettings, Experiment
from liftbench.runner.preflight import isolation
from liftbench.runner.references import ReferenceCache
from liftbench.runner.services import Prepared, Services
from liftbench.sandboxes import SANDBOXES


async def choose(prepared: Prepared) -> Services:
    """Return the services with a sandbox backend, if the run needs one."""
    experiment, services = prepared.experiment, prepared.services
    if not _is_needed(prepared):
        if experiment.design.sandbox in ("auto", "docker") and isolation.gains_by_docker(prepared):
            with suppress(PreflightError):
                return await use(services, "docker", "it isolates servers where bubblewrap cannot")
        return services
    services = await _best(experiment, services)
    name = services.sandboxes.name
    if name != "docker" and experiment.design.docker != DockerSettings():
        services.warnings.append(f"'docker' has no effect, as the sandbox is {name}")
    if name != "docker" and experiment.execution.drop_images:
        services.warnings.append(f"drop_images has no effect, as the sandbox is {name}")
    services.warnings.extend(
        f"Arm '{arm}' runs on the host: it can reach any file or host, and only the model "
        "calls that it makes through the gateway are counted."
        for arm, ready in prepared.arms.items()
        if name == "host" and (ready.always_needs_sandbox or ready.arm.has_direct_access)
    )
    return services


async def use(services: Services, name: str, reason: str | None = None) -> Services:
    settings = services.settings
    backend = SANDBOXES[name](settings)
    services.resources.push_async_callback(backend.aclose)
    await backend.check()
    limits = replace(settings.limits, timeout_seconds=0, max_iterations=0)
    return replace(
        services,
        sandboxes=replace(services.sandboxes, backend=backend, name=name, reason=reason),
        references=ReferenceCache(settings.home / "references", [name, limits, settings.docker]),
    )


def _is_needed(prepared: Prepared) -> bool:
    experiment = prepared.experiment
    return (
        any(task.workspace or task.grader.needs.sandbox for task in experiment.tasks)
        or any(ready.always_needs_sandbox for ready in prepared.arms.values())
        or any(arm.has_direct_access for arm in experiment.arms)
        or any(server.wants_sandbox for arm in experiment.arms for server in arm.servers)
    )


async def _best(experiment: Experiment, services: Services) -> Services:
    """The services with the sandbox that the experiment names, or else bubblewrap or Docker.

    `auto` never chooses the host.
    """
    name, reason = experiment.design.sandbox, _why_docker(experiment)
    if reason and name in ("local", "host"):
        raise UsageError(f"sandbox is {name}, but {reason}, which needs Docker")
    if name != "auto":
        return await use(services, name)
    if reason:
        return await use(services, "docker", reason)
    try:
        return await use(services, "local")
    except PreflightError as no_bubblewrap:
        try:
            return await use(services, "docker", "bubblewrap is not usable here")
        except PreflightError as no_docker:
            raise PreflightError(f"{no_bubblewrap}\nNor is Docker: {no_docker}") from None


def _why_docker(experiment: Experiment) -> str | None:
    for workspace in filter(None, (task.workspace for task in experiment.tasks)):
        recipe = workspace.recipe
        is_made_for_docker = not recipe or recipe.dockerfile or recipe.published
        can_do_without = recipe and recipe.steps and experiment.design.sandbox != "auto"
        if any(workspace.environment) and is_made_for_docker and not can_do_without:
            return "the tasks have an image"
    if any(task.grader.needs.images for task in experiment.tasks):
        return "the tasks are graded in an image"
    if any(server.image or server.install for arm in experiment.arms for server in arm.servers):
        return "a server has an image or install steps"
    if experiment.design.limits.cpus or experiment.design.limits.gpus:
        return "cpus or gpus is set"
    return None
