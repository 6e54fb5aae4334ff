"""Proves that the tasks' stages can be set, and that each arm's servers would work on them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from liftbench.core.arm import Arm
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.experiment import Experiment
from liftbench.runner.bench import Bench


def refuse_cluster(experiment: Experiment) -> None:
    """One worker would restore the sites under another's trial."""
    if experiment.execution.infrastructure and any(task.stage for task in experiment.tasks):
        raise UsageError(
            f"{experiment.design.benchmark} cannot run on a cluster, as its trials share the same sites"
        )


def _require_attached(arm: Arm, placeholder: str) -> None:
    """A server with a browser of its own would fail every task, for no fault of its own."""
    attached = [server for server in arm.servers if server.mentions(placeholder)]
    if arm.servers and not attached:
        raise UsageError(
            f"arm {arm.name}: no server has {placeholder} in its args or env, so none would work "
            "in the browser that is graded"
        )
    for server in attached:
        may_be_inside = server.where != "host" and server.mentions("{workdir}")
        if server.wants_sandbox or may_be_inside or not server.network:
            raise UsageError(
                f"arm {arm.name}: server {server.name} can reach {placeholder} only with "
                "`where: host` and the network"
            )


@asynccontextmanager
async def rehearsed(bench: Bench, *, dry_run: bool) -> AsyncIterator[None]:
    """Meanwhile the specimen's stage is set, for the servers to be tried on."""
    experiment, specimen = bench.experiment, bench.specimen
    if not specimen.stage:
        yield
        return
    name, stages = specimen.stage.placeholder, [t.stage for t in experiment.tasks if t.stage]
    for arm in experiment.arms:
        _require_attached(arm, f"{{{name}}}")
    if experiment.execution.max_concurrent > 1 and any(each.is_exclusive for each in stages):
        bench.experiment = experiment.with_execution(max_concurrent=1)
        bench.warnings.append("Trials run one at a time, as some change what the others would see.")
    is_used = any(arm.servers or arm.custom for arm in experiment.arms)
    needed = {each.kind: each for each in stages if is_used or each.is_examined}
    if not needed:
        yield
        return
    first, *others = needed.values()
    try:
        if not dry_run:
            await first.restore()
        for stage in others:
            async with stage.open(for_trial=False):
                pass
        async with first.open(for_trial=False) as scene:
            bench.specimen = replace(specimen, facts={**specimen.facts, name: scene.address})
            yield
    except TrialError as error:
        raise PreflightError(f"the tasks cannot be set up: {error}") from None
    finally:
        bench.specimen = specimen
