"""Graders of tasks whose answer is the state of a sandbox, and whose reference is a script.

`examine` runs in the agent's own sandbox once the agent has stopped, and returns evidence.
`grade` judges that evidence, which is kept, so it needs the sandbox no more.
"""

from dataclasses import replace

from liftbench.core.grading import Grade, Grader, Grading, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Sandbox
from liftbench.sandboxes.terminal import outliving

REFERENCE_SECONDS = 3600.0


class InPlace(Grader):
    """Subclass it as a dataclass, with `examine` and `grade`."""

    needs_sandbox = True
    in_place = True

    async def act_out(self, reference: str, sandbox: Sandbox) -> str:
        """The reference is a script for bash, and its output is the reply."""
        script = Command(outliving(["bash", "-c", reference]), timeout=REFERENCE_SECONDS)
        return (await sandbox.run(script)).text

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        async def sound(afresh: bool) -> ReferenceCheck:
            return ReferenceCheck(None)  # This is that check, so it cannot wait for it.

        async with grading.fresh_sandbox() as sandbox:
            reply = await self.act_out(reference, sandbox)
            work = Work(reply, await self.examine(sandbox, reply, grading.timeout))
        return ReferenceCheck(
            fault_in(await self.grade(work, replace(grading, check_reference=sound)))
        )


def fault_in(grade: Grade) -> str | None:
    fault = f"{grade.reason or 'it failed'}: {(grade.detail or '')[-500:]}".strip(": \n")
    return None if grade.passed else fault
