"""A benchmark whose user sends each row's messages one after the other."""

from dataclasses import dataclass, replace

from liftbench.core.conversation import User
from liftbench.core.task import Task
from liftbench.graders.answers import Exact
from liftbench.tasks import Benchmark


@dataclass(frozen=True)
class Scripted(User):
    later_messages: tuple[str, ...]

    async def respond(self, conversation):
        left = self.later_messages[len(conversation.replies) - 1 :]
        return left[0].format(reply=conversation.replies[-1]) if left else None


def to_task(row):
    (first, *later), answer = row.texts("messages"), row.text("answer")
    return Task("talk", first, Exact(answer), answer, user=Scripted(tuple(later)))


@dataclass(frozen=True)
class Retrying(Scripted):
    keeps_session = False


def to_retried_task(row):
    return replace(task := to_task(row), user=Retrying(task.user.later_messages))


RETRIES = Benchmark("retries", "second tries", "", ("messages", "answer"), to_retried_task)
TALKS = Benchmark("talks", "conversations", "", ("messages", "answer"), to_task)
