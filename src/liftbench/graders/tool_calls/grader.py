"""The grader of a suite's case."""

import json
from dataclasses import dataclass

from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.next_action import NextAction
from liftbench.graders.judge import Judge
from liftbench.graders.tool_calls.arguments import shown
from liftbench.graders.tool_calls.matching import Expectation, Outcome, outcomes

_MAX_DIFFERENCES = 20
_MAX_JUDGED_CALLS = 5


@dataclass(frozen=True)
class NextMove(Grader):
    expectation: Expectation
    conversation: str = ""
    """The conversation as a judge is told it. It is empty if nothing is judged."""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        tried = []
        for outcome in outcomes(self.expectation, NextAction.from_reply(work.reply))[
            :_MAX_JUDGED_CALLS
        ]:
            tried.append(await self._judged(outcome, grading))
            if tried[-1].failure is None:
                break
        best = tried[0] if tried[-1].failure else tried[-1]
        return Grade(
            best.failure is None,
            best.failure,
            extracted=best.call.tool if best.call else None,
            detail="\n".join(best.differences[:_MAX_DIFFERENCES]) or None,
        )

    async def _judged(self, outcome: Outcome, grading: Grading) -> Outcome:
        for matcher, value in outcome.to_judge:
            assert outcome.call
            question = (
                f"{self.conversation}\n\nThe assistant now calls the tool {outcome.call.tool}. "
                f"Give the value of its argument {matcher.argument}, as JSON."
            )
            reply = Work(json.dumps(value, ensure_ascii=False))
            if not (await Judge(question, None, matcher.wanted).grade(reply, grading)).passed:
                fault = f"the judge rejected {shown(value)} for {shown(matcher.wanted)}"
                return Outcome("parameters", outcome.call, (f"{matcher.argument}: {fault}",))
        return outcome
