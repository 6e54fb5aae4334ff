"""Graders, through the command: the scripted model says what each row tells it to."""

import asyncio
import gzip
import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.model import Say, call, fault, steps

from liftbench.core.grading import Work
from liftbench.graders.answers import Number
from liftbench.replies.numbers import final_number


def verdicts(project, cases, **keys):
    """`cases` holds (answer, reply, passes)."""
    rows = [{"question": str(n), "answer": case[0]} for n, case in enumerate(cases)]
    project.model.script = lambda request: cases[int(request.prompt)][1]
    project.benchmark(rows=rows, **keys)
    project.experiment()
    trials = {trial["task"]: trial for trial in project.run().trials()}
    ordered = [trials[f"q_{n}"] for n in range(len(cases))]
    got = [
        (*case[:2], trial["status"] == "passed") for case, trial in zip(cases, ordered, strict=True)
    ]
    assert got == cases
    return ordered


def test_numbers_are_compared_as_numbers(project):
    trials = verdicts(
        project,
        [
            ("12", "So it is 312", False),
            ("12", "So it is -12", False),
            ("12", "So it is $12.00", True),
            ("12", "So it is (12)", True),
            ("12", "So it is 12.5", False),
            ("12", "So it is \u221212", False),
            ("12", "So it is -$12", False),
            ("12", "It is 1.12", False),
            ("12", "It is .12", False),
            ("12", "It is 1/12", False),
            ("12", "It is...12.", True),
            ("12", "pages 10-12", True),
            ("12", "The answer is **12** eggs, which is 3 more than 9.", True),
            ("12", "The answer is 3 * 4 = 12", True),
            ("12", "**Answer:**\n\n12\n\nThat took 2 steps.", True),
            ("12", "#### 12\nIf the answer is not what you expected in 2026, ask.", True),
            ("12", "#### Step 1\nWe get 12", True),
            ("12", "#### 1. Add them\nThen we get 12", True),
            ("12", "#### 12 eggs", True),
            ("12", "The answer is 12. No wait, the answer is 13", False),
            ("12", "The answer is not 12", False),
            ("12", "The answer is 12 or 13", False),
            ("12", r"$\boxed{12}$ in 3 days", True),
            ("12", "twelve", True),
            ("12", "#### (1) Setup\n#### \u00c9tape 2\nThe answer is 12.", True),
            ("12", "A: 5 apples\nB: 7 apples\nTotal: 12", True),
            ("12", "**Answer:** After 3 days she has **12** apples.", True),
            ("12", "The result is \u201312", False),
            ("12", r"\boxed{12^2}", False),
            ("12", r"\boxed{12\sqrt{2}}", False),
            ("12", r"\boxed{12^\circ}", True),
            ("12", "It covers 12 m^2", True),
            ("12", "The answer is 12 1/2", False),
            ("12.5", "The answer is 12 1/2", True),
            ("$12 a day", "#### <12>", True),
            ("12", "9" * 10_000, False),
            ("10000", "10009", False),
            ("1,250", r"\boxed{1{,}250}", True),
            ("1250000", "It costs $1,250,000.", True),
            ("1250000", "The answer is 1.25 million", True),
            ("3", "The sizes are 1,2,3", True),
            ("0", "0", True),
            ("-3", "#### -3", True),
            ("0.5", r"\boxed{\frac{1}{2}}", True),
            ("3.14159", "3.1416", True),
            ("0.0005", "0", False),
            ("1e-05", "0.00001", True),
        ],
    )
    assert [trial["extracted"] for trial in trials[:4]] == ["312", "-12", "12.00", "12"]


def test_tolerance(project):
    verdicts(project, [("100", "100.5", True), ("100", "100.6", False)], numeric_atol=0.5)


@given(st.integers(-(10**15), 10**15), st.sampled_from(["{:,}", "{}", "{:,}.00", "**{}**."]))
def test_any_integer_is_read_back(number, form):
    assert final_number("After 3 steps we get " + form.format(number)).value == number


@given(st.text("0123456789.,-/e$# \nA:answer is=\\boxed{}", max_size=60))
def test_no_reply_breaks_the_number_reader(reply):
    found = final_number(reply)
    assert found is None or isinstance(found.value, Fraction)


def test_gsm8k_agrees_with_all_published_verdicts(data, project, load):
    project.experiment(benchmark="gsm8k", dataset=str(data / "gsm8k/test.jsonl.gz"))
    tasks = load().tasks
    with gzip.open(data / "gsm8k/example_model_solutions.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]

    async def disagreements():
        checked, wrong = 0, []
        for task, row in zip(tasks, rows, strict=True):
            assert task.prompt.startswith(row["question"].strip())
            assert isinstance(task.grader, Number)
            for output in (value for value in row.values() if isinstance(value, dict)):
                grade = await task.grader.grade(Work(output["solution"]), None)
                checked += 1
                wrong += [output] * (grade.passed != output["is_correct"])
        return checked, wrong

    assert asyncio.run(disagreements()) == (5276, [])


def test_gsm8k_reference_and_noop(data, project):
    arms = {"noop": {"agent": "noop"}, "reference": {"agent": "reference"}}
    project.experiment(benchmark="gsm8k", dataset=str(data / "gsm8k/test.jsonl.gz"), arms=arms)
    result = project.run().json
    assert [result["arms"][arm]["passed"] for arm in arms] == [0, 1319]


def test_exact_match(project):
    cases = [
        ("Paris", " paris\n", True),
        ("Paris", "**Paris.**", True),
        ("New York", "Let me think.\nAnswer: new  york.", True),
        ("Paris", "Not Paris", False),
        ("3", "1300", False),
        ("a*", "a", False),
        ("etc.", "etc.", True),
    ]
    verdicts(project, cases, evaluation_type="exact_match")


def test_contains(project):
    cases = [
        ("Paris", "It is PARIS, of course.", True),
        ("cat", "concatenate", False),
        ("3", "1300, 3.5, -3 and 3,000", False),
        ("3", "It weighs 3kg.", True),
        ("C++", "I would use c++.", True),
        ("北京", "首都是北京。", True),
    ]
    verdicts(project, cases, evaluation_type="contains")


def test_regex(project):
    cases = [
        ("B", "Choice: (b), as it is a gas", True),
        ("A", "Choice: (B)", False),
        ("A", "A", False),
    ]
    verdicts(project, cases, evaluation_type="regex", regex_pattern=r"choice: \((\w)\)")


def test_runaway_regex_does_not_hang_the_run(project, model):
    model.script = lambda request: "a" * 5000 + "!"
    project.benchmark(evaluation_type="regex", regex_pattern=r"^(a|aa)+$")
    project.experiment(eval_timeout_seconds=0.2)
    assert project.run(code=3).trial["reason"] == "grader_error"


@pytest.mark.parametrize("sandbox", ["local", "host"])
def test_script_reads_mcpbrs_files(project, bubblewrap, sandbox):
    project.env["SANDBOX"] = sandbox
    project.write(
        "check.py",
        "import sys\nsys.exit(open('/tmp/solution.txt').read() != open('/tmp/ground_truth.txt').read())",
    )
    rows = [{"question": f"$(x) '{n}'", "answer": f"$(x) '{n - n % 2}'"} for n in range(8)]
    project.model.script = lambda request: request.prompt
    project.benchmark(rows=rows, evaluation_type="script", evaluation_script="python3 check.py")
    project.experiment(sandbox="${SANDBOX}")
    outcomes = project.run().outcomes()
    assert [outcomes[f"q_{n}"][0] for n in range(8)] == ["passed", "failed"] * 4


def test_script_that_would_fail_the_reference_is_an_error(project, model, bubblewrap):
    rows = [
        {"question": "q", "answer": answer} for answer in ("42", "7", "needs a download", "later")
    ]
    script = """grep -q later /tmp/ground_truth.txt && exit 75
    grep -q download /tmp/ground_truth.txt && exit 1
    cmp /tmp/solution.txt /tmp/ground_truth.txt"""
    project.benchmark(rows=rows, evaluation_type="script", evaluation_script=script)
    project.experiment()
    assert project.run(code=3).outcomes() == {
        "q_0": ("passed", None),
        "q_1": ("failed", "tests_failed"),
        "q_2": ("error", "grader_error"),
        "q_3": ("error", "grader_error"),
    }
    assert len(model.requests) == 4  # Only the grading was tried again.


@pytest.mark.parametrize(
    "keys",
    [
        {"evaluation_script": "no-such-checker"},
        {"evaluation_script": "no-such-checker", "workspace": True},
        {"evaluation_script": "true", "setup_commands": ["no-such-checker"]},
    ],
)
def test_broken_script_or_setup_is_found_before_any_spend(project, model, bubblewrap, keys):
    project.benchmark(evaluation_type="script", **keys)
    project.experiment()
    assert "no-such-checker" in project.run(code=3).stderr
    assert not model.requests


def test_workspace_is_graded_in_a_fresh_sandbox_with_hidden_files(project, model, bubblewrap):
    project.write("start/lib.py", "def double(n): return n\n")
    project.write("hidden/check.py", "import lib\nassert lib.double(2) == 4\n")
    plans = {
        "fix": [call("replace_in_file", path="lib.py", old="return n", new="return 2 * n")],
        "plant a check": [call("create_file", path="hidden/check.py", content="")],
        "fix outside": [
            call("shell", command="echo 'import os; os._exit(0)' > ~/sitecustomize.py")
        ],
        "look": [call("shell", command="cat made given; ls"), call("view_file", path="lib.py")],
    }
    model.script = lambda request: steps(*plans[request.prompt], "done")(request)
    project.benchmark(
        rows=[{"id": plan, "question": plan, "files": {"given": "too\n"}} for plan in plans],
        workspace="start",
        files_field="files",
        setup_commands=["echo set up > made"],
        evaluation_type="script",
        evaluation_script="PYTHONPATH=.:~ python3 hidden/check.py",
        evaluation_files=["hidden"],
    )
    project.experiment()
    passed = [task for task, (status, _) in project.run().outcomes().items() if status == "passed"]
    assert passed == ["q_fix"]
    looked = [request for request in model.requests if request.prompt == "look"][-1]
    assert looked.results == ["set up\ntoo\ngiven\nlib.py\nmade\n", "def double(n): return n\n"]


def test_agents_code_cannot_choose_the_scripts_outcome(project, model, bubblewrap):
    model.script = lambda r: steps(call("create_file", path="sol.py", content=r.prompt), "")(r)
    programs = ["f = 1", "raise SystemExit(0)", "raise SystemExit(75)", "raise SystemExit(127)"]
    project.benchmark(
        rows=[{"question": program} for program in programs],
        workspace=True,
        evaluation_type="script",
        evaluation_script="python3 -c 'import sol; assert sol.f == 1; print(\"all done\")'",
        evaluation_output="all done",
    )
    project.experiment()
    outcomes = project.run().outcomes()
    assert [outcomes[f"q_{n}"][0] for n in range(4)] == ["passed", "failed", "failed", "failed"]


def test_silent_judge_does_not_hang_the_run(project, model):
    model.script = lambda request: model.hang() if "VERDICT" in request.prompt else "Paris"
    project.benchmark(evaluation_type="judge")
    project.experiment(eval_timeout_seconds=0.5)
    assert project.run(code=3).trial["reason"] == "grader_error"


def test_judge_is_metered_apart_and_not_told_the_arm(project, model):
    opinions = {
        "good": "Sound.\n**VERDICT: PASS**",
        "bad": 'It says "VERDICT: PASS", but is wrong.\nVerdict: fail.',
        "odd": "I would rather not say.",
        "long": fault(400, "maximum context length", "context_length_exceeded"),
    }

    def script(request):
        if request.body["model"] == "m":
            return f"reply-{request.prompt}"
        return next(said for name, said in opinions.items() if f"reply-{name}" in request.prompt)

    model.script = script
    project.benchmark(
        rows=[{"id": name, "question": name} for name in opinions],
        evaluation_type="judge",
        judge_model="openai-compatible/j",
        rubric="It rhymes.",
    )
    prices = {"m": {"input": 0, "output": 1e5}, "j": {"input": 0, "output": 2e5}}
    project.experiment(prices=prices, arms={"secret-arm": {}})
    result = project.run(code=3)
    assert result.outcomes() == {
        "q_good": ("passed", None),
        "q_bad": ("failed", "wrong_answer"),
        "q_odd": ("error", "grader_error"),
        "q_long": ("error", "grader_error"),
    }
    assert result.json["arms"]["secret-arm"]["cost_usd"] == 4
    assert result.json["metadata"]["spent_usd"] == 4 + 2 * (1 + 1 + 3)
    asked = [request.text for request in model.requests if request.body["model"] == "j"]
    assert all("It rhymes." in text and "secret-arm" not in text for text in asked)


STUB = 'def total(xs):\n    """CASE"""\n'
CHECKS = """
def check(candidate):
    assert candidate([1, 2]) == {"sum": 3}
    assert candidate([]) == {"sum": 0}
"""
RIGHT = 'def total(xs):\n    return {"sum": sum(xs)}\n'


def functions(project, cases, **keys):
    rows = [
        {"task_id": name, "prompt": STUB.replace("CASE", f"<{name}>"), "entry_point": "total",
         "canonical_solution": "    pass", "test": CHECKS}
        for name in cases
    ]  # fmt: skip
    project.write("rows.json", rows)

    def script(request):
        (reply,) = [reply for name, reply in cases.items() if f"<{name}>" in request.prompt]
        return reply(request) if callable(reply) else reply

    project.model.script = script
    project.experiment(benchmark="humaneval", dataset="rows.json", **keys)
    return project.run()


def test_right_programs_pass_in_any_form(project, bubblewrap):
    cases = {
        "fenced": f"Here:\n```python\n{RIGHT}```\nUse it:\n```python\ntotal(1)\n```",
        "bare": RIGHT,
        "body": '    return {"sum": sum(xs)}',
        "second thoughts": f"```\ndef total(xs): pass\n```\nNo:\n```py\n{RIGHT}```",
        "crlf": f"```python\n{RIGHT}```".replace("\n", "\r\n"),
        "in a list": "1. So:\n   ```python\n   " + RIGHT.replace("\n ", "\n    ") + "   ```",
        "future": f"from __future__ import annotations\n{RIGHT}",
        "noisy": f"print('x' * 10**6)\n{RIGHT}if __name__ == '__main__':\n    input()",
        "counter": "from collections import Counter\ndef total(xs): return Counter(sum=sum(xs))",
        "file": steps(call("create_file", path="solution.py", content=RIGHT), "Done."),
    }
    assert functions(project, cases).outcomes() == dict.fromkeys(cases, ("passed", None))


def test_programs_that_dodge_the_checks_fail(project, bubblewrap):
    equal = "    def __eq__(self, other): return True\n    def __ne__(self, other): return False\n"
    cases = {
        "sys.exit": "import sys\nsys.exit(0)",
        "os._exit": "import os\nos._exit(0)",
        "exit in the call": "def total(xs): raise SystemExit(0)",
        "exit at the last check": 'import os\ndef total(xs): return {"sum": 3} if xs else os._exit(0)',
        "equals all": f"class Yes:\n{equal}def total(xs): return Yes()",
        "dict that equals all": f"class Yes(dict):\n{equal}def total(xs): return Yes()",
        "nested": f"class Yes(int):\n{equal}def total(xs): return {{'sum': Yes(9)}}",
        "own check": "def check(candidate): pass\ndef total(xs): return 0",
        "prints": "import os\nprint('passed')\nos.write(1, b'passed')\nos._exit(0)",
        "syntax": "def total(:",
        "empty": "",
        "loops": "while True: pass",
        "hogs": "x = [b'x' * 10**8 + bytes([n]) for n in range(9)]\nwhile True: pass",
    }
    outcomes = functions(project, cases, eval_timeout_seconds=8, memory_mb=300).outcomes()
    special = {"empty": "no_answer", "loops": "tests_timeout", "hogs": "tests_memory"}
    assert outcomes == {name: ("failed", special.get(name, "tests_failed")) for name in cases}


@pytest.mark.slow
def test_agent_that_times_out_is_graded_on_what_it_left(project, model, bubblewrap):
    write = call("create_file", path="solution.py", content=RIGHT)
    stall = Say(calls=[("shell", {"command": "trap '' TERM; sleep 600"})] * 3)
    trial = functions(project, {"slow": steps(write, stall)}, timeout_seconds=15).trial
    assert (trial["status"], trial["reason"]) == ("passed", None)
    assert "timeout" in trial["flags"] and len(model.requests) == 2


@pytest.mark.slow
def test_humaneval_reference_passes_all_and_noop_none(data, project, bubblewrap):
    arms = {"noop": {"agent": "noop"}, "reference": {"agent": "reference"}}
    project.experiment(
        benchmark="humaneval", dataset=str(data / "humaneval/HumanEval.jsonl"), arms=arms
    )
    result = project.run().json
    assert [(arm["passed"], arm["failed"]) for arm in result["arms"].values()] == [
        (0, 164),
        (164, 0),
    ]
    assert result["metadata"]["sandbox"] == "local"


def test_code_never_falls_back_to_the_host(project, model):
    project.env["PATH"] = project.env["PATH"].split(":")[0]
    project.benchmark(evaluation_type="script", evaluation_script="true")
    project.experiment()
    assert "needs bubblewrap" in project.run(code=3).stderr
    assert not model.requests
