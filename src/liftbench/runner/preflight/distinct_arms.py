"""Refuses arms that are written differently, but that send their model the same requests."""

from dataclasses import replace
from itertools import combinations

from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.runner.services import Prepared


async def refuse_identical_arms(prepared: Prepared) -> None:
    """Arms that are also written alike are allowed, since that is how users measure noise."""
    if not prepared.services.models:
        return
    from liftbench.models.settings import request_body

    bodies: dict[str, list[bytes | None]] = {}
    arms = [(arm, _without_settings(arm)) for arm in prepared.experiment.arms]
    for (first, rest), (second, other_rest) in combinations(arms, 2):
        if rest != other_rest or replace(first, name=second.name) == second:
            continue
        for arm in (arm for arm in (first, second) if arm.name not in bodies):
            bodies[arm.name] = [
                await request_body(
                    s.model, s.effort, s.options, may_think=prepared.services.models.may_think
                )
                for s in arm.setups
                if s.agent == "builtin" and s.model
            ]
        sent = bodies[first.name]
        if sent and None not in sent and sent == bodies[second.name]:
            raise UsageError(
                f"arms {first.name} and {second.name} would send the very same requests: "
                f"{first.models[0]} makes no distinction in {_differences(first, second)}. "
                "Remove one of them, or choose values that the model takes."
            )


def _without_settings(arm: Arm) -> Arm:
    """The arm without its name, and without what the built-in agent turns into request settings."""
    from liftbench.models.settings import REQUEST_OPTIONS

    if arm.steps:
        steps = tuple(replace(step, arm=_without_settings(step.arm)) for step in arm.steps)
        return replace(arm, name="", steps=steps)
    if arm.agent != "builtin":
        return replace(arm, name="")
    options = {name: value for name, value in arm.options.items() if name not in REQUEST_OPTIONS}
    return replace(arm, name="", effort=None, options=options)


def _differences(first: Arm, second: Arm) -> str:
    found = []
    for setups in zip(first.setups, second.setups, strict=True):
        one, other = ({"effort": setup.effort, **setup.options} for setup in setups)
        found += [
            f"{name} ({_shown(one.get(name))} and {_shown(other.get(name))})"
            for name in one | other
            if one.get(name) != other.get(name)
        ]
    return ", ".join(found)


def _shown(value: object) -> str:
    return "not set" if value is None else str(value)
