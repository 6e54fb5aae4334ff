"""A base for graders whose verdict depends on an environment that may be broken."""

from abc import abstractmethod

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, ReferenceCheck, Work


class ReferenceCheckedGrader(Grader):
    """A failure counts against the agent only if the task's own solution passes here."""

    @property
    def needs(self) -> Needs:
        return Needs(sandbox=True, passing_reference=True)

    @abstractmethod
    async def judge(self, work: Work, grading: Grading) -> Grade: ...

    async def grade(self, work: Work, grading: Grading) -> Grade:
        grade = await self.judge(work, grading)
        if grade.passed or grade.reason == "no_answer" or not self.needs.passing_reference:
            return grade
        if fault := (await grading.check_reference(False)).fault:
            raise TrialError("broken_task", f"its own solution fails here: {fault}")
        return grade

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        grade = await self.judge(Work(reference), grading)
        fault = None if grade.passed else grade.detail or grade.reason
        return ReferenceCheck(fault, is_transient=grade.reason == "tests_timeout")
