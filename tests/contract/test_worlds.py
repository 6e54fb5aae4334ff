"""A world of one file takes part in all that a built-in one does. One runner serves many runs."""

import asyncio
import json
import sys

import pytest
from support.model import call

import liftbench
from liftbench.runner.execute import Mode, Runner
from liftbench.runner.observer import Observer

# It knows nothing of liftbench, and speaks MCP without the SDK so that it starts at once.
BANK = """
import json, sqlite3, sys
TOOL = {"name": "pay_in", "inputSchema": {"type": "object"}}
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "unknown method"}}
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bank", "version": "1"}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [TOOL]}}
    elif request["method"] == "tools/call":
        with sqlite3.connect(sys.argv[1]) as database:
            amount = request["params"]["arguments"]["amount"]
            database.execute("UPDATE account SET balance = balance + ?", [amount])
        reply = {"result": {"content": [{"type": "text", "text": "paid"}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
ROWS = [
    {"id": "small", "opening": 10, "amount": 5, "wanted": 15},
    {"id": "large", "opening": 0, "amount": 700, "wanted": 700},
    {"id": "broken", "opening": 1, "amount": 1, "wanted": 3},
]


@pytest.fixture
def payments(project, model):
    project.add_benchmark("ledger_world", payments="PAYMENTS")
    project.write("bank.py", BANK)
    project.write("rows.json", ROWS)
    bank = {"command": sys.executable, "args": ["bank.py", "{ledger}"], "where": "host"}
    arms = {"none": {}, "bank": {"mcp_servers": {"bank": bank}}, "known": {"agent": "reference"}}
    project.experiment(
        benchmark="payments", dataset="rows.json", arms=arms, attempts=2, check_reference=True
    )

    def pay(request):
        amount = int(request.prompt.split()[-1])
        return call("pay_in", amount=amount) if request.tools and not request.results else "Paid."

    model.script = pay


def balances(result, arm):
    return sorted((each["task"], each["status"], each["extracted"]) for each in result.trials(arm))


def test_a_new_world_with_its_grader_is_one_file(project, model, payments):
    result = project.run()
    paid = [("large", "passed", "700")] * 2 + [("small", "passed", "15")] * 2
    assert balances(result, "bank") == balances(result, "known") == paid
    assert (
        balances(result, "none") == [("large", "failed", "0")] * 2 + [("small", "failed", "10")] * 2
    )
    assert result.json["metadata"]["set_aside"] == {"broken": "wrong_balance"}

    calls = len(model.requests)
    project.write("rows.json", [{**ROWS[0], "wanted": 10}, ROWS[1]])
    project.cli("regrade", "-o", "regraded.json")
    regraded = json.loads((project.folder / "regraded.json").read_bytes())["trials"]
    assert {t["arm"] for t in regraded if (t["task"], t["status"]) == ("small", "passed")} == {
        "none"
    }
    assert len(model.requests) == calls

    # The world's own fields are part of the fingerprint, though prompt and grader are the same.
    project.write("rows.json", [ROWS[0], {**ROWS[1], "opening": 1}])
    project.experiment(
        **{**json.loads((project.folder / "liftbench.yaml").read_bytes()), "check_reference": False}
    )
    resumed = project.run("--resume")
    is_old = {t["task"]: t["run"] == result.json["metadata"]["run"] for t in resumed.trials("bank")}
    assert is_old == {"small": True, "large": False}


def test_one_runner_runs_experiments_at_once_and_in_turn(project, model, load):
    project.benchmark(3)
    model.script = lambda request: "42" if request.body["model"] == "right" else "41"
    experiments = [
        liftbench.load(project.experiment(model=f"openai-compatible/{name}"))
        for name in ("right", "wrong")
    ]

    async def run_all():
        with Runner() as runner:
            together = [runner.run(each, Mode(), Observer()) for each in experiments]
            runs = await asyncio.gather(*together)
            return [*runs, await runner.run(experiments[0], Mode(reuse=True), Observer())]

    right, wrong, reused = asyncio.run(run_all())
    assert [trial.status for trial in right.trials] == ["passed"] * 3
    assert [trial.status for trial in wrong.trials] == ["failed"] * 3
    assert {trial.run for trial in reused.trials} == {right.id} and len(model.requests) == 6
