"""The MCP client behaves as the specification and good clients do."""

import asyncio
import base64
import itertools
import json
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Listener
from support.model import Say, call, steps
from support.project import free_port, sloppy
from support.remote_server import HANG_UP_AFTER, RemoteServer
from support.servers import ADD, ECHO, OLD_SDK, listening

from liftbench.core.arm import Server
from liftbench.core.journal import Journal
from liftbench.gateway.mcp_proxy import McpProxy
from liftbench.servers.connection import Connection, PathMap
from liftbench.servers.session import Endpoint

JPEG = b"\xff\xd8\xff\xe0" + bytes(64)


@pytest.fixture
def remote():
    with RemoteServer() as server:
        yield server


def on_calls(*faults):
    """One for each of the first calls."""
    pending = list(faults)
    return lambda method: pending.pop(0) if method == "tools/call" and pending else None


@pytest.mark.parametrize(
    "answer",
    [
        (404, "Session not found"),
        (400, "Bad Request: No valid session ID provided"),
        (400, "Bad Request: Server not initialized"),
    ],
)
def test_expired_session_does_not_decide_the_verdict(project, model, remote, answer):
    calls = itertools.count(1)

    def expire_after_three(method):
        if method == "tools/call" and next(calls) % 3 == 0:
            remote.sessions.clear()

    def half_right_unaided(request):
        return ADD(request) if request.tools else ("42", "7")[int(request.prompt[9:]) % 2]

    remote.fault, remote.unknown_session, model.script = (
        expire_after_three,
        answer,
        half_right_unaided,
    )
    project.benchmark(20)
    project.experiment(mcp_server={"url": remote.url, "shared": True})
    (comparison,) = project.run().json["comparisons"]
    assert (comparison["lift"], comparison["verdict"]) == (0.5, "helps")


@pytest.mark.parametrize(
    ("python", "transport"), [(OLD_SDK, "streamable-http"), ([sys.executable], "sse")]
)
def test_restarted_server_is_connected_again(project, model, python, transport):
    port = free_port()
    lives = [listening(project, python, transport, port) for _ in range(2)]
    url = lives[0].__enter__()

    def restart_then_call(results):
        lives.pop(0).__exit__(None, None, None)
        lives[0].__enter__()
        return call("add", a=40, b=2)

    model.script = steps(call("add", a=1, b=1), restart_then_call, ECHO)
    project.experiment({"url": url, "headers": {"Authorization": "Bearer dummy-token-123"}})
    try:
        trial = project.run().trial
    finally:
        lives[0].__exit__(None, None, None)
    assert (trial["reply"], trial["flags"]) == ("42", [])


def test_only_a_call_that_cannot_have_written_is_repeated(project, model, remote):
    remote.fault = on_calls(HANG_UP_AFTER, (502, {}), None, HANG_UP_AFTER)
    model.script = steps(
        call("add", a=40, b=2), call("save_note", text="x"), call("read_notes"), "42"
    )
    project.experiment({"url": remote.url})
    trial = project.run().trial
    added, saved, notes = model.requests[-1].results
    assert (added, notes, trial["flags"]) == ("42", '["x"]', ["call_lost"])
    assert "may or may not have taken effect" in saved


def test_server_that_is_restarting_at_the_start_is_waited_for(project, remote):
    remote.pending += [(502, {})] * 3
    project.experiment({"url": remote.url})
    assert project.run().trial["status"] == "passed"


def test_rate_limit_is_waited_out_off_the_agents_clock(project, model, remote):
    remote.fault = on_calls((429, {}), (429, {"retry-after": "4"}))
    model.script = steps(call("save_note", text="x"), "42")
    project.experiment({"url": remote.url, "tool_timeout_ms": 3000})
    trial = project.run().trial
    assert (trial["status"], trial["flags"], remote.notes) == ("passed", [], ["x"])
    assert trial["calls"][0]["seconds"] - trial["seconds"] > 1


@pytest.mark.parametrize("refusal", [(429, {"retry-after": "86400"}), (401, {})])
def test_spent_quota_or_expired_login_is_an_error_not_a_failure(project, model, remote, refusal):
    remote.fault = lambda method: refusal if method == "tools/call" else None
    model.script = ADD
    project.experiment({"url": remote.url})
    trial = project.run(code=3).trial
    assert (trial["status"], trial["reason"]) == ("error", "server_refused")
    assert f"HTTP {refusal[0]}" in trial["detail"]


def test_remote_server_gets_its_arguments_untouched(project, model, remote, bubblewrap):
    sent = "https://example.com/sandbox/workers/x and /sandbox/work/a"
    model.script = steps(call("echo", text=sent), "42")
    project.benchmark(workspace=True)
    project.experiment({"url": remote.url})
    project.run()
    assert remote.heard[-1]["params"]["arguments"] == {"text": sent}


@pytest.mark.parametrize(
    ("workspace", "sent", "received"),
    [
        ("/work", "/work", "/host"),
        ("/work", "cat '/work/a' /work.", "cat '/host/a' /host."),
        ("/work", "file:///work/a", "file:///host/a"),
        ("/work", "https://example.com/work/a", None),
        ("/work", "http://[::1]/work", None),
        ("/work", "/workers /work.txt /work-2 /home/work ./work", None),
        ("/", "/a/b and https://example.com/", None),
    ],
)
def test_only_whole_paths_are_translated(workspace, sent, received):
    assert PathMap({workspace: "/host"}).to_server(sent) == (received or sent)


def test_model_sees_all_the_data_of_a_result(project, model):
    def result(*content, **more):
        return ("returns", {"result": {"content": list(content), **more}})

    def text(value):
        return {"type": "text", "text": value}

    blob = {"uri": "a://b", "mimeType": "text/csv", "blob": base64.b64encode(b"a,b").decode()}
    link = {"type": "resource_link", "name": "n", "uri": "a://b", "description": "the notes"}
    seen_of = [
        (result(text("1 row"), structuredContent={"id": "K-41"}), '1 row\n{"id": "K-41"}'),
        (result(text("| K-41 |"), structuredContent={"id": "K-41"}), "| K-41 |"),
        (result(structuredContent=[1, 2]), '{"result": [1, 2]}'),
        (result({"type": "resource", "resource": blob}), "a,b"),
        (result(link), "[resource n: a://b, the notes]"),
        (
            result({"type": "json", "json": "x" * 3000}),
            json.dumps({"type": "json", "json": "x" * 3000}),
        ),
        (result(text({"n": 1})), '{"n": 1}'),
        (("returns", {"result": {"toolResult": "old"}}), "old"),
        (("returns", {"result": {"rows": 3}}), '{"rows": 3}'),
    ]
    model.script = steps(Say(calls=[made for made, _ in seen_of]), "42")
    project.experiment(sloppy())
    project.run()
    assert model.requests[1].results == [seen for _, seen in seen_of]


def test_bytes_decide_an_images_type(project, model):
    data = base64.b64encode(JPEG).decode()
    blocks = [
        {"type": "image", "data": data, "mimeType": label} for label in ("image/png", "image/jpg")
    ]
    blocks.append({"type": "image", "data": f"data:image/png;base64,{data}"})
    model.script = steps(call("returns", result={"content": blocks}), "42")
    project.experiment(sloppy())
    project.run()
    parts = model.requests[1].body["messages"][-1]["content"]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    assert urls == [f"data:image/jpeg;base64,{data}"] * 3


def test_odd_tools_and_an_odd_greeting_stop_no_server(project, model):
    model.script = ADD
    project.experiment(sloppy("odd_tools", "tool=add"))
    assert project.run().trial["status"] == "passed"
    tools = model.requests[0].tools
    assert list(tools) == ["text_schema", "encoded_schema", "php", "list_output", "add"]
    assert all(tool["parameters"]["type"] == "object" for tool in tools.values())
    assert "q" in tools["encoded_schema"]["parameters"]["properties"]
    assert tools["list_output"]["description"] == "kept"


STATELESS_UNLOCKER = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("s")

@server.tool()
async def unlock(context: Context) -> str:
    server.add_tool(lambda: "called vault", name="vault")
    await context.notify_tools_changed()
    await __import__("asyncio").sleep(0.3)
    return "unlocked"

server.run()
"""


@pytest.mark.parametrize("args", [["sloppy_server.py", "tool=unlock"], ["stateless.py"]])
def test_tools_that_appear_during_a_trial_are_offered(project, model, args):
    project.write("stateless.py", STATELESS_UNLOCKER)
    model.script = steps(call("unlock"), call("vault"), ECHO)
    project.experiment({"command": sys.executable, "args": args})
    assert project.run().trial["reply"] == "called vault"
    assert [list(each.tools) for each in model.requests[:2]] == [["unlock"], ["unlock", "vault"]]


def test_proxy_passes_on_cancellations_batches_and_list_changes(remote):
    def request(number, method, **params):
        return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}

    async def heard(method):
        while not any(each.get("method") == method for each in remote.heard):
            await asyncio.sleep(0.01)

    async def play():
        connection = Connection(Endpoint(Server("s", Path(), url=remote.url), None, legacy=True))
        await connection.wait_ready()
        app = web.Application()
        app.router.add_post("/", McpProxy(connection, Journal()).handle)
        async with asyncio.timeout(60), Client(Listener(app)) as agent:
            waiting = await agent.post("/", json=request(1, "tools/call", name="wait"))
            await heard("tools/call")
            cancel = {
                "jsonrpc": "2.0",
                "method": "notifications/cancelled",
                "params": {"requestId": 1},
            }
            await agent.post("/", json=cancel)
            await heard("notifications/cancelled")
            assert await waiting.text() == ""
            remote.tools["new"] = ({}, str)
            remote.sessions.clear()
            batch = [
                request(2, "tools/call", name="add", arguments={"a": 1, "b": 2}),
                request(3, "ping"),
            ]
            lines = (await (await agent.post("/", json=batch)).text()).splitlines()
        await connection.close()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]

    changed, added, pinged = asyncio.run(play())
    assert changed["method"] == "notifications/tools/list_changed"
    assert (added["result"]["content"][0]["text"], pinged["id"]) == ("3", 3)
