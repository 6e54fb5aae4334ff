"""All that `liftbench explain` finds in a run, as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rich.text import Text

from liftbench.core.text import count
from liftbench.features.explanation.leads import find_leads
from liftbench.features.explanation.observations import Observations, observe
from liftbench.features.explanation.server_check import CANNOT_SEE, ServerCheck, check_servers
from liftbench.reports.decision import decision_line
from liftbench.reports.layout import text
from liftbench.reports.leads import Leads, show_leads
from liftbench.reports.record import RunRecord
from liftbench.reports.results import FORMAT, indented_json
from liftbench.reports.wording import money

if TYPE_CHECKING:
    from liftbench.features.explanation.reader import Reading

_MOST_SHOWN = 20
_EXAMPLES = 3


@dataclass
class Explanation:
    seen: Observations
    leads: Leads
    servers: Sequence[ServerCheck]
    reading: "Reading | None" = None

    @property
    def notes(self) -> list[str]:
        """Sentences that say what could not be analysed, because the run's records lack it."""
        record = self.seen.record
        trials = [each.trial for arm in self.seen.by_arm for each in self.seen.of_arm(arm)]
        servers = [server for arm in record.run.arms for server in record.servers(arm)]
        notes = [record.search_note] if record.search_note else []
        if not trials:
            notes.append("No trial was scored, so there is nothing to compare.")
        elif not any(trial.calls for trial in trials):
            if any(trial.tool_usage for trial in trials):
                notes.append("The records say which tools were called, but not with what result.")
            else:
                notes.append("No tool call was recorded, so only limits and tokens were compared.")
        elif not any(record.trajectory(trial) for trial in trials if trial.calls):
            notes.append(
                "These records have no arguments or results of calls, so errors given as text, "
                "rejected arguments, repeats and paging are unseen. A stored run has them."
            )
        if any("definitions" not in server for server in servers):
            notes.append(
                "The run did not keep its servers' tool lists; `liftbench doctor` checks them."
            )
        if trials and not any(trial.tokens.total for trial in trials):
            notes.append("No tokens were recorded.")
        return notes

    def parts(self) -> Iterator[Text]:
        record, leads = self.seen.record, self.leads
        decision = decision_line(record)
        yield text(f"Run {record.run.id}." + f" {decision}" * bool(decision), "bold")
        yield from show_leads(replace(leads, shown=leads.shown[:_MOST_SHOWN]), _EXAMPLES)
        if not leads.shown:
            yield text("No pattern stands out from chance.")
        if more := len(leads.shown[_MOST_SHOWN:]):
            yield text(f"-o writes {more:,} more.")
        if leads.held_back:
            yield text(
                f"Held back as too rare or too weak: {count(leads.held_back, 'pattern')}.", "dim"
            )
        if any(lead.examples for lead in leads.shown):
            yield text(
                "A step is a tool call. `liftbench report trial TASK RUN` shows a task's trials, "
                "and the HTML report sets them side by side.",
                "dim",
            )
        yield from map(text, self.notes)
        for check in self.servers:
            first, *rest = check.lines()
            yield from (text(""), text(first, "bold"), *map(text, rest))
        if self.servers:
            yield text(CANNOT_SEE, "dim")

    def reading_parts(self) -> Iterator[Text]:
        if not (reading := self.reading):
            return
        yield text("")
        if not reading.pairs_available:
            yield text("No task has both a passed and a failed trial, so the model was not called.")
            return
        read = f"{reading.pairs_read:,} of {count(reading.pairs_available, 'pair')}"
        yield text(
            f"Model-labelled, and not tested against chance: {reading.model} read {read}", "bold"
        )
        for group in reading.groups:
            arms = [each.example.arm for each in group.pairs]
            tally = ", ".join(f"{arms.count(arm):,} in '{arm}'" for arm in dict.fromkeys(arms))
            yield text(f"{group.name}: {count(len(arms), 'failure')} ({tally})")
            yield from [text(f"    Try: {group.advice}")] * bool(group.advice)
            for each in group.pairs[:_EXAMPLES]:
                cited = each.example
                where = f"{cited.task}/{cited.arm}/{cited.attempt}, step {cited.seen_at}"
                yield text(f"    {where}: {each.why}")
        if dropped := reading.replies_dropped:
            yield text(
                f"Dropped, for citing no step that the trial has: {dropped:,} of its replies."
            )
        if reading.stopped:
            yield text(f"Stopped early: {reading.stopped_detail}.")
        yield text(f"Spent: {money(reading.spent_usd)}.", "dim")

    def as_json(self) -> bytes:
        content = {
            "format": FORMAT,
            "findings": self.leads.shown,
            "run": self.seen.record.run.id,
            "held_back": self.leads.held_back,
            "notes": [*self.notes, *[CANNOT_SEE] * bool(self.servers)],
            "servers": self.servers,
            "reading": self.reading,
        }
        return indented_json(content) + b"\n"


def explanation_of(record: RunRecord) -> Explanation:
    seen, store = observe(record, whole=True), record.store
    last = store.run_before(record.run.id) if store else None
    servers = check_servers({arm: record.servers(arm) for arm in record.run.arms}, last)
    return Explanation(seen, find_leads(seen), servers)
