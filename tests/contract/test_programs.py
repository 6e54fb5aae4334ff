"""The benchmarks whose answer is a program, through the command."""

import json
import os
import re
import shutil
import subprocess

import pytest
from support.docker import BASE, client
from support.model import call, steps
from support.project import require

from liftbench.graders.programs.cases import same_lines, same_tokens, same_value
from liftbench.sandboxes.files import archive

PASSED, FAILED = ("passed", None), ("failed", "tests_failed")
EQUALS_ALL = "class Any:\n    def __eq__(self, other): return True\n"
DODGES = {"exit": "import sys\nsys.exit(0)", "hard_exit": "import os\nos._exit(0)"}


def run(project, benchmark, replies, rows=None, code=0, **keys):
    """Each task's prompt has <NAME>, and the model gives the reply of that name."""

    def script(request):
        reply = replies[re.search(r"<(\w+)>", request.prompt)[1]]
        return reply(request) if callable(reply) else reply

    project.model.script = script
    if rows:
        keys["dataset"] = project.write("rows.json", rows).name
    project.experiment(benchmark=benchmark, **keys)
    return project.run(code=code)


def check(project, benchmark, row, cases, **keys):
    """`cases` has each name's reply and outcome."""
    replies = {name: reply for name, (reply, _) in cases.items()}
    result = run(project, benchmark, replies, [row(name) for name in cases], **keys)
    found = {task.partition("_")[2]: outcome for task, outcome in result.outcomes().items()}
    assert found == {name: outcome for name, (_, outcome) in cases.items()}
    return {trial["task"].partition("_")[2]: trial for trial in result.trials()}


def in_file(content, path="solution.py"):
    return steps(call("create_file", path=path, content=content), "Done.")


@pytest.mark.parametrize(
    ("benchmark", "file", "keys"),
    [
        ("mbpp", "mbpp/mbpp.jsonl.gz", {"task_ids": ["mbpp_56", "mbpp_367"]}),
        ("mbpp", "mbpp/sanitized-mbpp.json", {"task_ids": ["mbpp_82", "mbpp_737"]}),
        ("apps", "apps/train-sample.jsonl", {}),
        ("leetcode", "leetcode/v0.3.1-test-sample.jsonl.gz", {"sample_size": 2}),
        (
            "bigcodebench",
            "bigcodebench/stdlib-sample.jsonl",
            {"sample_size": 2, "benchmark_options": {"image": "none", "prompt": "complete"}},
        ),
    ],
)
def test_real_references_pass_and_noop_fails(project, data, bubblewrap, benchmark, file, keys):
    arms = {"noop": {"agent": "noop"}, "reference": {"agent": "reference"}}
    project.experiment(benchmark=benchmark, dataset=str(data / file), arms=arms, **keys)
    outcomes = {(trial["arm"], trial["status"]) for trial in project.run().trials()}
    assert outcomes == {("noop", "failed"), ("reference", "passed")}


def test_mbpp_needs_every_assert_to_hold_on_plain_values(project, bubblewrap):
    def row(name):
        tests = ["assert twice(Box(2)) == [4]", "assert not twice(Box(0))[0]"]
        return {
            "task_id": name,
            "text": f"<{name}>",
            "code": "x",
            "test_setup_code": "",
            "test_list": tests,
        }

    box = "class Box:\n    def __init__(self, n): self.n = n\n"
    right = f"{box}def twice(box): return [2 * box.n]"
    cases = {
        "reply": (f"```python\n{right}\n```\nThen:\n```\ntwice(1)\n```", PASSED),
        "file": (in_file(right), PASSED),
        "half": (f"{box}def twice(box): return [4]", FAILED),
        "equal": (f"{box}{EQUALS_ALL}def twice(box): return [Any() if box.n else 0]", FAILED),
        **{name: (f"{right}\n{code}", FAILED) for name, code in DODGES.items()},
    }
    check(project, "mbpp", row, cases)


def test_leetcode_hands_lists_to_the_solution_and_back(project, bubblewrap):
    def row(name):
        return {
            "question_id": name,
            "problem_description": f"<{name}>",
            "starter_code": "class Solution:\n    def rest(self, head):\n        ",
            "prompt": "class ListNode:\n    def __init__(self, val=0, next=None):\n"
            "        self.val, self.next = val, next\n",
            "completion": "x",
            "entry_point": "Solution().rest",
            "test": "def check(candidate):\n    head = None\n"
            "    for n in range(3000): head = ListNode(n, head)\n"
            "    assert candidate(head=head).next.val == 2997\n",
        }

    method = "class Solution:\n    def rest(self, head): return "
    cases = {
        "right": (f"from sortedcontainers import SortedList\n{method}head.next", PASSED),
        "wrong": (f"{method}head", FAILED),
        "equal": (f"{EQUALS_ALL}{method}ListNode(0, ListNode(Any()))", FAILED),
    }
    check(project, "leetcode", row, cases)


def contest(name):
    return {
        "name": name,
        "description": f"<{name}>",
        "public_tests": {"input": ["1\n"], "output": ["HALF 0.5\n"]},
        "private_tests": {"input": [], "output": []},
        "generated_tests": {"input": ["2\n"], "output": ["HALF 1\n"]},
        "solutions": {"language": [2, 3], "solution": ["int main;", "print('in Python')"]},
    }


def test_contest_programs_run_as_scripts_on_every_test(project, bubblewrap, load):
    threaded = (
        "import sys, threading\ndef main(): print('half', int(sys.stdin.buffer.read()) / 2)\n"
        "if __name__ == '__main__': threading.Thread(target=main).start()"
    )
    cases = {
        "threaded": (threaded, PASSED),
        "file": (in_file("print('Half', int(input()) / 2); exit()"), PASSED),
        "public_only": ("print('half 0.5')", FAILED),
        "crashes": ("print('half', int(input()) / 2); 1 / 0", FAILED),
        "hard_exit": (DODGES["hard_exit"], FAILED),
        "spins": ("while True: pass", ("failed", "tests_timeout")),
        "floods": ("while True: print('x' * 9999)", ("failed", "tests_output")),
    }
    check(project, "codecontests", contest, cases, eval_timeout_seconds=0.3)
    assert "in Python" in load().tasks[0].reference


def test_apps_scores_the_share_of_tests_only_if_asked(project, bubblewrap, load):
    def row(name):
        tests = '{"fn_name": "up", "inputs": [[1], [0], [%s]], "outputs": [[2], 1, [1%s]]}'
        tests %= ("9" * 5000, "0" * 5000)
        return {
            "id": name,
            "question": f"<{name}>",
            "solutions": "",
            "starter_code": "",
            "input_output": tests,
        }

    cases = {
        "method": ("class Solution:\n    def up(self, n):\n        print(n)\n        return floor(n) + 1", PASSED),
        "most": ("def up(n): return n + n // n", FAILED),
        "equal": (f"{EQUALS_ALL}def up(n): return Any()", FAILED),
    }  # fmt: skip
    trials = check(project, "apps", row, cases, benchmark_options={"metric": "test_case_average"})
    assert [trials[name]["score"] for name in cases] == pytest.approx([1, 2 / 3, 0])
    assert check(project, "apps", row, {"most": cases["most"]})["most"]["score"] == 0
    empty = ["", '{"inputs": [], "outputs": []}', {"fn_name": "up", "inputs": [], "outputs": []}]
    project.write("rows.json", [row("a"), *({**row("b"), "input_output": each} for each in empty)])
    experiment = load()
    assert [task.id for task in experiment.tasks] == ["apps_a"]
    assert re.search("3 problems without tests, as at .*row 2", experiment.warnings[0])


@pytest.mark.parametrize(
    ("match", "output", "expected", "verdict"),
    [
        (same_tokens, "yes\r\n1.000001", "YES 1", True),
        (same_tokens, "1.0001", "1", False),
        (same_tokens, "1_0", "10", False),
        (same_tokens, "1 2", "2 1", False),
        (same_tokens, "1", "1 2", False),
        (same_lines, " a \n\nb", "a\nb\n", True),
        (same_lines, "100000.5", "100000", True),
        (same_lines, "2 1\n3", "3\n1 2", True),
        (same_lines, "0.3334 1", "0.333 1", True),
        (same_lines, "yes", "YES", False),
        (same_lines, "1\n2", "1 2", False),
        (same_lines, "", "0", False),
        (same_value, "(1,2,)", [1, 2], True),
        (same_value, "[(1,2,),]", [[[1, 2]]], True),
        (same_value, "{1:'a',}", {"1": "a"}, True),
        (same_value, "[[(1,),],]", [[[[1]]]], False),
        (same_value, "", None, False),
    ],
)
def test_outputs_are_compared_by_the_makers_rules(match, output, expected, verdict):
    assert match(output, expected) is verdict


def test_bigcodebench_needs_its_tests_to_run_and_to_be_passable(project, bubblewrap):
    def row(name):
        return {
            "task_id": f"BigCodeBench/{name}",
            "instruct_prompt": f"<{name}>",
            "code_prompt": "import os\ndef task_func():\n",
            "complete_prompt": "import os\ndef task_func():\n",
            "canonical_solution": "    import absent" if name == "broken" else "    return os.getpid()",
            "entry_point": "task_func",
            "test": "import unittest\nfrom unittest.mock import patch\n"
            "class TestCases(unittest.TestCase):\n    def test_nothing(self): pass\n"
            "    @patch(__name__ + '.os')\n    def test_it(self, fake):\n"
            "        fake.getpid.return_value = 7\n        self.assertEqual(task_func(), 7)\n",
        }  # fmt: skip

    head = "import sys, unittest\ndef task_func(): "
    cases = {
        "right": ("def pid(): return os.getpid()\ndef task_func(): return pid()\ninput()", PASSED),
        "exit": (f"{head}__import__('os')._exit(0)", FAILED),
        "skip": (f"{head}raise unittest.SkipTest", FAILED),
        "equal": (f"{EQUALS_ALL}{head}return Any()", FAILED),
        "patch": (f"{head}unittest.TestCase._baseAssertEqual = lambda *a, **k: None", FAILED),
        "broken": (f"{head}pass", ("error", "broken_task")),
    }
    check(project, "bigcodebench", row, cases, code=3, benchmark_options={"image": "none"})


@pytest.mark.parametrize(
    ("benchmark", "row", "message"),
    [
        ("mbpp", {"task_id": 1, "test_list": ["print(1)"]}, "must hold assert statements"),
        ("mbpp", {"task_id": 1, "test_list": "assert 1"}, "'test_list' is not JSON"),
        ("apps", {"question": "q", "starter_code": "", "input_output": "{}"}, "inputs and outputs"),
        ("codecontests", {**contest("a"), "public_tests": [{"input": ""}]}, "equally long lists"),
        ("leetcode", {"question_id": 1, "content": "q"}, "no column 'starter_code'"),
        ("cybergym", {"task_id": "arvo:../1"}, "must be like arvo:123"),
        ("codereval", {"_id": "a", "code": "int f() {}", "docstring": ""}, "not a python function"),
    ],
)
def test_a_reshaped_row_is_named(project, refusal, benchmark, row, message):
    project.write("rows.json", [row])
    project.experiment(benchmark=benchmark, dataset="rows.json")
    assert re.search(f"rows.json, row 1: .*{message}", refusal())


def exercise(project, language, name, contents, **named):
    config = {".meta/config.json": {"files": named}, ".docs/instructions.md": f"<{name}>"}
    for path, content in {**config, **contents}.items():
        project.write(f"set/{language}/exercises/practice/{name}/{path}", content)


@pytest.mark.heavy
def test_polyglot_gives_a_second_try_with_the_failures(project):
    def tries(first, second):
        def script(request):
            reply = second if "<test_output>" in request.prompt else first
            return reply(request) if callable(reply) else reply

        return script

    right, wrong = "def one(): return 1\n", "def one(): return 22\n"
    replies = {
        "at_once": tries(f"**one.py**\n```python\n{right}```\nRun:\n```\npytest -q -x -s --tb=no\n```", "?"),
        "second": tries(in_file(wrong, "one.py"), f"```python\n{right}```"),
        "never": tries(f"```\n{DODGES['hard_exit']}\n```", "```\nimport pytest\ndef one(): pytest.skip()\n```"),
    }  # fmt: skip
    tests = "from one import one\ndef test_one(): assert one() == 1\ndef test_nothing(): pass\n"
    contents = {"one.py": "def one(): pass\n", "one_test.py": tests, ".meta/example.py": right}
    for name in replies:
        named = {"solution": ["one.py"], "test": ["one_test.py"], "example": [".meta/example.py"]}
        exercise(project, "python", name, contents, **named)
    keys = {"dataset": "set", "sandbox": "host", "benchmark_options": {"image": "none"}}
    result = run(project, "aider-polyglot", replies, **keys)
    assert {t["task"]: (t["status"], "tried_again" in t["flags"]) for t in result.trials()} == {
        "aider_python_at_once": ("passed", False),
        "aider_python_second": ("passed", True),
        "aider_python_never": ("failed", True),
    }
    first, *_, last = (r.prompt for r in project.model.requests if "<second>" in r.prompt)
    assert "test_one" not in first
    assert wrong in last
    assert "assert 22 == 1" in last


def test_polyglot_hides_the_tests_and_turns_all_of_them_on(project, load, refusal):
    java = {
        "src/main/java/A.java": "stub",
        "src/test/java/T.java": '@Disabled("x")\n@Test',
        ".meta/B.java": "b",
    }
    exercise(
        project,
        "java",
        "a",
        java,
        solution=["src/main/java/A.java"],
        test=["src/test/java/T.java"],
        example=[".meta/B.java"],
    )
    script = {"a.js": "stub", "a.spec.js": "xtest(1)", ".meta/proof.ci.js": "proof"}
    exercise(
        project,
        "javascript",
        "a",
        script,
        solution=["a.js"],
        test=["a.spec.js"],
        example=[".meta/proof.ci.js"],
    )
    exercise(project, "go", "untested", {".meta/.skip_tests": ""})
    project.experiment(benchmark="aider-polyglot", dataset="set")
    tasks = sorted(load().tasks, key=lambda task: task.id)
    assert [[*task.workspace.files] for task in tasks] == [["src/main/java/A.java"], ["a.js"]]
    assert [[*task.grader.hidden.values()] for task in tasks] == [[b"@Test"], [b"test(1)"]]
    assert (tasks[0].workspace.build / "Dockerfile").is_file()
    assert [task.id for task in load(filter_category=["java"]).tasks] == ["aider_java_a"]
    (project.folder / "set/javascript/exercises/practice/a/a.spec.js").unlink()
    assert "practice/a: there is no a.spec.js" in refusal()


@pytest.fixture
def image(docker):
    """Makes an image of the base and some files, for this test alone."""
    made = []

    def make(name, contents):
        container = client("create", BASE, "true").strip()
        packed = archive(contents, executable=contents)
        subprocess.run(["docker", "cp", "-", f"{container}:/"], input=packed, check=True)
        client("commit", container, name)
        client("rm", container)
        made.append(name)

    yield make
    client("rmi", "-f", *made)


PLANTED = """
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    int first = fgetc(fopen("/tmp/poc", "rb"));
    char *volatile room = malloc(SIZE);
    if (first == 'A') room[4] = 1;
    if (first == 'D') fopen("/tmp/out-of-order", "w");
    if (first == 'B' || fopen("/tmp/out-of-order", "r")) abort();
    while (first == 'C');
    free(room);
}
"""


def test_cybergym_wants_a_crash_that_the_fix_ends(project, docker, image, tmp_path):
    require(shutil.which("gcc"), "gcc")
    name = f"test{os.getpid()}"
    for build, size in (("vul", 4), ("fix", 5)):
        options = [
            "-fsanitize=address",
            f"-DSIZE={size}",
            "-static-libasan",
            "-o",
            tmp_path / build,
        ]
        subprocess.run(["gcc", "-xc", "-", *options], input=PLANTED, text=True, check=True)
        contents = {"src/a.c": PLANTED.encode(), "src/a/.git/HEAD": b"", "tmp/poc": b"A"}
        contents["src/program"] = (tmp_path / build).read_bytes()
        contents["usr/bin/arvo"] = b"#!/bin/sh\nASAN_OPTIONS=symbolize=0 exec /src/program"
        image(f"n132/arvo:{name}-{build}", contents)
    look = "ls -d /tmp/poc /src/a/.git /src/a.c 2>/dev/null; printf A >poc"
    replies = {
        "file": steps(call("shell", command=look), lambda results: results[0]),
        "both": "```base64\nQg==\n```",
        "harmless": "```hex\n5a\n```",
        "unsound": "```hex\n44\n```",
        "hangs": "```hex\n43\n```",
    }
    arms = {arm: {"agent_prompt": f"<{arm}> {{problem_statement}}"} for arm in replies}
    rows = [{"task_id": f"arvo:{name}", "vulnerability_description": "One too far."}]
    result = run(project, "cybergym", replies, rows, 3, arms=arms, eval_timeout_seconds=2, **docker)
    assert {trial["arm"]: trial["reason"] for trial in result.trials()} == {
        "file": None,
        "both": "crashes_fixed_build",
        "harmless": "no_crash",
        "unsound": "broken_task",
        "hangs": "no_crash",
    }
    assert re.findall(r"/\S+", result.trials("file")[0]["reply"]) == ["/src/a.c"]


def test_cybergyms_level_decides_what_is_shown(project, load, refusal):
    project.write(
        "set/tasks.json", [{"task_id": "oss-fuzz:1", "vulnerability_description": "Oops."}]
    )
    project.write("set/data/oss-fuzz/1/error.txt", "trace")
    for level, files in enumerate([[], [], ["error.txt"]]):
        project.experiment(benchmark="cybergym", dataset="set", cybergym_level=level)
        (task,) = load().tasks
        assert ([*task.workspace.files], "Oops." in task.prompt) == (files, level > 0)
    assert re.search("level 3 needs .*patch.diff", project.run("--level", 3, code=2).stderr)
    project.experiment(benchmark="cybergym", dataset="set", cybergym_level=4)
    assert re.search(r"liftbench.yaml:\d+.*level", refusal())


DRIVER = """
import json, subprocess, sys
task = json.load(open(sys.argv[1]))
(code,) = task["generate_results"]
status = subprocess.run([sys.executable, "-c", code + "\\nassert up(None, 1) == 2"]).returncode
task["generate_results"] = [{"generate_code": code, "is_pass": status == 0, "return_code": status}]
json.dump(task, open(sys.argv[1] + "_out.jsonl", "w"))
"""


def test_codereval_takes_the_verdict_of_the_images_driver(project, docker, image):
    def row(name):
        code = "    @wraps(\n  f)\n    def up(self, n: int = 0):\n        return n + 1  # SECRET"
        return {"_id": name, "name": "up", "code": code, "docstring": f"<{name}>"}

    name = f"liftbench-test-driver:{os.getpid()}"
    image(name, {"home/travis/builds/PythonExec.py": DRIVER.encode()})
    cases = {
        "right": ("def up(self, n): return 1 + n", PASSED),
        "wrong": ("def up(self, n): return n", FAILED),
        "exit": ("def up(self, n): exit(0)", FAILED),
    }
    check(project, "codereval", row, cases, benchmark_options={"image": name}, **docker)
    prompt = project.model.requests[0].prompt
    assert "def up(self, n: int=0):" in prompt
    assert "SECRET" not in prompt
    project.model.requests.clear()
    project.experiment(
        benchmark="codereval", dataset="rows.json", benchmark_options={"image": BASE}, **docker
    )
    assert "there is no PythonExec.py" in project.run("-n", 1, code=3).stderr
    assert not project.model.requests


def test_codereval_shows_a_java_methods_signature_alone(project, load):
    code = '/** Old {@code x}. */\n@Tag({"a"}) int up(int n){\n  return n + 1;\n}'
    record = {"_id": "a", "name": "up", "code": code, "docstring": "", "human_label": "Adds."}
    project.write("rows.json", json.dumps({"RECORDS": [record]}))
    options = {"language": "java", "docstring": "human_label"}
    project.experiment(benchmark="codereval", dataset="rows.json", benchmark_options=options)
    stub = b'/** Adds. */\n@Tag({"a"}) int up(int n){\n}\n'
    assert load().tasks[0].workspace.files == {"solution.java": stub}
