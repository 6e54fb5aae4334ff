"""Keeps a run that builds on stored trials on the OpenRouter hosts that served those."""

from collections.abc import Iterable, Sequence

from liftbench.core.arm import Arm
from liftbench.core.journal import Event
from liftbench.core.trial import Trial
from liftbench.runner.bench import Bench


def keep_earlier_hosts(bench: Bench, adopted: Iterable[tuple[Trial, Sequence[Event]]]) -> None:
    """The trials' events are the source, since a run that was killed has no other record."""
    if not (pool := bench.models):
        return
    open_pins = [
        (arm, setup, pin)
        for arm in bench.experiment.arms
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
    """A reply names its model without a suffix such as `:nitro`, and sometimes with a date."""
    assert setup.model
    name, is_only_model = setup.model.name.partition(":")[0], len(set(arm.models)) == 1
    replies = (event for event in events if event["type"] == "model" and event.get("host"))
    own = (each for each in replies if is_only_model or str(each.get("model")).startswith(name))
    return next((str(event["host"]) for event in own), None)
