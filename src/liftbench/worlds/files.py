"""Worlds whose evidence is files from the agent's working directory."""

from dataclasses import dataclass

from liftbench.core.world import ReplyOnly, TrialContext
from liftbench.sandboxes import files

ANSWER_FILE = "answer.txt"


@dataclass(frozen=True)
class AnswerFile(ReplyOnly):
    """A world whose evidence is the answer file that an agent may write in its sandbox.

    An agent can have a sandbox even if the task has no workspace.
    """

    hashed = False

    async def capture(self, trial: TrialContext) -> bytes | None:
        if not trial.sandbox:
            return b""
        outcome = await files.read_file(trial.sandbox, ANSWER_FILE)
        return outcome.stdout if outcome.ok else b""


@dataclass(frozen=True)
class OneFile(ReplyOnly):
    """A world whose evidence is the content of the file at `path`."""

    path: str

    hashed = False

    async def capture(self, trial: TrialContext) -> bytes | None:
        assert trial.sandbox
        outcome = await files.read_file(trial.sandbox, self.path)
        return outcome.stdout if outcome.ok else None


@dataclass(frozen=True)
class SomeFiles(ReplyOnly):
    """The evidence is a tar archive of those of the files and folders that exist."""

    paths: tuple[str, ...]

    hashed = False

    async def capture(self, trial: TrialContext) -> bytes | None:
        assert trial.sandbox
        return await files.pack_paths(trial.sandbox, list(self.paths))


@dataclass(frozen=True)
class AllFiles(ReplyOnly):
    """The evidence is a tar archive of the whole workspace."""

    hashed = False

    async def capture(self, trial: TrialContext) -> bytes | None:
        assert trial.sandbox
        return await files.pack(trial.sandbox)
