"""What a cluster's client decides alone: who waits, whose time it is, and what is deleted."""

import asyncio
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from liftbench.core.errors import PreflightError, UsageError
from liftbench.core.journal import Clock
from liftbench.core.trial import Trial
from liftbench.features.cluster import clouds
from liftbench.features.cluster.placement import Placement
from liftbench.features.cluster.remote import Cluster
from liftbench.models.ledger import Ledger
from liftbench.runner.services import open_services

pytestmark = pytest.mark.anyio


async def test_waiting_for_the_client_is_not_the_agents_time():
    clock, ledger = Clock(), Ledger(ask_balance=lambda: asyncio.sleep(0.05))
    async with clock.running(0.04):
        await ledger.catch_up(clock)


async def test_a_rare_image_does_not_wait_until_the_end():
    seats, served = Placement(), []
    seats.add("worker", 1, ["usual"])
    queue = iter(["usual", "rare", *["usual"] * 40])

    async def work():
        for image in queue:
            worker = await seats.take(image)
            served.append(image)
            await asyncio.sleep(0)
            seats.leave(worker)

    await asyncio.gather(work(), work())
    assert served.index("rare") < 8


def test_errors_that_another_try_mended_do_not_keep_machines():
    cluster = Cluster(None, test_first=False)
    cluster._count(0, Trial("t", "a", 1, "error", "sandbox_error"))
    assert cluster.has_failed()
    cluster._count(0, Trial("t", "a", 1, "failed"))
    assert not cluster.has_failed()


@pytest.mark.parametrize(
    ("ending", "is_kept", "is_noted"),
    [
        (PreflightError("a worker is unfit"), True, True),
        (UsageError("there is no run to extend"), False, False),
        (asyncio.CancelledError(), False, False),
        ("creation is abandoned", False, True),
    ],
)
async def test_what_is_left_when_nobody_reads_the_output(
    project, load, monkeypatch, ending, is_kept, is_noted
):
    machines = []

    async def create(security):
        machines.append("one")
        if isinstance(ending, str):
            raise asyncio.CancelledError

    async def delete(found):
        machines.clear()

    def closed_pipe(line):
        raise SystemExit(1)  # As rich does.

    cloud = SimpleNamespace(name="c", access="", create=create, delete=delete)
    cloud.sign_in = cloud.reach = cloud.find = lambda *_: asyncio.sleep(0, [*machines])
    monkeypatch.setattr(clouds, "_cloud", lambda *_: cloud)
    dask = SimpleNamespace(Security=SimpleNamespace(temporary=lambda: None))
    monkeypatch.setitem(sys.modules, "distributed", dask)  # It takes a second to import.
    project.experiment(infrastructure={"mode": "aws", "aws": {"preserve_on_error": True}})
    with suppress(PreflightError, UsageError, asyncio.CancelledError):
        async with open_services(experiment := load(), closed_pipe) as services:
            await clouds.CloudMachines(experiment.execution.infrastructure, services).begin()
            raise ending
    assert (bool(machines), (project.state / "clusters/c.json").exists()) == (is_kept, is_noted)
