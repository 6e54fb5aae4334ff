"""CoderEval, by Yu et al. Its repository states no licence."""

import ast
import json
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grading, Needs, Work
from liftbench.core.sandbox import Command
from liftbench.core.task import Task
from liftbench.graders.programs.functions import InOneFile, ReferenceCheckedGrader, answer
from liftbench.graders.runners.runner import json_object, objects_in
from liftbench.sandboxes import files
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.programming import HAS_TOOLS, fenced, one_file_task
from liftbench.tasks.rows import Row

_REPOSITORY = "github:CoderEval/CoderEval@edd43a9444f4186ab60487a2b8149ce283313b63"
_ASK = (
    "Write this {language} function in full. It will take the original's place in its project, so "
    "put nothing around it: no class, no import and no other function."
)
# The driver replaces a Python function from its `def` on, and so keeps the project's decorators.
_DECORATORS = re.compile(r"\A\s*@.*?^(?=[ \t]*(?:async )?def )", re.DOTALL | re.MULTILINE)
# A brace inside an annotation's parentheses does not open the body.
_JAVA_SIGNATURE = re.compile(r"(?:[^{(]|\([^)]*\))*\{")
_SECONDS = 600.0
_ANSWERS = "/tmp/answers.jsonl"
_DRIVERS = {"python": "PythonExec.py", "java": "JavaExec.py"}
# Copies of the image have Python's driver in one of two folders.
_RUN = """for folder in /home/travis/builds/java /home/travis/builds /home/travis/builds/repos; do
    [ -f "$folder/$1" ] && cd "$folder" && exec "$(command -v python || echo python3)" "$1" "$2" 1
done; echo "there is no $1 under /home/travis/builds"; exit 1"""
_EXITS = re.compile(r"\b(?:_?exit|quit|halt)\s*\(|\bSystemExit\b")


class CoderEvalOptions(Options):
    image: str = Field(
        "codereval", min_length=1, description="The name that you gave the makers' Docker image."
    )
    language: Literal["python", "java"] = Field("python", description="Each is its own score.")
    docstring: Literal["original", "human_label"] = Field(
        "original", description="The project's own, or the one that the makers' engineers wrote."
    )

    def adjust(self, benchmark: Benchmark) -> Benchmark:
        file = f"CoderEval4{self.language.title()}.json"
        return replace(benchmark, dataset=f"{_REPOSITORY}/{file}")


def _python_stub(code: str, docstring: str) -> str | None:
    # A method's text may hold lines that start further left than it does.
    tree = ast.parse(f"if 1:\n{code}" if code[0] in " \t" else code)
    functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    if (function := next(functions, None)) is None:
        return None
    function.body, function.decorator_list = [ast.Expr(ast.Constant(docstring))], []
    return ast.unparse(function) + "\n"


def _stub(row: Row, options: CoderEvalOptions) -> str:
    code, stub = row.text("code").strip("\n"), None
    docstring = row.optional_text("docstring" if options.docstring == "original" else "human_label")
    if options.language == "python":
        with suppress(SyntaxError, ValueError):
            stub = _python_stub(code, docstring)
    elif found := _JAVA_SIGNATURE.match(
        code, code.find("*/") + 2 if code.lstrip()[:2] == "/*" else 0
    ):
        comment = docstring.strip() if "/*" in docstring else f"/** {docstring.strip()} */"
        stub = f"{comment}\n{found[0].strip()}\n}}\n"
    if stub is None:
        raise row.error(f"'code' is not a {options.language} function; see the option `language`")
    return stub


def _task(row: Row, options: CoderEvalOptions) -> Task:
    key, code, stub = row.text("_id").strip(), row.text("code"), _stub(row, options)
    language = options.language
    return one_file_task(
        f"codereval_{key}",
        f"{_ASK.format(language=language.title())}\n\n{fenced(stub, language)}",
        InProject(key, language, row.text("name").strip(), stub, code, (options.image,)),
        textwrap.dedent(_DECORATORS.sub("", code) if language == "python" else code),
        stub,
    )


CODEREVAL = Benchmark(
    name="codereval",
    summary="230 Python and 230 Java functions from real projects, graded in the makers' image",
    dataset=f"{_REPOSITORY}/CoderEval4Python.json",
    columns=("_id", "name", "code", "docstring"),
    to_task=_task,
    options=CoderEvalOptions,
    filters={"difficulty": "level"},
    card=Card(
        makers="Yu et al.",
        size="230 in Python, 230 in Java",
        metric="pass@1, as the makers' own driver reports it from the function's project",
        licence="None stated",
        checked="On cases of our own only, against a stand-in for the driver that reads and writes "
        "the format of the makers' published results. Neither their image nor their rows were "
        "tried. A run first grades reference solutions, and stops if they fail.",
        needs=("The makers' Docker image, imported by hand from the link in their README",),
        departures=(
            HAS_TOOLS + " As in the original, it gets a signature and docstring, not the project.",
            "The driver trusts an exit code, so an answer that names `exit` or the like fails, "
            "unless the original function does too.",
            "Where a task's own solution fails too, a failure is an error and is left out.",
        ),
    ),
)


@dataclass(frozen=True)
class InProject(ReferenceCheckedGrader, InOneFile):
    """Grades a function by its project's own tests, in the makers' Docker image."""

    key: str
    language: str
    name: str
    stub: str
    original: str
    images: tuple[str, ...] = ()

    @property
    def needs(self) -> Needs:
        return Needs(sandbox=True, images=self.images, passing_reference=True)

    @property
    def file(self) -> str:
        return "solution.py" if self.language == "python" else "solution.java"

    async def judge(self, work: Work, grading: Grading) -> Grade:
        code = textwrap.dedent(answer(work, self.stub, rf"\b{re.escape(self.name)}\s*\(.*[:{{]"))
        if not code:
            return Grade(False, "no_answer")
        # The driver goes by the exit code alone.
        if _EXITS.search(code) and not _EXITS.search(self.original):
            return Grade(False, "tests_failed", detail="it could end the tests early")
        line = json.dumps({"_id": self.key, "generate_results": [code.strip("\n")]}) + "\n"
        driver = _DRIVERS[self.language]
        argv = ["bash", "-c", _RUN, "bash", driver, _ANSWERS]
        async with grading.fresh_sandbox(for_grading=True, image=self.images[0]) as sandbox:
            files.require(await files.write_file(sandbox, _ANSWERS, line.encode()), "copying it")
            outcome = await sandbox.run(Command(argv, timeout=grading.timeout or _SECONDS))
            written = await files.read_file(sandbox, f"{_ANSWERS}_out.jsonl")
        record = json_object(written.stdout.decode(errors="replace"))
        results = list(objects_in(record.get("generate_results")))
        if outcome.limit:
            return Grade(False, f"tests_{outcome.limit}")
        if not written.ok:
            raise TrialError("grader_error", f"{driver} wrote no results: {outcome.text[-500:]}")
        if record.get("_id") == self.key and [each.get("is_pass") for each in results] == [True]:
            return Grade(True)
        return Grade(False, "tests_failed", detail=None if results else outcome.text[-500:])
