"""A suite's file, its profiles and its matching rules, without a run."""

import asyncio

import pytest

import liftbench
from liftbench.core.grading import Work
from liftbench.core.next_action import Call, NextAction
from liftbench.graders.tool_calls.grader import ExpectedCall
from liftbench.graders.tool_calls.schemas import ToolSchema

CASE = "test_cases:\n  - name: a\n    input_prompt: hi\n"


@pytest.fixture
def suite(project, load):
    def loaded(text, **flags):
        return liftbench.load(project.write("suite.yml", text), **{"server": "x", **flags})

    return loaded


def graded(suite, keys, move):
    (task,) = suite(CASE + "".join(f"    {line}\n" for line in keys.splitlines())).tasks
    return asyncio.run(task.grader.grade(Work(move and move.as_reply()), None))


ARGUMENTS = [
    ("parameters: {a: 5}", {"a": 5.0, "more": 1}, None),
    ("parameters: {a: 5}", {"a": "5"}, 'a: expected 5, got "5"'),
    ("parameters: {a: [true]}", {"a": [1]}, "a.0: expected true, got 1"),
    ("parameters: {a: x}", {"a": "x "}, 'a: expected "x", got "x "'),
    ("parameters: {a: null}", {"a": None}, None),
    ("parameters: {a: null, b: 1}", {}, "a: expected null, got nothing\nb: expected 1, got nothing"),
    ("parameters: {a: {b: 1, c: 2}}", {"a": {"c": 2, "b": 1}}, None),
    ("parameters: {a: {b: 1}}", {"a": {"b": 1, "c": 2}}, "a.c: expected nothing, got 2"),
    ("parameters: {a: [1, 2]}", {"a": [2, 1]}, "a.0: expected 1, got 2\na.1: expected 2, got 1"),
    ("parameters: {a: {$regex: x}}", {"a": {"$regex": "x"}}, None),
    ("parameters: {a: [no, on, 2026-03-01, 1_0, tRue, '5', !!str 6, '${X}']}",
     {"a": ["no", "on", "2026-03-01", "1_0", "tRue", "5", "6", "${X}"]}, None),
    ("parameters: {a: [010, 1e3, 0x1F, 0o17, TRUE, ~], b: 12:30}",
     {"a": [10, 1000, 31, 15, True, None], "b": "12:30"}, None),
    ("match: {a: {regex: '^L-[0-9]+$'}}", {"a": "L-88"}, None),
    ("match: {a: {regex: 88}}", {"a": 88}, 'a: expected text that matches "88", got 88'),
    ("match: {a: {contains: [dune, 1965]}}", {"a": "Dune (1965)"}, None),
    ("match: {a: {contains: 1}}", {"a": [True, "1"]}, 'a: expected it to contain 1, got [true, "1"]'),
    ("match: {a: {one_of: [x, 1]}, b.c.1: {equals: 2}}", {"a": 1, "b": {"c": [1, 2]}}, None),
    ("match: {a: {one_of: [x, 1]}}", {"a": True}, 'a: expected one of ["x", 1], got true'),
    ("match: {a: {range: [1, 5]}, b: {range: [null, 0]}}", {"a": 5, "b": -9.5}, None),
    ("match: {a: {range: [1, 5]}}", {"a": 5.5}, "a: expected a number in [1, 5], got 5.5"),
    ("match: {a: {unordered: [1, {b: 2}]}}", {"a": [{"b": 2}, 1]}, None),
    ("match: {a: {unordered: [1, 1, 2]}}", {"a": [1, 2, 2]}, "a: expected [1, 1, 2] in any order, got [1, 2, 2]"),
    ("match: {a: {absent: true}}", {"a": None}, "a: expected nothing, got null"),
    ("match: {a: {judged: It is kind.}}", {}, "a: expected a value, got nothing"),
]  # fmt: skip
T, U = "{tool_name: t, parameters: {a: 1}}", "{tool_name: u, parameters: {}}"
RIGHT, WRONG, OTHER = Call("t", {"a": 1}), Call("t", {"a": 2}), Call("u", {})
MOVES = [
    (f"expected_tool_call: {T}", NextAction("Sure.", (RIGHT, OTHER)), None),
    (f"expected_tool_call: {T}", NextAction("", (OTHER, RIGHT)), "tool"),
    (f"expected_tool_call: {T}", NextAction("", (Call("T", {"a": 1}),)), "tool"),
    (f"expected_tool_call: {T}", NextAction("", (WRONG, RIGHT)), "parameters"),
    (f"expected_tool_call: {T}\nposition: any", NextAction("", (OTHER, WRONG, RIGHT)), None),
    (f"expected_tool_call: {T}\nposition: any", NextAction("", (OTHER, WRONG)), "parameters"),
    (f"expected_tool_call: [{T}, {U}]", NextAction("", (OTHER,)), None),
    (f"expected_tool_call: [{T}, {U}]", NextAction("No."), "message"),
    (f"expected_tool_call: {T}\nforbidden_tools: u", NextAction("", (RIGHT, OTHER)), "tool"),
    (f"expected_tool_call: {T}", NextAction("", (RIGHT,), cut_off=True), None),
    (
        f"expected_tool_call: {T}\nforbidden_tools: u",
        NextAction("", (RIGHT,), cut_off=True),
        "message",
    ),
    ("expected_tool_call: null", NextAction("Hello."), None),
    ("expected_tool_call: null", NextAction("Hello.", (OTHER,)), "tool"),
    ("expected_tool_call: null", "", "message"),
    ("forbidden_tools: [u]", NextAction("", (WRONG,)), None),
    ("forbidden_tools: [u]", NextAction("Hello."), None),
    ("forbidden_tools: [u]", NextAction("Hel", cut_off=True), "message"),
]


def test_arguments(suite):
    for keys, arguments, difference in ARGUMENTS:
        expected = f"expected_tool_call: {{tool_name: t, {keys}}}"
        grade = graded(suite, expected, NextAction("", (Call("t", arguments),)))
        assert (grade.passed, grade.detail) == (difference is None, difference), keys


def test_moves(suite):
    for keys, move, failure in MOVES:
        grade = graded(suite, keys, move)
        assert (grade.passed, grade.reason) == (failure is None, failure), (keys, move)


def test_repeated_names_never_take_another_cases(suite):
    lines = (
        f"  - {{name: {n}, input_prompt: x, expected_tool_call: null}}\n"
        for n in ("a", "a", "a (2)", "a")
    )
    tasks = suite("test_cases:\n" + "".join(lines)).tasks
    assert [task.id for task in tasks] == ["a", "a (3)", "a (2)", "a (4)"]


def test_bad_files_and_flags(suite):
    expects, good = CASE + "    expected_tool_call: ", CASE + "    expected_tool_call: null\n"
    talks = (
        "test_cases:\n  - name: a\n    expected_tool_call: null\n    input_conversation:\n      - "
    )
    for text, flags, message in [
        ("test_cases: []", {}, "suite.yml:1: test_cases is empty"),
        ("test_cases: [a]", {}, "suite.yml:1: a case must hold lines"),
        (CASE, {}, "suite.yml:2: expected_tool_call is missing"),
        (expects + "\n    tool_name: t", {}, "suite.yml:5: indent tool_name"),
        (expects + "{tool_name: t, params: {a: 1}}", {}, "suite.yml:4: parameters is missing"),
        (expects + "{tool_name: t, parameters: {sha: 123e456}}", {}, "put quotes around it"),
        (expects + "{tool_name: t, parameters: {a: .inf}}", {}, "no finite number"),
        (expects + "{tool_name: t, match: {a: {regx: b}}}", {}, "did you mean 'regex'?"),
        (expects + "{tool_name: t, match: {a: {regex: '('}}}", {}, "suite.yml:4: regex is not valid"),
        (expects + "{tool_name: t, match: {a: {range: [5, 1]}}}", {}, "range takes [lowest, highest]"),
        (expects + "{tool_name: t, match: {a: {contains: [v, 1.10]}}}", {}, "1.10 is the number 1.1"),
        (expects + f"{T}\n    forbidden_tools: t", {}, "t is both expected and forbidden"),
        (talks + "{role: system, content: x}", {}, "suite.yml:5: role must be 'user', 'assistant' or 'tool'"),
        (talks + "{role: tool, tool_name: t, parameters: {}, response: {a: 1}}", {}, "response must be text"),
        (good + "date: 03/01/2026", {}, "suite.yml:5: date must be a day such as"),
        (good + "assistant: openai/chatgtp", {}, "did you mean 'openai/chatgpt'?"),
        (good + "assistant: plain", {}, "has no model"),
        (good, {"agent": "codex"}, "a suite runs no tool"),
        (good, {"server": None}, "either --url URL or --server"),
        (good, {"server": "x 'y"}, "--server: no closing quotation"),
        (good, {"server": None, "url": "localhost"}, "--url: expected an address"),
        (good, {"server": None, "url": "http://localhost", "headers": ["token"]}, '--header takes "Name: value"'),
        ("benchmark: gsm8k", {}, "--server is for running a suite's own file"),
    ]:  # fmt: skip
        with pytest.raises(liftbench.LiftbenchError) as caught:
            suite(text, **flags)
        assert caught.value.exit_code == 2 and message in str(caught.value)


def test_profiles_give_what_the_experiment_leaves_out(project, load):
    project.write("suite.yml", CASE + "    expected_tool_call: null\ndate: 2026-03-01")
    own = {"model": "m", "base_url": "http://localhost/v1", "distractors": {"mail": "Send mail."}}
    project.write("mine.yml", {**own, "system_prompt": "Be brief."})
    arms = {
        name: {"options": {"assistant": name}}
        for name in ("openai/chatgpt", "mistral/le-chat", "mine.yml")
    }
    bare = {"model": "sonnet", "options": {"distractors": [], "date": "2027-01-01"}}
    project.write(
        "liftbench.yaml", {"benchmark": "suite.yml", "arms": {"usual": {}, **arms, "bare": bare}}
    )
    loaded = load().arms
    assert [(str(arm.model), len(arm.options["distractors"])) for arm in loaded] == [
        ("openrouter/anthropic/claude-3.7-sonnet", 2),
        ("openrouter/openai/gpt-5", 10),
        ("openrouter/mistralai/pixtral-large-2411", 4),
        ("openai-compatible/m", 1),
        ("anthropic/claude-sonnet-5-5", 0),
    ]
    assert [arm.options["date"] for arm in loaded[-2:]] == ["2026-03-01", "2027-01-01"]
    assert loaded[3].options["system_prompt"] == "Be brief."
    assert {str(arm.model) for arm in load(model="openai/gpt-5").arms[:-1]} == {"openai/gpt-5"}
    assert load(model="openai/gpt-5").arms[3].model.base_url is None
    project.write("mine.yml", {"base_url": own["base_url"]})
    assert load(model="openai/gpt-5").arms[3].model.base_url == own["base_url"]


def test_a_rendering_cannot_be_compared_on_a_suite(project, refusal):
    project.write("suite.yml", CASE + "    expected_tool_call: null")
    server = {"command": "x", "render": "markdown"}
    for keys in ({"server": server}, {"mcp_server": server}):
        project.experiment(benchmark="suite.yml", **keys)
        assert "`render` would change nothing" in refusal()


def test_a_schema_is_never_fetched_and_a_broken_one_blames_no_case(model):
    properties = {
        "a": {"$ref": f"{model.url}/schema"},
        "b": {"type": "nonsense"},
        "c": {"maximum": 3},
    }
    fetched = []
    model.verify_request = lambda *connection: fetched.append(connection)
    schema = ToolSchema({"properties": properties, "required": ["d"]})
    expected = ExpectedCall("t", {"a": 1, "b": 1, "c": 4, "cc": 1})
    assert list(schema.violations(expected)) == ["c is 4, but the schema has maximum: 3"]
    assert list(schema.undeclared(expected)) == ["there is no argument 'cc'; did you mean 'c'?"]
    assert not fetched
