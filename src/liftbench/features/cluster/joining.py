"""Preflight for a run on a cluster: reach or create it, prove its workers, adopt their findings."""

import asyncio
import logging
import ssl
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from liftbench.core.errors import PreflightError, UsageError, describe, missing_extra
from liftbench.core.experiment import Experiment, Infrastructure
from liftbench.core.http import is_loopback
from liftbench.core.text import count
from liftbench.runner.local import LocalExecutor
from liftbench.runner.observer import Observer
from liftbench.runner.preflight import check_setup
from liftbench.runner.services import Prepared, Services
from liftbench.runner.workers import Executor

if TYPE_CHECKING:
    from liftbench.features.cluster.messages import Ready

_CONNECT_SECONDS = 10


async def join(
    experiment: Experiment, services: Services, observer: Observer, *, dry_run: bool
) -> tuple[Prepared, Executor] | None:
    """Creates or connects to the cluster, and runs preflight on its workers.

    Returns None if the user would rather not have machines created.
    """
    infrastructure = experiment.execution.infrastructure
    assert infrastructure
    mode, is_rented = infrastructure.mode, infrastructure.mode != "dask"
    if not find_spec("distributed"):
        raise missing_extra(mode, f"infrastructure.mode: {mode}")
    from liftbench.features.cluster import clouds
    from liftbench.features.cluster.fleet import Fleet
    from liftbench.features.cluster.remote import Cluster
    from liftbench.features.cluster.worker_setup import WorkerSetup

    prepared = await check_setup(experiment, services, dry_run=dry_run)
    setup, machines = WorkerSetup(experiment), None
    if is_rented:
        _warn_of_loopback(experiment, services)
        machines = clouds.CloudMachines(infrastructure, services)
        if not observer.allows_machines(machines.lines()):
            return None
        if dry_run:
            services.warnings.append("No machine was created, so no sandbox or server was tried.")
            return prepared, LocalExecutor()
        address, security = await machines.begin()
    else:
        address, security = infrastructure.options["address"], _security(infrastructure)
    client = await _connect(services, address, security, infrastructure.wait_seconds * is_rented)
    fleet = Fleet(prepared, setup, client, dry_run=dry_run)
    try:
        prepared = _with_findings(prepared, await fleet.start())
    except OSError as error:
        raise PreflightError(f"the scheduler at {address} was lost: {describe(error)}") from None
    cluster = Cluster(fleet, test_first=is_rented)
    if machines:
        machines.has_run_failed = cluster.has_failed
    workers, each = len(fleet.inboxes), experiment.execution.max_concurrent
    observer.say(f"Cluster: {count(workers, 'worker')}, each with up to {count(each, 'trial')}.")
    return prepared, cluster


def _warn_of_loopback(experiment: Experiment, services: Services) -> None:
    for model in dict.fromkeys(m for m in experiment.models if is_loopback(m.base_url or "")):
        services.settings.say(f"{model} is on loopback, which on a worker is that worker itself.")


def _security(infrastructure: Infrastructure) -> Any:
    """Dask's TLS settings. What the experiment leaves out comes from Dask's configuration."""
    from distributed import Security

    options = infrastructure.options
    if not options["address"].startswith("tls://"):
        return Security(require_encryption=False)
    names = {"tls_cert": "tls_client_cert", "tls_key": "tls_client_key"}
    keys = filter(options.get, ("tls_ca_file", *names))
    given = {names.get(key, key): str(options[key]) for key in keys}
    security: Any = Security(require_encryption=True, **given)
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise UsageError(f"infrastructure.dask: bad TLS files: {describe(error)}") from None
    if not context:
        raise UsageError("infrastructure.dask: a tls:// address needs tls_ca_file and tls_cert")
    return security


async def _connect(services: Services, address: str, security: Any, patience: float) -> Any:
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
        # Dask warns of differing versions that do not matter here.
        with warnings.catch_warnings(action="ignore"):
            client = await distributed.Client(
                address, security=security, asynchronous=True, set_as_default=False
            )
        services.resources.push_async_callback(client.close, timeout=_CONNECT_SECONDS)
        require_same_python(await client.scheduler.versions())
        await client.run_on_scheduler(bridge.open_scheduler)
    except Exception as error:  # Dask raises here whatever went wrong over there.
        cause = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error
        raise PreflightError(f"the scheduler at {address}: {describe(cause)}") from None
    return client


def _with_findings(prepared: Prepared, found: "Ready") -> Prepared:
    """Take over a worker's preflight, so that the plan and fingerprints are as on one machine."""
    experiment, services = prepared.experiment, prepared.services
    for agent, installs in zip(prepared.agents, found.installs, strict=True):
        agent.installs.update(installs)
    arms = {}
    for name, ready in prepared.arms.items():
        servers = []
        for server, proven in zip(ready.arm.servers, found.servers[name], strict=True):
            from liftbench.servers.launch import Launch
            from liftbench.servers.source import ServerSource

            launch = Launch(server, proven.isolation, package_version=proven.package_version)
            source = ServerSource(launch, services.settings, services.sandboxes.work_area)
            servers.append((source, proven.offer))
        arms[name] = replace(ready, servers=servers)
    sandboxes = replace(services.sandboxes, name=found.sandbox, reason=found.sandbox_reason)
    sound = tuple(task for task in experiment.tasks if task.id not in found.set_aside)
    services = replace(services, sandboxes=sandboxes)
    return Prepared(experiment.with_design(tasks=sound), services, arms, found.set_aside)
