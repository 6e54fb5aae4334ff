"""Preflight for a run on a cluster: reach or create it, prove its workers, adopt their findings."""

import asyncio
import logging
import ssl
import time
import warnings
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from liftbench.core.errors import PreflightError, UsageError, describe, missing_extra
from liftbench.core.experiment import Infrastructure
from liftbench.core.text import count
from liftbench.runner.bench import Bench
from liftbench.runner.observer import Observer
from liftbench.runner.preflight import check_setup

if TYPE_CHECKING:
    from liftbench.features.cluster.messages import Ready

_CONNECT_SECONDS = 10


async def join(bench: Bench, observer: Observer, *, dry_run: bool) -> bool:
    """False if the user would rather not have machines created."""
    infrastructure = bench.experiment.execution.infrastructure
    assert infrastructure
    mode, is_rented = infrastructure.mode, infrastructure.mode != "dask"
    if not find_spec("distributed"):
        raise missing_extra(mode, f"infrastructure.mode: {mode}")
    from liftbench.features.cluster import clouds
    from liftbench.features.cluster.fleet import Fleet
    from liftbench.features.cluster.remote import Cluster, image_of
    from liftbench.features.cluster.worker_setup import WorkerSetup

    await check_setup(bench, dry_run=dry_run)
    briefing = WorkerSetup(bench)
    if is_rented:
        _warn_of_loopback(bench)
        rental = clouds.Rental(bench)
        if not observer.allows_machines(rental.lines()):
            return False
        if dry_run:
            bench.warnings.append("No machine was created, so no sandbox or server was tried.")
            return True
        address, security = await rental.begin()
    else:
        address, security = infrastructure.options["address"], _security(infrastructure)
    client = await _connect(bench, address, security, infrastructure.wait_seconds * is_rented)
    fleet = Fleet(bench, briefing, client, dry_run=dry_run)
    try:
        _adopt(bench, await fleet.start())
    except OSError as error:
        raise PreflightError(f"the scheduler at {address} was lost: {describe(error)}") from None
    bench.cluster = Cluster(bench, fleet, test_first=is_rented)
    workers, each = len(fleet.inboxes), bench.experiment.execution.max_concurrent
    observer.say(f"Cluster: {count(workers, 'worker')}, each with up to {count(each, 'trial')}.")
    # With as many trials waiting as running, a worker can pick one whose image it has.
    choice = 2 if any(map(image_of, bench.experiment.tasks)) else 1
    bench.experiment = bench.experiment.with_execution(max_concurrent=workers * each * choice)
    return True


def _warn_of_loopback(bench: Bench) -> None:
    from liftbench.features.cluster.link import is_loopback

    experiment = bench.experiment
    models = filter(
        None, [experiment.design.judge, *(m for arm in experiment.arms for m in arm.models)]
    )
    for model in dict.fromkeys(each for each in models if is_loopback(each.base_url or "")):
        bench.settings.say(f"{model} is on loopback, which on a worker is that worker itself.")


def _security(infrastructure: Infrastructure) -> Any:
    """What the file leaves out comes from Dask's own configuration."""
    from distributed import Security

    options = infrastructure.options
    if not options["address"].startswith("tls://"):
        return Security(require_encryption=False)
    names = {
        "tls_ca_file": "tls_ca_file",
        "tls_cert": "tls_client_cert",
        "tls_key": "tls_client_key",
    }
    given = {theirs: str(options[ours]) for ours, theirs in names.items() if options[ours]}
    security: Any = Security(require_encryption=True, **given)
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise UsageError(f"infrastructure.dask: bad TLS files: {describe(error)}") from None
    if not context:
        raise UsageError("infrastructure.dask: a tls:// address needs tls_ca_file and tls_cert")
    return security


async def _connect(bench: Bench, address: str, security: Any, patience: float) -> Any:
    import cloudpickle
    import distributed
    import psutil
    from distributed.comm import connect

    from liftbench.features.cluster import bridge
    from liftbench.features.cluster.link import require_same_python

    # Dask gives its logger a handler of its own, and logs tracebacks for what is reported here.
    logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
    cloudpickle.register_pickle_by_value(bridge)
    with suppress(AttributeError, OSError):  # Each worker takes a socket.
        _, most = psutil.Process().rlimit(psutil.RLIMIT_NOFILE)
        psutil.Process().rlimit(psutil.RLIMIT_NOFILE, (most, most))
    deadline = time.monotonic() + patience
    try:
        while True:
            try:
                arguments = security.get_connection_args("client")
                await (await connect(address, _CONNECT_SECONDS, **arguments)).close()
                break
            except OSError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(1)
        with warnings.catch_warnings(action="ignore"):  # Of versions that do not matter here.
            client = await distributed.Client(
                address, security=security, asynchronous=True, set_as_default=False
            )
        bench.push_async_callback(client.close, timeout=_CONNECT_SECONDS)
        require_same_python(await client.scheduler.versions())
        await client.run_on_scheduler(bridge.open_scheduler)
    except Exception as error:  # Dask raises here whatever went wrong over there.
        cause = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error
        raise PreflightError(f"the scheduler at {address}: {describe(cause)}") from None
    return client


def _adopt(bench: Bench, found: "Ready") -> None:
    """The plan and each trial's identity then come out as they would on one machine."""
    bench.sandbox_name, bench.sandbox_reason = found.sandbox, found.sandbox_reason
    for agent, agent_install in zip(bench.agents, found.agent_install, strict=True):
        agent.agent_install = agent_install
    for name, ready in bench.arms.items():
        for server, proven in zip(ready.arm.servers, found.servers[name], strict=True):
            from liftbench.servers.launch import Launch
            from liftbench.servers.source import ServerSource

            launch = Launch(server, proven.isolation, package_version=proven.package_version)
            ready.servers.append((ServerSource(launch, bench.settings, bench.area), proven.proof))
