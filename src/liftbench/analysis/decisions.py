"""From a verdict and a price to adopt, reject or undecided."""

from liftbench.analysis.ratios import is_cheaper
from liftbench.analysis.verdicts import Finding
from liftbench.core.comparison import Decision, Ratio, Scope

_WORTH_PROVING = 0.95
"""An arm whose price looks lower than this is not rejected just because that is not yet certain."""


def undecided(scope: Scope) -> Decision:
    return Decision("undecided", "too_few_trials", scope)


def looks_cheaper(price: Ratio | None) -> bool:
    return is_cheaper(price) or (price is not None and price.value < _WORTH_PROVING)


def decide(finding: Finding, price: Ratio | None, margin: float, scope: Scope) -> Decision:
    """Turns a finding and a price ratio into adopt, reject or undecided.

    Both halves of "as good, and cheaper" must hold, so neither is corrected for the other.
    """
    if finding.verdict == "helps":
        return Decision("adopt", "better", scope)
    if finding.verdict == "hurts":
        return Decision("reject", "worse", scope)
    if finding.at_least > -margin and is_cheaper(price):
        return Decision("adopt", "as_good_and_cheaper", scope)
    if finding.verdict == "no_difference" or (finding.high <= margin and not looks_cheaper(price)):
        return Decision("reject", "no_better", scope)
    return undecided(scope)
