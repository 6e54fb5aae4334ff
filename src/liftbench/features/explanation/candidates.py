"""A lead before it has passed its test, been ranked and been given its examples."""

from collections.abc import Sequence
from dataclasses import dataclass

from liftbench.features.explanation.observations import Observed
from liftbench.features.explanation.patterns import Pattern
from liftbench.reports.leads import Lead


@dataclass(frozen=True)
class Candidate:
    """A possible lead, with the trials that show it, before it is ranked and given examples."""

    lead: Lead
    strength: float
    """Roughly the share of the arm's trials that is at stake. It only orders the leads."""
    showing: Sequence[Observed]
    other: str | None
    """The arm from which to take the trial that stands beside an example."""
    pattern: Pattern | None = None
    replaces: Sequence[Pattern] = ()
    """The patterns whose leads, in its arms, would each tell only a part of this one."""
