"""MCP servers, well-behaved and not, through the command."""

import json
import sys
import threading
import uuid

import pytest
from support import sloppy_server
from support.model import Say, call, steps
from support.project import (
    free_port,
    processes_with,
    sloppy,
    wait_until,
)
from support.servers import ADD, ECHO, OLD_SDK, listening


def protocol(result):
    return result.json["metadata"]["arms"]["with"]["servers"][0]["protocol"]


def test_stdio_call_is_recorded_and_instructions_reach_the_model(project, model):
    model.script = ADD
    project.experiment({"command": sys.executable, "args": ["sdk_server.py"]})
    result = project.run()
    trial = result.trial
    assert (trial["status"], trial["tool_usage"]) == ("passed", {"add": 1})
    (made,) = trial["calls"]
    assert (made["server"], made["error"], made["text_bytes"]) == ("s", False, 2)
    assert made["seconds"] > 0
    assert trial["servers"]["s"] | {"log": None} == {
        "connected": True, "offered": 1, "called": 1, "deferred": False, "log": None,
    }  # fmt: skip
    system = {"role": "system", "content": "Always add with the add tool."}
    assert model.requests[0].body["messages"][0] == system
    assert protocol(result) == "2026-07-28"
    assert "runs on the host" in result.stderr


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
@pytest.mark.parametrize(
    ("python", "revision"), [([sys.executable], "2026-07-28"), (OLD_SDK, "2025-11-25")]
)
def test_remote_server_with_headers(project, model, transport, python, revision):
    model.script = ADD
    with listening(project, python, transport) as url:
        project.experiment({"url": url, "headers": {"Authorization": "Bearer dummy-token-123"}})
        result = project.run()
        assert (result.trial["status"], protocol(result)) == ("passed", revision)
        assert b"dummy-token-123" not in project.stored_bytes()
        project.experiment({"url": url, "headers": {"Authorization": "Bearer wrong"}})
        assert "HTTP 401" in project.run(code=3).stderr


def test_remote_server_that_dies_mid_trial_is_graded_and_flagged(project, model):
    remote = listening(project, [sys.executable], "streamable-http")
    url = remote.__enter__()

    def stop_then_call(results):
        remote.__exit__(None, None, None)
        return call("add", a=1, b=1)

    model.script = steps(stop_then_call, "42")
    project.experiment({"url": url, "headers": {"Authorization": "Bearer dummy-token-123"}})
    trial = project.run().trial
    assert (trial["status"], trial["flags"]) == ("passed", ["server_crashed"])


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (sloppy("dies", env={"DB_TOKEN": "dummy-secret-1"}), "the database with [secret]"),
        (sloppy("silent", startup_timeout_ms=500), "no answer within 0.5 s"),
        ({"command": "no-such-server"}, "no program 'no-such-server'"),
        ({"command": "true"}, "exited with code 0"),
        ({"command": "yes", "startup_timeout_ms": 500}, "no answer within 0.5 s"),
        ({"url": "CLOSED"}, "did not start"),
    ],
)
def test_server_that_cannot_start_stops_the_run_before_any_spend(project, model, server, message):
    if "url" in server:
        server = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    project.experiment(mcp_server=server)
    result = project.run(code=3)
    assert message in result.stderr
    assert not model.requests and result.json is None


def test_server_that_stops_starting_gives_errors_not_failures(project, model):
    model.script = lambda request: project.write("die", "") and "42"
    project.benchmark(3)
    project.experiment(sloppy("dies_if_told"), max_concurrent=1)
    result = project.run(code=3)
    assert [trial["reason"] for trial in result.trials()] == [None, "server_start", "server_start"]
    assert result.trials()[1]["servers"]["s"]["connected"] is False
    assert len(model.requests) == 1


@pytest.mark.parametrize(("shared", "processes"), [(False, 3), (True, 1)])
def test_fresh_or_shared(project, model, shared, processes):
    model.script = steps(call("pid"), ECHO)
    project.benchmark(3)
    project.experiment(sloppy(shared=shared))
    assert len({trial["reply"] for trial in project.run().trials()}) == processes


def test_crashed_shared_server_is_started_again(project, model):
    model.script = lambda r: (steps(call("crash"), "42") if len(model.requests) < 3 else ADD)(r)
    project.benchmark(2)
    project.experiment(sloppy(shared=True), max_concurrent=1)
    first, second = project.run().trials()
    assert (first["status"], first["flags"]) == ("passed", ["server_crashed"])
    assert (second["status"], second["flags"], second["tool_usage"]) == ("passed", [], {"add": 1})


def test_hung_shared_server_fails_only_the_trial_that_hung_it(project, model):
    model.script = lambda r: (steps(call("hang"), "no") if len(model.requests) < 3 else ADD)(r)
    project.benchmark(3)
    project.experiment(sloppy(shared=True, tool_timeout_ms=2000), max_concurrent=1)
    assert [trial["status"] for trial in project.run().trials()] == ["failed", "passed", "passed"]


def test_trial_that_another_ones_call_blocked_on_a_shared_server_is_tried_again(project, model):
    hanging, tries = threading.Event(), []

    def script(request):
        if request.prompt.endswith("0"):
            threading.Timer(0.5, hanging.set).start()
            return steps(call("hang"), "no")(request)
        hanging.wait(60)
        tries.extend(request.results)
        return ADD(request)

    model.script = script
    project.benchmark(2)
    project.experiment(sloppy(shared=True, tool_timeout_ms=3000))
    assert project.run().outcomes()["q_1"] == ("passed", None)
    assert len(tries) == 2 and "served several calls" in tries[0]


def test_crash_among_one_trials_own_calls_counts_against_a_shared_server(project, model):
    model.script = steps(Say(calls=[("crash", {}), ("add", {"a": 1, "b": 2})]), "no")
    project.experiment(sloppy(shared=True))
    assert project.run().trial["status"] == "failed"


def test_server_on_the_host_understands_the_agents_paths(project, model, bubblewrap):
    model.script = steps(call("cat", path="/sandbox/work/a"), call("getenv", name="W"), "")
    project.benchmark(setup_commands=["printf 42 > a"])
    project.experiment(sloppy(where="host", env={"W": "{workdir}"}))
    project.run()
    assert model.requests[-1].results == ["42", "/sandbox/work"]


def test_tool_errors_reach_the_model_and_the_report(project, model):
    model.script = steps(call("fail"), "42")
    project.experiment(sloppy())
    result = project.run()
    assert "the database is locked" in model.requests[1].results[0]
    assert result.trial["calls"][0]["error"]
    assert "1 of 1 call to s failed (100%)" in result.stdout


def test_unused_server_is_warned_of(project):
    project.experiment(sloppy())
    assert "the server's tools were never called" in project.run().stdout


def test_banner_is_skipped_logged_and_warned_of(project, model):
    model.script = ADD
    project.experiment(sloppy("banner"))
    result = project.run()
    assert result.trial["status"] == "passed"
    assert "not MCP on stdout" in result.stdout and "\x1b" not in result.text
    log = project.state / "artifacts" / result.trial["servers"]["s"]["log"]
    assert "Sloppy server v1" in log.read_text() and "{not json}" in log.read_text()


def test_tool_list_over_pages(project, model):
    model.script = steps(call("e"), ECHO)
    project.experiment(sloppy("pages", *(f"tool={name}" for name in "abcde")))
    trial = project.run().trial
    assert list(model.requests[0].tools) == list("abcde")
    assert (trial["reply"], trial["servers"]["s"]["offered"]) == ("called e", 5)


@pytest.mark.parametrize("quirk", ["endless_pages", "bare_tools", "dies_of_discovery"])
def test_sloppy_start_still_works(project, model, quirk):
    model.script = ADD
    project.experiment(sloppy(quirk))
    assert project.run().trial["status"] == "passed"


def test_illegal_and_clashing_names_get_stable_aliases(project, model):
    names = ["x" * 70 + "a", "x" * 70 + "b", "files.read", "files_read", "工具", "2fa", "same"]
    model.script = lambda request: (
        "42" if request.results else Say(calls=[(alias, {}) for alias in request.tools])
    )
    servers = {"one": sloppy(*(f"tool={name}" for name in names)), "two two": sloppy("tool=same")}
    project.benchmark(2)
    project.experiment(arms={"with": {"mcp_servers": servers}})
    trial = project.run().trials()[0]
    (aliases,) = {tuple(request.tools) for request in model.requests}
    assert len(aliases) == 8
    assert all(len(a) <= 64 and a.isascii() and a.replace("_", "").isalnum() for a in aliases)
    assert model.requests[-1].results == [f"called {name}" for name in [*names, "same"]]
    assert trial["tool_usage"] == {**dict.fromkeys(names, 1), "same": 2}
    assert [made["server"] for made in trial["calls"][-2:]] == ["one", "two two"]


def test_recursive_schema_arrives_unchanged(project, model):
    project.experiment(sloppy("recursive", "tool=plant"))
    project.run()
    assert model.requests[0].tools["plant"]["parameters"] == sloppy_server.TREE


def test_image_is_passed_as_an_image_and_counted_apart(project, model):
    model.script = steps(call("screenshot"), "42")
    project.experiment(sloppy())
    (made,) = project.run().trial["calls"]
    assert (made["text_bytes"], made["image_bytes"]) == (0, len(sloppy_server.PNG))
    request = model.requests[1]
    assert len(request.results[0]) < 200
    parts = request.body["messages"][-1]["content"]
    (image,) = [part for part in parts if part["type"] == "image_url"]
    assert image["image_url"]["url"].startswith("data:image/png;base64,iVBOR")


def test_requests_from_the_server_are_answered(project, model):
    model.script = steps(
        call("announced"),
        call("roots"),
        call("elicit"),
        call("sample"),
        call("getenv", name="W"),
        "",
    )
    project.experiment(sloppy("newer", env={"W": "{workdir}"}))
    project.run()
    *replies, workdir = model.requests[-1].results
    announced, roots, elicited, sampled = map(json.loads, replies)
    assert announced == ["roots"]
    assert roots["result"]["roots"][0]["uri"] == f"file://{workdir}"
    assert "error" in elicited and "error" in sampled


def test_odd_results_never_end_a_trial(project, model):
    odd = {
        "plain string": ({"content": "hello"}, "hello"),
        "no content": ({}, "(no output)"),
        "structured": ({"content": [], "structuredContent": {"n": 1}}, '{"n": 1}'),
        "null flag": ({"content": [{"type": "text", "text": "ok"}], "isError": None}, "ok"),
        "svg": ({"content": [{"type": "image", "mimeType": "image/svg+xml", "data": ""}]}, "shown"),
        "bad base64": (
            {"content": [{"type": "image", "mimeType": "image/png", "data": "a"}]},
            "shown",
        ),
        "resource": (
            {"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "inside"}}]},
            "inside",
        ),
        "unknown kind": (
            {
                "content": [
                    {"type": "hologram"},
                    {"type": "text", "text": "kept", "annotations": {"priority": 5}},
                ]
            },
            "kept",
        ),
        "not an object": ("just text", "error"),
        "null": (None, "error"),
    }
    calls = [("returns", {"result": result}) for result, _ in odd.values()]
    model.script = steps(Say(calls=calls), "42")
    project.experiment(sloppy(), timeout_seconds=30)
    trial = project.run().trial
    assert (trial["status"], trial["flags"]) == ("passed", [])
    for (name, (_, expected)), seen in zip(odd.items(), model.requests[1].results, strict=True):
        assert expected in seen, name


@pytest.mark.parametrize(
    ("made", "flag"),
    [
        (call("crash"), "server_crashed"),
        (call("hang"), "tool_timeout"),
        (call("flood"), "server_stdout"),
        (call("huge", megabytes=2), "result_truncated"),
        (call("huge", megabytes=70), "server_crashed"),
    ],
)
def test_misbehaving_server_is_part_of_the_result(project, model, made, flag):
    model.script = steps(made, "42")
    project.experiment(sloppy(tool_timeout_ms=500 if flag == "tool_timeout" else 60_000))
    trial = project.run().trial
    assert (trial["status"], trial["flags"]) == ("passed", [flag])
    assert len(model.requests) == 2 and len(model.requests[1].text) < 300_000


@pytest.mark.parametrize("workspace", ["false", "true"])
def test_whole_process_tree_ends_with_the_trial(project, model, workspace, bubblewrap):
    mark = str(uuid.uuid4())
    seen = []

    def script(request):
        if request.results:
            wait_until(lambda: len(processes_with(mark)) >= 3)
            return "42"
        seen.append(len(processes_with(mark)))
        return call("leave_children", mark=mark)

    model.script = script
    project.benchmark(2, workspace=workspace)
    project.experiment(sloppy(), max_concurrent=1)
    project.run()
    assert seen == [0, 0] and not processes_with(mark)


@pytest.mark.parametrize("workspace", ["false", "true"])
def test_killed_runner_leaves_nothing_behind(project, model, workspace, bubblewrap):
    mark = str(uuid.uuid4())
    model.script = steps(call("leave_children", mark=mark), lambda results: model.hang())
    project.benchmark(workspace=workspace)
    project.experiment(sloppy(mark))
    with project.start("run") as runner:
        wait_until(lambda: len(model.requests) == 2)
        assert len(processes_with(mark)) >= 4
        runner.kill()
    wait_until(lambda: not processes_with(mark))
    wait_until(lambda: not list((project.folder.parent / "tmp").glob("liftbench-*")))


@pytest.mark.installed
def test_environment_values_arrive_as_typed_and_keys_stay_out(project, model):
    names = ["PORT", "DEBUG", "VERSION", "DAY", "COUNTRY", "ZIP", "EMPTY", "ANTHROPIC_API_KEY"]
    model.script = steps(Say(calls=[("getenv", {"name": name}) for name in names]), "42")
    project.env["ANTHROPIC_API_KEY"] = "dummy-provider-key"
    project.write("base.yaml", project.experiment().read_text())
    project.write(
        "liftbench.yaml",
        f"""extends: base.yaml
mcp_server:
  command: {sys.executable}
  args: [sloppy_server.py]
  env: {{PORT: 8080, DEBUG: true, VERSION: 1.10, DAY: 2026-03-01, COUNTRY: NO, ZIP: 01234, EMPTY: }}
""",
    )
    project.run("-M")
    expected = ["8080", "true", "1.10", "2026-03-01", "NO", "01234", "(no output)", "None"]
    assert model.requests[1].results == expected


@pytest.mark.installed
def test_companion_sandbox_shares_only_the_workspace(project, model, bubblewrap):
    private = project.folder.parent / "home" / "diary.txt"
    private.write_text("private words")
    project.write(".env", "ANTHROPIC_API_KEY=dummy-provider-key\n")
    project.write("config.txt", "its own file")
    project.write(".git/HEAD", "history")
    calls = [
        ("put", {"path": "/sandbox/work/note", "content": "from the server"}),
        ("shell", {"command": "cat note; echo; env; ps ax 2>&1; cat /proc/*/environ"}),
        ("connect", {"port": model.server_port}),
        *(
            ("cat", {"path": str(path)})
            for path in ("config.txt", private, ".env", "bench.yaml", "liftbench.yaml", ".git/HEAD")
        ),
        ("put", {"path": "config.txt", "content": "changed"}),
    ]
    model.script = steps(Say(calls=calls), "42")
    project.benchmark(workspace=True)
    project.experiment(sloppy(env={"SERVER_ONLY": "its-own-value"}))
    assert "in a companion sandbox" in project.run().stderr
    _, shell, network, own, home, keys, answers, setup, history, _ = model.requests[1].results
    assert shell.startswith("from the server") and "its-own-value" not in shell
    assert (network, own) == ("connected", "its own file")
    assert "FileNotFoundError" in home and "FileNotFoundError" in history
    assert keys == answers == setup == "(no output)"
    assert (project.folder / "config.txt").read_text() == "its own file"


@pytest.mark.parametrize(
    ("workspace", "keys", "sees_host", "has_network"),
    [
        (True, {"where": "host"}, True, True),
        (True, {"network": "none"}, False, False),
        (False, {"where": "sandbox"}, False, True),
        (False, {"network": "none"}, True, False),
    ],
)
def test_where_and_network(project, model, bubblewrap, workspace, keys, sees_host, has_network):
    private = project.folder.parent / "home" / "diary.txt"
    private.write_text("private words")
    model.script = steps(
        call("cat", path=str(private)), call("connect", port=model.server_port), ""
    )
    project.benchmark(workspace=workspace)
    project.experiment(sloppy(**keys))
    project.run()
    read, connected = model.requests[-1].results
    assert (read == "private words", connected == "connected") == (sees_host, has_network)


def test_cwd_is_relative_to_the_file(project, model):
    (project.folder / "srv").mkdir()
    (project.folder / "sloppy_server.py").rename(project.folder / "srv" / "sloppy_server.py")
    model.script = ADD
    project.experiment(sloppy(cwd="srv"))
    path, project.folder = project.folder / "liftbench.yaml", project.folder.parent / "home"
    assert project.run("-c", path).trial["status"] == "passed"


def test_shared_server_cannot_have_a_workspace(project):
    project.benchmark(workspace=True)
    project.experiment(sloppy("{workdir}", shared=True))
    assert "cannot be shared" in project.run(code=2).stderr
