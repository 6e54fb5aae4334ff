"""Finds the stored trials that a server's leak may have helped, so that no later run takes them."""

from collections.abc import Mapping

from liftbench.core.arm import Arm
from liftbench.runner.bench import Bench
from liftbench.store import Store

_LEAKS = ("state_carried_over", "answers_exposed")


def last_spoiled_ids(bench: Bench, arm_keys: Mapping[str, str], store: Store) -> dict[str, int]:
    """For each arm, the id up to which its stored trials must run again. It is 0 without a leak.

    The checks catch only some of the trials that a leak reaches. So one finding spoils all
    trials until the end of that run, in every arm that has the same server.
    """
    servers = {name: _servers_of(ready.arm) for name, ready in bench.arms.items()}
    found = {
        name: store.end_of_last_run_with(_LEAKS, arm_keys[name])
        for name in servers
        if servers[name]
    }
    return {
        name: max((last for other, last in found.items() if own & servers[other]), default=0)
        for name, own in servers.items()
    }


def _servers_of(arm: Arm) -> set[tuple[str | None, ...]]:
    return {(server.url, server.command, *server.args) for server in arm.servers}
