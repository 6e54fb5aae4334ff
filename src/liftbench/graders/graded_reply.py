"""Decides how much of a reply a task's grader is shown."""

from dataclasses import replace

from liftbench.core.grading import Grader, Work
from liftbench.core.task import Task
from liftbench.graders.answers import AnyOf, Pattern
from liftbench.graders.judge import Judge
from liftbench.graders.script import Script
from liftbench.replies.thinking import names_thinking_tag, without_thinking


def as_graded(work: Work, task: Task) -> Work:
    """Take the model's thinking out of the reply, unless the user's own check is about its tags."""
    # A suite's reply is the model's next action as JSON, not its text.
    if task.conversation or (reply := without_thinking(work.reply)) == work.reply:
        return work
    if any(map(names_thinking_tag, _written_by_the_user(task.grader))):
        return work
    return replace(work, reply=reply)


def _written_by_the_user(grader: Grader) -> list[str]:
    match grader:
        case AnyOf():
            return _written_by_the_user(grader.graders[0])
        case Pattern():
            return [grader.pattern]
        case Judge():
            return [grader.rubric]
        case Script():
            files = grader.hidden_files.values()
            return [grader.script, *(each.decode(errors="replace") for each in files)]
    return []
