"""Makes a task from a starting state, a reference and expectations."""

from collections.abc import Sequence
from pathlib import Path

from liftbench.core.errors import UsageError
from liftbench.core.fingerprint import digest
from liftbench.core.task import Task
from liftbench.core.world import TaskServer
from liftbench.state.expectations import Expectation, right_reply
from liftbench.state.grader import StateGrader
from liftbench.state.records import NOTHING, Ignored
from liftbench.state.reference import NO_REFERENCE, Reference
from liftbench.state.world import Start, State


def state_task(
    name: str,
    prompt: str,
    start: Start,
    *,
    reference: Reference = NO_REFERENCE,
    expect: Sequence[Expectation] = (),
    no_change: bool = False,
    same_state: bool | None = None,
    ignored: Ignored = NOTHING,
    folder: Path = Path(),
    server: TaskServer | None = None,
    one_at_a_time: bool | None = None,
) -> Task:
    """Build a task that is graded on the state that it leaves, and on `expect`.

    Raises UsageError if the task could be passed without doing anything.

    `same_state` says whether the state must be what the reference leaves. By default it must,
    unless some expectation looks at the state, since a mere claim of success could pass otherwise.
    """
    reasons = {each.reason for each in expect}
    checks_state = "wrong_state" in reasons
    if no_change and "wrong_answer" not in reasons:
        raise UsageError(
            "with no_change the reply must be checked; add `answer`, `says` or `judge`"
        )
    if not (reference or no_change) and (same_state or (same_state is None and not checks_state)):
        raise UsageError(
            "nothing says what the state should become. Add a reference, such as reference_calls or "
            "reference_sql, or `no_change: true` if it should stay as it is"
        )
    if same_state is False and (no_change or not expect):
        raise UsageError("`same_state: false` needs something under `expect`, and no no_change")
    has_target = not no_change and (not checks_state if same_state is None else same_state)
    grader = StateGrader(
        start.fixture,
        tuple(expect),
        reference=digest([start, reference, server]) if has_target else None,
        no_change=no_change,
        ignored=ignored,
        has_fixed_ids=not start.setup,
        may_reuse_ids=bool(has_target and ignored.names and reference.may_delete_rows),
    )
    probes = tuple(dict.fromkeys(each.probe for each in expect if each.probe))
    world = State(start, reference, probes, folder, one_at_a_time, server=server)
    reply = right_reply(expect) if reference or no_change else None
    return Task(name, prompt, grader, reply, world, expects_no_change=no_change)
