"""The flags that make a result fail CI."""

import math
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.options import together
from liftbench.core.errors import UsageError, suggest

if TYPE_CHECKING:
    from liftbench.reports.gates import Gates

_FAILINGS = ("hurts", "no_difference", "inconclusive", "worse")


class _Amount(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str) -> None:
        self.name = name

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        text, is_rate = str(value).strip(), self.name == "rate"
        unit = {"rate": "%", "usd": "$", "ratio": "x"}[self.name]
        try:
            number = float(text.strip(unit)) / (100 if is_rate and unit in text else 1)
        except ValueError:
            number = math.nan
        if not 0 <= number <= (1 if is_rate else 1e12):
            wanted = "a rate from 0 to 1, such as 0.8 or 80%" if is_rate else "a number such as 1.5"
            self.fail(f"{text!r} is not {wanted}", param, ctx)
        return number


def _failings(_: object, __: object, values: tuple[str, ...]) -> tuple[str, ...]:
    words = tuple(w.strip().lower().replace("-", "_") for each in values for w in each.split(","))
    for word in words:
        if word not in _FAILINGS:
            raise click.BadParameter(f"there is no '{word}'; {suggest(word, _FAILINGS)}")
    return words


change_options = together(
    click.option(
        "--regression-threshold",
        type=_Amount("rate"),
        help="Exit 1 if a greater share of tasks passed before and fail now.",
    ),
    click.option(
        "--fail-on",
        multiple=True,
        callback=_failings,
        metavar="A,B",
        help="Exit 1 on hurts, no_difference, inconclusive, or worse (than before, beyond noise).",
    ),
    click.option(
        "--max-cost-ratio",
        type=_Amount("ratio"),
        help="Exit 1 above this multiple of the control's cost.",
    ),
    click.option(
        "--gate-arm",
        "gate_arms",
        multiple=True,
        metavar="ARM",
        help="Judge this arm. Default: all but the control.",
    ),
)
gate_options = together(
    click.option("--fail-under", type=_Amount("rate"), help="Exit 1 if an arm scores less."),
    click.option("--max-cost", type=_Amount("usd"), help="Exit 1 if the run cost more."),
    click.option(
        "--baseline-results", metavar="RUN", help="Earlier results. Exit 1 on a drop beyond noise."
    ),
    change_options,
)


def take_gates(flags: dict[str, Any]) -> "Gates":
    from liftbench.reports.gates import WORSE, Gates

    earlier = flags.pop("baseline_results")
    given = {each.name: flags.pop(each.name) for each in fields(Gates) if each.name != "baseline"}
    has_threshold, on_noise = given["regression_threshold"] is not None, WORSE in given["fail_on"]
    if earlier is None:
        if has_threshold or on_noise:
            flag = "--regression-threshold" if has_threshold else f"--fail-on {WORSE}"
            raise UsageError(f"{flag} needs --baseline-results")
        gates = Gates(**given)
        if gates.gate_arms and gates == Gates(gate_arms=gates.gate_arms):
            raise UsageError("--gate-arm needs a gate, such as --fail-under")
        return gates
    if not (has_threshold or on_noise):
        given["fail_on"] = (*given["fail_on"], WORSE)
    from liftbench.console.records import open_record

    return Gates(open_record(earlier).run, **given)
