"""Chooses the kind of sandbox, and fetches what each agent needs in it."""

import asyncio
from dataclasses import replace

from liftbench.agents import InstallRequest
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.experiment import DockerSettings, Experiment
from liftbench.core.sandbox import AgentInstall, Command
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.runner.bench import Bench, ReadyAgent, ReadyArm
from liftbench.sandboxes import SANDBOXES, files

_ANY_PORT = 49_152


def is_needed(bench: Bench) -> bool:
    experiment = bench.experiment
    return (
        any(task.workspace or task.grader.needs_sandbox for task in experiment.tasks)
        or any(ready.always_needs_sandbox for ready in bench.arms.values())
        or any(server.wants_sandbox for arm in experiment.arms for server in arm.servers)
    )


def _needs_docker(experiment: Experiment) -> str | None:
    for workspace in filter(None, (task.workspace for task in experiment.tasks)):
        recipe = workspace.recipe
        is_made_for_docker = not recipe or recipe.dockerfile or recipe.published
        can_do_without = recipe and recipe.steps and experiment.design.sandbox != "auto"
        if any(workspace.environment) and is_made_for_docker and not can_do_without:
            return "the tasks have an image"
    if any(task.grader.images for task in experiment.tasks):
        return "the tasks are graded in an image"
    if any(server.image or server.install for arm in experiment.arms for server in arm.servers):
        return "a server has an image or install steps"
    if experiment.design.limits.cpus or experiment.design.limits.gpus:
        return "cpus or gpus is set"
    return None


async def choose(bench: Bench) -> None:
    """`auto` never means the host."""
    name, reason = bench.experiment.design.sandbox, _needs_docker(bench.experiment)
    if reason and name in ("local", "host"):
        raise UsageError(f"sandbox is {name}, but {reason}, which needs Docker")
    if name != "auto":
        await use(bench, name)
    elif reason:
        await use(bench, "docker", reason)
    else:
        try:
            await use(bench, "local")
        except PreflightError as no_bubblewrap:
            try:
                await use(bench, "docker", "bubblewrap is not usable here")
            except PreflightError as no_docker:
                raise PreflightError(f"{no_bubblewrap}\nNor is Docker: {no_docker}") from None
    if bench.sandbox_name != "docker" and bench.experiment.design.docker != DockerSettings():
        bench.warnings.append(f"'docker' has no effect, as the sandbox is {bench.sandbox_name}")
    if bench.sandbox_name != "docker" and bench.experiment.execution.drop_images:
        bench.warnings.append(f"drop_images has no effect, as the sandbox is {bench.sandbox_name}")


async def use(bench: Bench, name: str, reason: str | None = None) -> None:
    backend = SANDBOXES[name](bench.settings)
    bench.push_async_callback(backend.aclose)
    await backend.check()
    bench.backend, bench.sandbox_name, bench.sandbox_reason = backend, name, reason
    bench.images = getattr(backend, "environments", None)
    limits = replace(bench.experiment.design.limits, timeout_seconds=0, max_iterations=0)
    bench.references.place = [name, limits, bench.experiment.design.docker]


async def agent_install(bench: Bench, ready: ReadyAgent, task: Task) -> AgentInstall:
    """Fetched and tried once for each platform that the tasks' images turn out to have."""
    if not (ready.agent.sealed and bench.backend):
        return AgentInstall()
    settings, arm = bench.settings, ready.arm
    platform = await bench.backend.platform(task.workspace or Workspace())
    async with ready.equipping:
        if platform not in ready.agent_install:
            asked = InstallRequest(
                arm, platform, settings.home, settings.environ, settings.say, settings.hidden
            )
            fetched = await asyncio.to_thread(ready.agent.fetch_install, asked)
            if arm.custom or (arm.agent, platform, fetched) not in bench.started:
                async with bench.sandbox(task.workspace, fetched) as sandbox:
                    relay = await sandbox.run(Command(["sh", "-c", ":"], reach=[_ANY_PORT]))
                    files.require(relay, "opening the way to the gateway")
                    await ready.agent.try_out(arm, sandbox, fetched)
                bench.started.add((arm.agent, platform, fetched))
            ready.agent_install[platform] = fetched
    return ready.agent_install[platform]


async def all_equipment(bench: Bench, ready: ReadyArm, task: Task) -> AgentInstall:
    """A workflow's steps share one sandbox."""
    parts = [await agent_install(bench, agent, task) for agent in ready.agents]
    kits = dict.fromkeys(kit for part in parts for kit in part.kits)
    installs = dict.fromkeys(part.install for part in parts)
    return AgentInstall(tuple(kits), tuple(line for install in installs for line in install))


async def fetch_install(bench: Bench, ready: ReadyArm) -> None:
    arm, task = ready.arm, bench.specimen
    try:
        for agent in ready.agents:
            label = agent.label
            await agent_install(bench, agent, task)
        label = f"arm {arm.name}"
        if arm.steps and (together := await all_equipment(bench, ready, task)).install:
            async with bench.sandbox(task.workspace, together):
                pass  # Opening it runs the install steps, which may not get on with each other.
    except TrialError as error:
        raise PreflightError(bench.redact(f"{label}: {error}")) from None
    if bench.sandbox_name == "host":
        bench.warnings.append(
            f"Arm {arm.name} runs on the host: it can reach any file or host, and only the model "
            "calls that it makes through the gateway are counted."
        )
