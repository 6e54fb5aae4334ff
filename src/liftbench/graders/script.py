"""The user's own command as the grader, run in a fresh sandbox."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, Work
from liftbench.core.sandbox import Command, Outcome
from liftbench.sandboxes import files

DEFAULT_SECONDS = 600.0
CANNOT_JUDGE = 75
"""EX_TEMPFAIL: the exit code by which a script says that the fault is not the agent's."""
_CANNOT_RUN = (126, 127)
_MISSING_COMMAND = re.compile(r": [^/\s:]+: (command )?not found")
_INPUT_PATH = re.compile(rb"/tmp/(?=(?:solution|ground_truth)\.txt)")
_SHELL = 'exec "$(command -v bash || echo sh)" -c "$1"'


@dataclass(frozen=True)
class Script(Grader):
    """Grades by running the user's own command in a fresh sandbox."""

    script: str
    target: str
    hidden_files: Mapping[str, bytes]
    has_workspace: bool
    proof: str | None = None
    """Text that the script prints on a pass, which code that merely exits with 0 does not."""

    needs = Needs(sandbox=True, passing_reference=True)

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if self.has_workspace and work.files is None:
            limit = files.MAX_WORKSPACE_BYTES // 2**20
            return Grade(False, "workspace_too_large", detail=f"over {limit} MB")
        outcome = await self._run(work, grading)
        if self._passed(outcome):
            return Grade(True)
        detail = f"{outcome.limit or f'exit code {outcome.exit_code}'}: {outcome.text[-1000:]}"
        if await self._is_broken(outcome, grading):
            raise TrialError("grader_error", f"the script cannot judge this task, {detail.strip()}")
        reason = f"tests_{outcome.limit}" if outcome.limit else "tests_failed"
        return Grade(False, reason, detail=detail.strip())

    def _passed(self, outcome: Outcome) -> bool:
        return outcome.ok and (self.proof or "") in outcome.text

    async def _is_broken(self, outcome: Outcome, grading: Grading) -> bool:
        """Whether the script would fail a right answer too. Its exit code may be the agent's doing."""
        if grading.reference is not None:
            return not self._passed(await self._run(Work(grading.reference), grading))
        if outcome.exit_code not in (CANNOT_JUDGE, *_CANNOT_RUN):
            return False
        untouched = await self._run(Work(""), grading)
        if self.has_workspace and untouched.exit_code in _CANNOT_RUN:
            # A missing ./file may be the one that the agent was to write.
            return _MISSING_COMMAND.search(untouched.text) is not None
        return untouched.exit_code in (CANNOT_JUDGE, *_CANNOT_RUN)

    async def _run(self, work: Work, grading: Grading) -> Outcome:
        async with grading.fresh_sandbox() as sandbox:
            tmp = sandbox.tmpdir

            def localized(script: bytes) -> bytes:
                # On the host, /tmp is shared by all trials.
                return _INPUT_PATH.sub(lambda _: f"{tmp}/".encode(), script)

            await files.unpack(sandbox, work.files or b"")
            hidden = {name: localized(data) for name, data in self.hidden_files.items()}
            await files.overwrite(sandbox, hidden)
            inputs = {"solution.txt": work.reply, "ground_truth.txt": self.target}
            await files.place_inputs(sandbox, {n: text.encode() for n, text in inputs.items()})
            argv = ["sh", "-c", _SHELL, "sh", localized(self.script.encode()).decode()]
            return await sandbox.run(Command(argv, timeout=grading.timeout or DEFAULT_SECONDS))
