"""What τ²-bench expects of a conversation, besides the state of the database."""

import json
from dataclasses import dataclass
from itertools import zip_longest

from liftbench.core.grading import Grading, Needs, Work
from liftbench.graders.judge import Judge
from liftbench.replies.thinking import without_thinking
from liftbench.state.expectations import Expectation, Says, TrialOutcome

SERVER = "tau2"
_QUESTION = "A customer service agent talks with a customer. The reply is a record of that talk."
_SILENCE = "the agent said nothing"


@dataclass(frozen=True)
class Communicates(Says):
    """Expects a phrase anywhere in a reply, ignoring case and commas, as the makers do."""

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        is_said = self.phrase.lower() in outcome.reply.lower().replace(",", "")
        return None if is_said else f'no reply says "{self.phrase}"'


@dataclass(frozen=True)
class SaysAnything(Expectation):
    """Expects a reply that is not empty, as the makers' program does."""

    reason = "wrong_answer"

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        return None if outcome.reply.strip() else _SILENCE


@dataclass(frozen=True)
class Assertions(Expectation):
    """A judge reads the conversation, and must find each of these sentences true."""

    sentences: tuple[str, ...]

    reason = "wrong_answer"
    needs = Needs(judge=True)

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        if not outcome.reply.strip():
            return _SILENCE
        evidence = outcome.state.evidence
        turns = zip_longest(evidence.messages, evidence.replies, fillvalue="")
        record = {
            "conversation": [{"customer": a, "agent": without_thinking(b)} for a, b in turns],
            # The calls to an arm's own servers would tell the judge which arm it is.
            "the agent's calls": [
                {key: call[key] for key in ("tool", "arguments", "error")}
                for call in evidence.calls
                if call["server"] == SERVER
            ],
        }
        rubric = "the agent meets every one of these expected outcomes.\n- " + "\n- ".join(
            self.sentences
        )
        work = Work(json.dumps(record, ensure_ascii=False))
        grade = await Judge(_QUESTION, None, rubric).grade(work, grading)
        return None if grade.passed else f"the judge says: {grade.detail}"
