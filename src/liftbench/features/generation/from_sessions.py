"""Turns recorded sessions into drafts, for a person to correct. No model is called.

A session shows what happened, which on a bad day is not what should have.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from liftbench.core.errors import UsageError
from liftbench.core.text import shorten
from liftbench.features.generation.asking import open_generator
from liftbench.features.generation.changes import ChangeCheck
from liftbench.features.generation.drafts import Draft, UnfitDraftError
from liftbench.features.generation.progress import Progress
from liftbench.features.generation.recordings import Step
from liftbench.features.generation.target import Target

AUTHOR = "recorded sessions"
MAX_USER_MESSAGES = 200
_MAX_REPLY_CHARACTERS = 2000
_MAX_RESULT_CHARACTERS = 2000
_MAX_EARLIER_STEPS = 20


def case_drafts(name: str, steps: Sequence[Step]) -> Iterator[Draft]:
    """For each message of the user, a case that expects the first MCP call that followed, or none."""
    starts = _user_steps(name, steps)
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(steps)], strict=True), 1):
        if end == start + 1:  # The agent never got to answer it.
            continue
        case: dict[str, Any] = {"name": f"{name} {number}", "labelled_by": AUTHOR}
        first = min(each for each in starts if each >= start - _MAX_EARLIER_STEPS)
        if first == start:
            case["input_prompt"] = steps[start].text
        else:
            case["input_conversation"] = list(map(_turn, steps[first : start + 1]))
        call = next((each for each in steps[start:end] if each.kind == "call"), None)
        case["expected_tool_call"] = call and {"tool_name": call.tool, "parameters": call.arguments}
        yield Draft(case, "In the session, this call failed." if call and call.has_failed else "")


def _turn(step: Step) -> dict[str, Any]:
    if step.kind != "call":
        return {"role": "user" if step.kind == "user" else "assistant", "content": step.text}
    result = shorten(step.text, _MAX_RESULT_CHARACTERS) or "(no output)"
    return {
        "role": "tool",
        "tool_name": step.tool,
        "parameters": step.arguments,
        "response": result,
    }


def _user_steps(name: str, steps: Sequence[Step]) -> list[int]:
    starts = [number for number, each in enumerate(steps) if each.kind == "user"]
    if len(starts) > MAX_USER_MESSAGES:
        raise UsageError(
            f"{name}: the user has over {MAX_USER_MESSAGES} messages, which is the limit"
        )
    return starts


async def task_drafts(
    sessions: Mapping[str, Sequence[Step]], target: Target, progress: Progress
) -> list[Draft]:
    """Drafts a task from each recorded session.

    With state, the calls are made again on a copy, to learn whether they change it.
    """
    if not target.has_state:
        return [_question(name, steps) for name, steps in sessions.items()]
    drafts = []
    async with open_generator(target.experiment(None), progress) as generator:
        for name, steps in sessions.items():
            worked = [each for each in steps if each.kind == "call" and not each.has_failed]
            calls = [{"tool": each.tool, "arguments": each.arguments} for each in worked]
            draft = Draft({**_asked(name, steps), "reference_calls": calls}, f"From {name}.")
            try:
                check = ChangeCheck(generator, target.task_of(draft)) if calls else None
                if not (check and await check.digest_of_changes(await check.by_calls())):
                    draft = _without_change(name, steps)
            except UnfitDraftError as error:
                fault = f"Its calls do not work on this state, so correct them: {error}"
                draft = replace(
                    draft, note=generator.prepared.services.redact(f"{draft.note} {fault}")
                )
                progress.say(f"Warning: {draft.note}")
            drafts.append(draft)
    return drafts


def _asked(name: str, steps: Sequence[Step]) -> dict[str, Any]:
    first, *later = (steps[number].text for number in _user_steps(name, steps))
    return {"question": first, **({"user": {"turns": later}} if later else {})}


def _last_reply(steps: Sequence[Step]) -> str:
    replies = (each.text for each in reversed(steps) if each.kind == "agent")
    return shorten(next(replies, "(The session has no reply.)"), _MAX_REPLY_CHARACTERS)


def _question(name: str, steps: Sequence[Step]) -> Draft:
    return Draft({**_asked(name, steps), "answer": _last_reply(steps)}, f"From {name}.")


def _without_change(name: str, steps: Sequence[Step]) -> Draft:
    expect = [{"judge": f"The last reply agrees with this one: {_last_reply(steps)}"}]
    row = {**_asked(name, steps), "no_change": True, "expect": expect}
    return Draft(row, f"From {name}, which changed nothing. If it should have, give a reference.")
