"""Finds a server's tools that no trial called, and reports them as leads."""

from collections.abc import Iterator, Mapping
from typing import Any

from liftbench.core.text import count
from liftbench.features.explanation.candidates import Candidate
from liftbench.features.explanation.observations import Observations, definition_tokens
from liftbench.features.explanation.patterns import SKIPPED, Pattern
from liftbench.features.explanation.wording import REWORD, one_line
from liftbench.reports.layout import listed
from liftbench.reports.leads import Lead, Tally

_FEWEST_TRIALS = 2
_OF_A_WHOLE_SERVER = 0.15
_OF_SOME_TOOLS, _OF_A_FAILURE = 0.005, 0.03
"""Most servers have tools that the tasks do not need, so this ranks low unless trials fail."""


def unused_tools(seen: Observations) -> Iterator[Candidate]:
    """Yields a lead for each server that has tools which an arm never called.

    Arms that leave the same tools unused share one lead, as that is no difference between them.
    """
    record = seen.record
    if "suite" in record.run.metadata:  # A suite runs no tool.
        return
    arms_of: dict[tuple[str, tuple[str, ...]], dict[str, Mapping[str, Any]]] = {}
    for arm in seen.by_arm:
        # All trials count here, even when only some are read: "never" must be true.
        called = {tool for trial in record.trials[arm] for tool in trial.tool_usage}
        for server in record.servers(arm):
            uses = [each.trial.servers.get(server["name"]) for each in seen.of_arm(arm)]
            unused = tuple(tool for tool in server.get("tools", ()) if tool not in called)
            if unused and sum(bool(use and use.offered) for use in uses) >= _FEWEST_TRIALS:
                arms_of.setdefault((server["name"], unused), {})[arm] = server
    for (_, unused), servers in arms_of.items():
        yield _candidate(seen, unused, servers)


def _candidate(
    seen: Observations, unused: tuple[str, ...], servers: Mapping[str, Mapping[str, Any]]
) -> Candidate:
    record, counts = seen.record, {}
    for each in servers:
        trials = seen.of_arm(each)
        counts[each] = Tally(len(trials), len(trials), sum(one.has_failed for one in trials))
    arm = max(reversed(counts), key=lambda arm: counts[arm].failed)  # Its trials are the examples.
    server = servers[arm]
    failed, total = (sum(getattr(t, key) for t in counts.values()) for key in ("failed", "trials"))
    is_whole = all(len(unused) == len(each["tools"]) for each in servers.values())
    names = listed([one_line(tool) for tool in unused])
    what = (
        f"No tool of the server {server['name']} ({names}) was ever called"
        if is_whole and unused[1:]
        else f"{names} of the server {server['name']} {'were' if unused[1:] else 'was'} never called"
    )
    where = f"{count(total, 'trial')} of {listed([record.named(each) for each in servers])}"
    summary = f"{what} in {where}, of which {failed:,} failed."
    sizes = definition_tokens(server)
    if tokens := sum(sizes.get(tool, 0) for tool in unused):
        summary += (
            f" Offering {'them' if unused[1:] else 'it'} takes about {count(tokens, 'token')}."
        )
    advice = (
        f"If the tasks need {'one' if unused[1:] else 'it'}, say in its description when to use it. "
        f"{REWORD} If not, {'add tasks that do' if is_whole else 'leave it out with `hide_tools`'}."
    )
    uses = (each.trial.servers.get(server["name"]) for each in seen.of_arm(arm))
    if any(use and use.deferred for use in uses):
        advice = (
            f"The agent hid the tools behind its search; see the option `defer_tools`. {advice}"
        )
    lead = Lead(
        "never_called", "count", arm, None if unused[1:] else unused[0], summary, advice, counts
    )
    strength = _OF_A_WHOLE_SERVER if is_whole else _OF_SOME_TOOLS + _OF_A_FAILURE * failed / total
    other = next(iter(seen.references(arm)), None)
    replaces = [Pattern(SKIPPED, tool) for tool in unused if is_whole]
    return Candidate(lead, strength, seen.of_arm(arm), other, replaces=replaces)
