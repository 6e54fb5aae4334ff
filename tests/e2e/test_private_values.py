"""No `env` or header value, and nothing that a variable expanded to, reaches a shared file."""

import json
import re
import stat
from base64 import b64encode

import pytest
from support.exports import everything_in, export_everything
from support.model import Say
from support.project import sloppy
from support.swe import git

from liftbench.runner.identity import arm_key


def test_values_stay_out_of_every_output_whatever_their_names(project, model, command):
    project.write(".env", "DSN=app/dummy-dsn@db:1521\nPIN=47x11\nFLAVOUR=dummy-flavour\n")
    env = {
        "MYSQL_PWD": "dummy-mysql",
        "PGPASS": "p9x7",
        "CONNECTION": "Server=db;Password=dummy-inner;",
        "QUOTED": 'dummy-"é"',
        "PYTHONPATH": "/testbed/src",
        "TOPIC": "question 0",
    }
    server = sloppy("${DSN}", "--pin=${PIN}", "Server=db;Pwd=z8y6;", env=env)
    arm = {"mcp_servers": {"s": server}, "agent_prompt": "${FLAVOUR} {problem_statement}"}
    project.env["MODEL"] = "openai-compatible/m"
    project.experiment(arms={"baseline": {}, "with": arm}, model="${MODEL}")

    in_base64 = b64encode(b"dummy-mysql").decode()

    def script(request):
        if request.tools and not request.results:
            names = ("MYSQL_PWD", "CONNECTION", "QUOTED", "PYTHONPATH")
            return Say("", [("getenv", {"name": name}) for name in names])
        return (
            f"{in_base64} I tried dummy-inner on app/dummy-dsn@db:1521 for question 0. Answer: 42"
        )

    model.script = script
    result = project.run()
    assert any("dummy-mysql" in request.text for request in model.requests)
    shared = export_everything(project, command) + everything_in(project.state)
    assert re.findall(rb"dummy-\w*|47x11|p9x7|z8y6|ZHVtbXkt", shared) == []
    facts = result.json["metadata"]
    assert facts["server_commands"]["s"]["args"][1:3] == ["${DSN}", "--pin=${PIN}"]
    assert facts["arms"]["with"]["model"] == "openai-compatible/m"
    assert result.trials("with")[0]["reply"].endswith("on ${DSN} for question 0. Answer: 42")
    assert b"/testbed/src" in shared


def test_ordinary_values_stay_in_replies_so_that_a_regrade_agrees(project, model, command):
    env = {
        "NODE_ENV": "production",
        "HOST": "localhost",
        "DATABASE": "inventory",
        "CITY": "christiania",
        "OWNER": "dummy-owner",
    }
    model.script = lambda request: (
        "In production on localhost, inventory has dummy-owner in christiania"
    )
    rows = [{"question": "Where?", "answer": ["Oslo", "Christiania"]}]
    project.benchmark(rows=rows, evaluation_type="contains", list_answers="any_of")
    agents_own = {"PIN": "47x11"}
    arm = {"mcp_servers": {"inventory": sloppy(env=env)}, "env": agents_own}
    project.experiment(arms={"with": arm})
    result = project.run()
    assert result.trial["reply"] == (
        "In production on localhost, inventory has ${OWNER} in christiania"
    )
    assert "47x11" not in json.dumps(result.json)
    assert project.cli("regrade", "latest", "-o", "out.json").trial["status"] == "passed"


def test_another_value_of_a_variable_is_another_treatment(project, load, monkeypatch):
    project.experiment(sloppy("${DATABASE}"))
    keys = set()
    for database in ("db-of-monday", "db-of-tuesday"):
        monkeypatch.setenv("DATABASE", database)
        experiment = load()
        keys.add(arm_key(experiment, experiment.arms[0], None, {}))
    assert len(keys) == 2


def test_init_moves_the_values_to_a_private_file(project, load, command):
    git(project.folder, "init", "-q")
    project.write(".env", "DB_TOKEN=another")
    first = {"MYSQL_PWD": "dummy'#$1 \\", "DB_TOKEN": "dummy-2", "OPENAI_API_KEY": "dummy-3"}
    servers = {
        "a": {
            "command": "a",
            "args": ["Server=db;Password=dummy-4;", "pg://u:du5@h/u"],
            "env": first,
        },
        "b": {"command": "b", "env": {"MYSQL_PWD": "dummy-6\nline"}},
        "c": {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Tenant": "dummy-7"}},
    }
    project.write(".mcp.json", {"mcpServers": servers})
    project.benchmark()
    command("init", "-b", "bench.yaml")
    assert not re.search("dummy|du5", (project.folder / "liftbench.yaml").read_text())
    assert (project.folder / ".gitignore").read_text().split() == [".env"]
    experiment = load()
    a, b, c = (arm.servers[0] for arm in experiment.arms[1:])
    assert (a.env, list(a.args)) == (first, servers["a"]["args"])
    assert (b.env, c.headers) == (servers["b"]["env"], servers["c"]["headers"])
    assert experiment.execution.environ["DB_TOKEN"] == "another"
    assert "OPENAI_API_KEY" not in experiment.execution.environ

    command("init", "-o", "other/liftbench.yaml")
    assert stat.S_IMODE((project.folder / "other/.env").stat().st_mode) == 0o600
    git(project.folder, "add", "-f", project.write("tracked/.env", "A=1\n"))
    assert "were not copied: set " in command("init", "-o", "tracked/liftbench.yaml").stdout
    assert (project.folder / "tracked/.env").read_text() == "A=1\n"


LOCAL = {"command": "npx", "args": ["-y", "s"], "env": {"N": "1"}}
URL = "http://127.0.0.1:1/mcp"
CLIENTS = {
    ".vscode/settings.json": {
        "editor.tabSize": 2,
        "mcp": {"inputs": [], "servers": {"l": LOCAL, "r": {"url": URL}}},
    },
    "flat.json": {
        "mcp.servers": {"l": LOCAL, "r": {"type": "streamable-http", "url": URL, "command": ""}}
    },
    "gemini.json": {"mcpServers": {"l": {**LOCAL, "env": {"N": "$ONE"}}, "r": {"httpUrl": URL}}},
    "windsurf.json": {"mcpServers": {"l": {**LOCAL, "env": {"N": 1}}, "r": {"serverUrl": URL}}},
    "cursor.json": {
        "mcpServers": {
            "l": {"command": "npx -y s", "envFile": "${workspaceFolder}/s.env"},
            "r": {"url": URL},
        }
    },
    "zed.json": {
        "context_servers": {
            "l": {"command": {"path": "npx", "args": ["-y", "s"], "env": {"N": "1"}}},
            "r": {"url": URL},
        }
    },
    "opencode.json": {
        "mcp": {
            "l": {
                "type": "local",
                "command": ["npx", "-y", "s"],
                "environment": {"N": "{env:ONE}"},
            },
            "r": {"type": "remote", "url": URL, "enabled": True},
            "off": {"type": "remote", "url": URL, "enabled": False},
        }
    },
    "plugin.json": {"l": LOCAL, "r": {"url": URL}},
    "codex.toml": f'[mcp_servers]\nl = {{command = "npx -y s", env = {{N = "1"}}}}\nr.url = "{URL}"\n',
}


@pytest.mark.parametrize("name", CLIENTS)
def test_init_reads_each_clients_settings(project, load, command, monkeypatch, name):
    monkeypatch.setenv("ONE", "1")
    project.write("s.env", "N=1\n")
    project.benchmark()
    command("init", "-b", "bench.yaml", "--from", project.write(name, CLIENTS[name]))
    _, (local,), (remote,) = (arm.servers for arm in load().arms)
    assert (local.command, local.args, local.env) == ("npx", ("-y", "s"), {"N": "1"})
    assert (remote.url, remote.transport) == (URL, "http")


def test_an_odd_server_does_not_block_the_others(project, load, command):
    odd = {
        "empty": {},
        "socket": {"url": "ws://h"},
        "nested": {"command": "a", "args": [[]]},
        "n": 1,
    }
    project.write(".mcp.json", json.dumps({"mcpServers": {**odd, "good": LOCAL}}))
    project.benchmark()
    said = command("init", "-b", "bench.yaml").stdout
    assert re.findall(r"Left out: server '(\w+)'", said) == list(odd)
    assert [arm.name for arm in load().arms] == ["baseline", "good"]
