"""Takes into a run the trials that earlier runs have paid for: `--resume` and `--reuse`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from liftbench.agents.registry import AGENTS
from liftbench.core.arm import Arm
from liftbench.core.causes import LEAK_REASONS
from liftbench.core.journal import Event
from liftbench.core.text import count
from liftbench.core.trial import Trial
from liftbench.runner.plan import Schedule
from liftbench.runner.services import Prepared
from liftbench.store import Store


def resume(schedule: Schedule, prepared: Prepared, store: Store) -> None:
    warn = prepared.services.warnings.append
    if not (store.has_runs_of(schedule.source) and (found := store.to_resume(schedule.key))):
        warn("There was no earlier run of this experiment to resume.")
        return
    join_family(schedule, prepared, store, found)
    earlier, planned = store.results(found[1]), {trial.fingerprint for trial in schedule.to_run}
    to_run, spoiled = [], 0
    last_spoiled = _last_spoiled_ids(prepared, schedule.arm_keys, store)
    for trial in schedule.to_run:
        stored = earlier.get(trial.fingerprint)
        if stored and stored.id <= last_spoiled[trial.arm]:
            spoiled += stored.scored
            to_run.append(trial)
        elif stored and stored.scored:
            schedule.adopted[trial.position] = stored.id
            schedule.taken[trial.arm, "resumed"] += 1
        elif stored and stored.gradable and not trial.ungraded:
            to_run.append(replace(trial, ungraded=store.ungraded(stored.id)))
        else:
            to_run.append(trial)
    # Trials that ended in errors go last, so that they cannot stop the run at the same place again.
    schedule.to_run = sorted(to_run, key=lambda trial: trial.fingerprint in earlier)
    if spoiled:
        warn(
            f"Not resumed: {count(spoiled, 'finished trial')}, whose server was then found to "
            "show answers or other trials' state."
        )
    if dropped := sum(stored.scored and mark not in planned for mark, stored in earlier.items()):
        warn(
            f"Not resumed: {count(dropped, 'finished trial')}. Their task, prompt, model, limits, "
            "server code or tool list changed, or they are no longer planned."
        )


def join_family(schedule: Schedule, prepared: Prepared, store: Store, run: tuple[str, str]) -> None:
    """Continue an earlier run, given by its id and family, under the same lock and budget."""
    schedule.resumes, schedule.family = run
    store.enter_context(store.claim(schedule.family))
    prepared.services.ledger.spent, _ = store.spent(schedule.family)


def reuse(schedule: Schedule, prepared: Prepared, store: Store) -> None:
    reusable, warn = set(), prepared.services.warnings.append
    for name, ready in prepared.arms.items():
        if unpinned := _unpinned(ready.arm):
            warn(f"Arm '{name}' is not reused: {unpinned} is not pinned.")
        elif store.has_trials_of(schedule.arm_keys[name]):
            reusable.add(name)
    if not reusable:
        return
    to_run, last_spoiled = [], _last_spoiled_ids(prepared, schedule.arm_keys, store)
    for trial in schedule.to_run:
        found = store.newest_scored(trial.fingerprint) if trial.arm in reusable else None
        if found and found > last_spoiled[trial.arm]:
            schedule.adopted[trial.position] = found
            schedule.taken[trial.arm, "reused"] += 1
        else:
            to_run.append(trial)
    schedule.to_run = to_run


def _unpinned(arm: Arm) -> str | None:
    servers = (f"server {s.name}, without a `version:`," for s in arm.servers if not s.version)
    return next(filter(None, [*map(_unpinned_agent, arm.setups), *servers]), None)


def _unpinned_agent(arm: Arm) -> str | None:
    if arm.function:
        return f"the code that {arm.agent} calls"
    if arm.custom and not arm.custom.version:
        return f"agent {arm.agent}, without a `version:`,"
    if not arm.custom and not AGENTS.is_built_in(arm.agent):
        return f"the package behind agent {arm.agent}"
    if arm.options.get("plugins"):  # Its servers can change while its folder does not.
        return "its plugin"
    args = arm.options.get("args", ())
    if any(word.startswith(("--plugin-dir", "--mcp-config")) for word in args):
        return "the plugin or server in its args"
    if arm.options.get("pre") and arm.allowed_hosts:
        return "what its pre commands download"
    return None


def _last_spoiled_ids(
    prepared: Prepared, arm_keys: Mapping[str, str], store: Store
) -> dict[str, int]:
    """For each arm, the id up to which its stored trials must run again. It is 0 without a leak.

    The checks catch only some of the trials that a leak reaches. So one finding spoils all
    trials until the end of that run, in every arm that has the same server.
    """
    servers = {name: _servers_of(ready.arm) for name, ready in prepared.arms.items()}
    found = {
        n: store.end_of_last_run_with(LEAK_REASONS, arm_keys[n]) for n in servers if servers[n]
    }
    return {
        name: max((last for other, last in found.items() if own & servers[other]), default=0)
        for name, own in servers.items()
    }


def _servers_of(arm: Arm) -> set[tuple[str | None, ...]]:
    return {(server.url, server.command, *server.args) for server in arm.servers}


def keep_earlier_hosts(
    prepared: Prepared, adopted: Iterable[tuple[Trial, Sequence[Event]]]
) -> None:
    """Keep the run on the OpenRouter hosts that served the trials which it has taken over.

    Their events are the source, since a run that was killed has no other record.
    """
    if not (pool := prepared.services.models):
        return
    open_pins = [
        (arm, setup, pin)
        for arm in prepared.experiment.arms
        for setup in arm.setups
        if setup.model and (pin := pool.host_pin(setup.model))
    ]
    for trial, events in adopted if open_pins else ():
        for arm, setup, pin in [each for each in open_pins if each[0].name == trial.arm]:
            if host := _host_in(events, arm, setup):
                pin.keep(setup.options.get("extra_body") or {}, host)
                open_pins.remove((arm, setup, pin))
        if not open_pins:
            return


def _host_in(events: Sequence[Event], arm: Arm, setup: Arm) -> str | None:
    """The OpenRouter host that served the model of `setup` in these events, if they name one.

    A reply names its model without a suffix such as `:nitro`, and sometimes with a date.
    """
    assert setup.model
    name, is_only_model = setup.model.name.partition(":")[0], len(set(arm.models)) == 1
    replies = (event for event in events if event["type"] == "model" and event.get("host"))
    own = (each for each in replies if is_only_model or str(each.get("model")).startswith(name))
    return next((str(event["host"]) for event in own), None)
