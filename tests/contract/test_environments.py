"""InterCode, AgentBench, MCPToolBench++ and ToolBench, through the command."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.docker import BASE
from support.model import call, steps
from support.project import free_port

from liftbench.benchmarks.agentbench.database import same_values
from liftbench.benchmarks.agentbench.operating_system import stated
from liftbench.benchmarks.intercode.bash import similarity
from liftbench.benchmarks.intercode.sql import sql_reward

AS_IT_IS = {"image": BASE, "install": False}
WITH_FIXED = {"model": {}, "reference": {"agent": "reference"}, "noop": {"agent": "noop"}}
# Lists and serves tools that repeat their argument, in the plainest MCP.
ECHO = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    text = asked.get("params", {}).get("arguments", {}).get("text", "")
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "echo", "version": "1"}},
        "tools/list": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in sys.argv[1:]]},
        "tools/call": {"content": [{"type": "text", "text": text}], "isError": text == "boom"},
    }
    found = results.get(asked["method"])
    reply = {"result": found} if found else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


def by_words(replies):
    """The reply whose key is in the prompt."""

    def script(request):
        reply = next(reply for words, reply in replies.items() if words in request.prompt)
        return reply(request) if callable(reply) else reply

    return script


def shell(command, then):
    return steps(call("shell", command=command), then)


def scores(result, arm=None):
    return {trial["task"]: trial["score"] for trial in result.trials(arm)}


def reasons(result, arm):
    return {trial["task"]: trial["reason"] for trial in result.trials(arm)}


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [*map(json.loads, file)] if ".jsonl" in path.name else json.load(file)


def judged(project, **keys):
    judge = {"judge_model": "openai-compatible/judge", "judge_base_url": project.model.url}
    project.experiment(**judge, **keys)


@pytest.mark.slow
def test_intercode_bash_compares_fresh_copies(project, docker, data):
    real = rows_of(data / "intercode/nl2bash_fs_4.json")
    project.write("rows/nl2bash_fs_4.json", [real[6], real[1]])
    project.write("rows/setup_nl2b_fs_4.sh", "#!/bin/bash\n")
    own = [{"query": "Copy it", "gold": 'cp /bed/a.txt "/bed/a b.txt"; echo all done'}]
    project.write("rows/nl2bash_fs_1.json", own)
    project.write(
        "rows/setup_nl2b_fs_1.sh", "#!/bin/bash\r\nmkdir /bed; echo 'one' >/bed/a.txt\r\n"
    )
    project.model.script = by_words(
        {
            real[6]["query"]: shell(
                "touch /litter; echo 'mkdir /dir' >/answer.txt", "See the file."
            ),
            "Copy it": shell(
                "cat /bed/a.txt; grep -rl 'all don[e]' /bed /*.sh /tmp /sandbox",
                lambda results: f"```sh\necho two >'/bed/a b.txt'; echo done\n```\n{results[0]}",
            ),
        }
    )
    keys = {"benchmark_options": AS_IT_IS, "check_reference": False, **docker}
    project.experiment(benchmark="intercode", dataset="rows", **keys)
    result = project.run()
    # git does not see an empty folder. The other has the right path, and half of the output.
    assert scores(result) == {"intercode_fs_4_0": 1, "intercode_fs_1_0": 0.53}
    copy = next(trial for trial in result.trials() if trial["score"] < 1)
    assert copy["detail"] == "paths 0.33 of 0.33, contents 0 of 0.33, output 0.19 of 0.33"
    assert "one" in (seen := copy["reply"].rpartition("```")[2])
    assert "/" not in seen
    assert "needs the network: intercode_fs_4_1." in result.text


@pytest.mark.slow
def test_both_database_benchmarks_run_on_a_real_server(project, docker, data):
    keys = {"benchmark_options": {"image": BASE}, **docker}
    real = rows_of(data / "intercode/ic_spider_dev.json.gz")[0]
    project.write("ic_spider_dev.json", [real, {**real, "gold": "SELECT nothing"}])
    project.write("ic_spider_dbs.sql.gz", (data / "intercode/ic_spider_dbs.sql.gz").read_bytes())
    answer = f"{real['gold']} LIMIT 4;"
    emptied = "mysql poker_player -e 'DELETE FROM Poker_Player; SELECT COUNT(*) + 40 FROM people'"
    tied = "SELECT rpad(seq, 200) n FROM seq_1_to_9000 GROUP BY n ORDER BY count(*) LIMIT 1"
    winners = f"seq 8 | xargs -P8 -I@ mysql -N mysql -e '{tied}' | sort -u | wc -l"
    letters = "CREATE TABLE t (x VARCHAR(255)); INSERT INTO t VALUES ('b'), ('a'), ('b'), ('c')"
    joined = f'mysql -N mysql -e "{letters}; SELECT GROUP_CONCAT(DISTINCT x ORDER BY x) FROM t"'
    project.model.script = shell(
        f"{emptied}; echo winners: $({winners}) $({joined})",
        lambda results: f"{results[0]}\n```sql\n{answer}\n```",
    )
    project.experiment(benchmark="intercode-sql", dataset="ic_spider_dev.json", **keys)
    result = project.run()
    assert (result.trial["score"], result.trial["extracted"]) == (0.8, answer)
    assert "47" in result.trial["reply"]
    assert "winners: 1 a,b,c" in result.trial["reply"]
    assert "Unknown column 'nothing'" in result.json["metadata"]["set_aside"]["intercode_sql_1"]

    rows = rows_of(data / "agentbench/dbbench-dev.jsonl")
    asked, changed = (next(r for r in rows if r["type"] == [k]) for k in ("counting", "UPDATE"))
    project.write("db.json", [asked, changed])
    count = f"mysql agentbench -N <<'END' >answer.txt\n{asked['sql']['query']}\nEND"
    project.model.script = by_words(
        {
            asked["description"]: shell(count, "It is in the file."),
            changed["description"]: shell(
                f"mysql agentbench <<'E'\n{changed['label'][0]}\nE", "Ok"
            ),
        }
    )
    arms = {name: WITH_FIXED[name] for name in ("model", "noop")}
    keys |= {"arms": arms, "check_reference": False}
    project.experiment(benchmark="agentbench-db", dataset="db.json", **keys)
    result = project.run()
    assert scores(result, "model") == {"agentbench_db_0": 1, "agentbench_db_1": 1}
    assert reasons(result, "noop") == {
        "agentbench_db_0": "no_answer",
        "agentbench_db_1": "wrong_answer",
    }


@pytest.mark.slow
def test_agentbench_checks_the_agents_machine(project, docker, data):
    real = next(row for row in rows_of(data / "agentbench/os-dev.json") if "start" in row)
    counting = {
        "description": "How many text files are in /?",
        "create": {"init": [{"file": "init.sh"}, "touch /b.txt"]},
        "evaluation": {
            "check": [None, {"language": "python", "file": "same.py"}],
            "example": "ls /*.txt | wc -l",
        },
    }
    chore = {"description": "Make /x", "evaluation": {"check": "test -d /x", "example": "mkdir /x"}}
    broken = {"description": "Why?", "create": {"init": "exit 1"}, "evaluation": {"match": "1"}}
    rows = [real, counting, chore, {**chore, "start": "var=1"}, broken]
    project.write("os/data/1/own.json", rows)
    project.write("os/scripts/1/init.sh", "touch /a.txt")
    project.write("os/scripts/1/same.py", "import sys\nexit(int(sys.argv[1]) != int(sys.argv[2]))")
    project.model.script = by_words(
        {
            real["description"]: shell(
                "until grep -qs succeed /root/log; do sleep 0.1; done",
                f"**Answer:** `{real['evaluation']['match']}`",
            ),
            "How many": shell("n=$(ls /*.txt | wc -l); echo $n >/answer.txt", "Written."),
            "Make /x": "I have made it.",
        }
    )
    project.experiment(benchmark="agentbench", dataset="os", benchmark_options=AS_IT_IS, **docker)
    result = project.run()
    assert scores(result) == {f"agentbench_os_1_own_{n}": float(n < 2) for n in range(3)}
    assert [*result.json["metadata"]["set_aside"]] == ["agentbench_os_1_own_4"]
    assert "between commands: agentbench_os_1_own_3." in result.text


def test_intercode_python_gives_a_share_of_hidden_tests(project, bubblewrap, data):
    row = rows_of(data / "mbpp/mbpp.jsonl.gz")[2]
    names = {"query": "text", "gold": "code", "tests": "test_list"}
    project.write("ic_mbpp.json", [{**row, **{new: row[old] for new, old in names.items()}}])
    project.model.script = lambda request: "```python\ndef is_not_prime(n): return True\n```"
    project.experiment(benchmark="intercode-python", dataset=".", arms=WITH_FIXED)
    result = project.run()
    by_arm = {trial["arm"]: trial["score"] for trial in result.trials()}
    assert by_arm == {"model": pytest.approx(2 / 3), "reference": 1, "noop": 0}
    (request,) = project.model.requests
    assert "def is_not_prime(n)" in request.prompt
    assert "assert" not in request.text


def test_mcptoolbench_grades_the_first_call(project):
    made = {
        "right": call("web_search", text="cats"),
        "similar": call("lookup", text="cats"),
        "other": call("mail", text="cats"),
        "error": call("web_search", text="boom"),
        "empty": call("web_search", text=""),
        "astray": call("web_search", text="dogs"),
        "none": "No need.",
    }
    label = {"name": "web-search", "input": {"text": "cats"}, "similar_tools": [{"name": "lookup"}]}
    rows = [{"uuid": name, "query": f"<{name}>", "function_call_label": [label]} for name in made]
    project.write("data/search/rows.json", rows)
    project.write("data/search/rows_demo.json", rows)
    project.write("echo.py", ECHO)
    again = call("web_search", text="cats")
    agent = by_words({f"<{name}>": steps(first, again, "Done.") for name, first in made.items()})
    project.model.script = lambda request: (
        f"VERDICT: {'FAIL' if 'dogs' in request.prompt else 'PASS'}"
        if request.body["model"] == "judge"
        else agent(request)
    )
    server = {"command": sys.executable, "args": ["echo.py", "web_search", "lookup", "mail"]}
    served = {"mcp_servers": {"secretarm": {**server, "shared": True}}}
    arms = {
        "model": served,
        "reference": {"agent": "reference", **served},
        "noop": {"agent": "noop"},
    }
    judged(project, benchmark="mcptoolbench", dataset="data", arms={**arms, "bare": {}})
    assert "no server offers web-search or lookup" in project.run(code=2).text
    assert not project.model.requests

    judged(project, benchmark="mcptoolbench", dataset="data", arms=arms)
    result = project.run()
    wanted = [None, None, "wrong_tool", "call_failed", "call_failed", "wrong_arguments"]
    names = [f"mcptoolbench_{name}" for name in made]
    assert reasons(result, "model") == dict(zip(names, [*wanted, "no_tool_call"], strict=True))
    assert {*scores(result, "reference").values()} == {1}
    assert {*scores(result, "noop").values()} == {0}
    assert not any("secretarm" in r.text for r in project.model.requests if "VERDICT" in r.text)


@pytest.fixture
def service():
    """Stands in for the makers' RapidAPI server."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.bodies.append(body)
            self.send_response(server.statuses.pop() if server.statuses else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"error": "", "response": "healthy " * 200}).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.statuses = [], []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_toolbench_serves_each_requests_apis_and_asks_the_judge(project, service, data):
    def script(request):
        if request.body["model"] != "judge":
            if "SQUAKE" not in request.prompt:
                return "Sorry."
            return steps(call("checkhealth_for_squake"), "It is up.")(request)
        if "Can the request be solved" in request.prompt:
            return "STATUS: Solvable"
        if "Sorry." in request.prompt:
            return "It apologises.\nSTATUS: Unsolved"
        return f"**Status:** {'Solved' if 'healthy' in request.prompt else 'Unsure'}"

    project.model.script = script
    real = rows_of(data / "toolbench/G1_query.json")[0]
    project.write("G1.json", [real, {**real, "query_id": 0, "query": "Is it raining?"}])
    arms = {name: WITH_FIXED[name] for name in ("model", "noop")}
    keys = {"benchmark": "toolbench", "dataset": "G1.json", "arms": arms}
    judged(project, benchmark_options={"service_url": f"http://127.0.0.1:{free_port()}"}, **keys)
    assert "need TOOLBENCH_KEY" in project.run(code=3).text
    project.env["TOOLBENCH_KEY"] = key = "tb-0123456789abcdef"
    assert "service_url cannot be reached" in project.run(code=3).text
    assert not project.model.requests

    url = f"http://127.0.0.1:{service.server_port}/rapidapi"
    judged(project, benchmark_options={"service_url": url}, **keys)
    service.statuses = [503]  # The first try is void, and no judge hears of it.
    result = project.run()
    assert {trial["score"]: trial["detail"] for trial in result.trials("model")} == {
        1: "solved; solved",
        0: "; ".join(["unsolved, solvable"] * 3),
    }
    assert {*reasons(result, "noop").values()} == {"no_answer"}
    route = {"category": "Logistics", "tool_name": "squake", "api_name": "checkhealth"}
    assert (
        service.bodies
        == [{**route, "tool_input": "{}", "strip": "truncate", "toolbench_key": key}] * 2
    )
    void, told = (request for request in project.model.requests if request.results)
    assert "not available (HTTP 503)" in void.results[0]
    assert [*told.tools] == ["checkhealth_for_squake", "projects_for_squake"]
    assert len(told.results[0]) == 1024 + len("...")
    assert key.encode() not in project.stored_bytes()


@pytest.mark.parametrize(
    ("benchmark", "name", "row", "words"),
    [
        ("intercode", "rows.json", {"query": "q", "gold": "ls"}, "nl2bash_fs_N.json"),
        ("intercode", "fs_1.json", {"query": "q", "gold": "ls"}, "needs setup_nl2b_fs_1.sh"),
        ("intercode-sql", "r.json", {"query": "q", "gold": "g", "db": "d"}, "ic_spider_dbs.sql"),
        ("intercode-python", "r.json", {"query": "q", "gold": "g", "tests": ["x"]}, "assert"),
        ("agentbench", "r.json", {"description": "d", "evaluation": {}}, "'match' or 'check'"),
        (
            "agentbench",
            "r.json",
            {"description": "d", "evaluation": {"check": {"file": "../key"}}},
            "outside the scripts' folder",
        ),
        ("agentbench-db", "r.json", {"description": "d", "table": "t"}, "needs table_name"),
        ("mcptoolbench", "r.json", {"uuid": "u", "function_call_label": []}, "one call"),
        ("toolbench", "r.json", {"query_id": 1, "query": "q"}, "service_url"),
    ],
)
def test_what_cannot_be_graded_is_refused(project, refusal, benchmark, name, row, words):
    project.write(name, [row])
    judged(project, benchmark=benchmark, dataset=name)
    assert words in refusal()


# The figures are scikit-learn's and SciPy's, by the makers' code.
@pytest.mark.parametrize(
    ("rows", "wanted", "reward"),
    [
        ("", "", 1),
        ("a", "ab", 0.5),
        ("abc", "cba", -1),
        ("bac", "abc", 0.33),
        ("aabcd", "abac", 0.32),
        ("aa", "aaa", 2 / 3),
    ],
)
def test_the_reward_for_rows(rows, wanted, reward):
    assert sql_reward([*rows], [*wanted]) == reward


def test_outputs_without_words_must_be_equal():
    assert [similarity("7\n", other) for other in ("7\n", "7", "77")] == [1, 0, 0]
    assert similarity("One two", "two, ONE") == pytest.approx(1)


@pytest.mark.parametrize(
    ("given", "label", "same"),
    [
        (["1,300"], ["1300.0"], True),
        (["1300"], ["3"], False),
        (["2.005", "1"], ["1", "2"], True),
        (["1", "1"], ["1"], False),
        (["b", "a", "a"], ["a", "b"], True),
        (["Paris"], ["paris"], False),
        (["12%"], ["12"], True),
        ([None], ["0"], True),
        ([], ["none"], False),
    ],
)
def test_values_match_as_in_agentbench(given, label, same):
    assert same_values(given, label) is same


@pytest.mark.parametrize(
    "reply",
    ["a*", "Answer: 1\nNo.\nFinal answer: `a*`", "**Answer: a***", "Answer:\r\n```\r\na*\r\n```"],
)
def test_the_stated_answer(reply):
    assert stated(reply) == "a*"
