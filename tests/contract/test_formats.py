"""The files that a run is written to, and what reads them back."""

import csv
import json
import os
import shutil
import signal
from dataclasses import replace
from io import StringIO
from random import Random
from xml.etree import ElementTree

import pytest
import yaml
from junitparser import Error, Failure, JUnitXml
from markdown_it import MarkdownIt
from ruamel.yaml import YAML
from support.model import call
from support.project import A_DOLLAR_A_CALL, sloppy
from support.results import save, whole_run

from liftbench.reports.markdown import escape
from liftbench.reports.structured import yaml_document
from liftbench.servers.secrets import without_secrets

FILES = {
    "-r": "report.md",
    "--output-junit": "junit.xml",
    "--output-csv": "trials.csv",
    "-y": "results.yaml",
    "--output-xml": "results.xml",
    "--output-html": "report.html",
    "-l": "events.jsonl",
}
HOSTILE = "=1+1 <b>x</b> [a](http://e.test) | `c` **d** @octocat #12 \x1b[31m\x00 ]]> [red]&amp;"
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def written_to(folder):
    return [word for flag, name in FILES.items() for word in (flag, f"{folder}/{name}")]


def test_a_run_in_every_format_and_from_another_machine(project, model, command, monkeypatch):
    secrets = {
        "variable": "from-a-variable-1",
        "env": "in-the-env-2",
        "short": "pw3x",
        "url": "in-a-url-4",
        "json": "in-json-5",
        "path": "k6Qz81LmNo0PqRs7TuVw",
        "setup": "in-the-setup-7",
        "header": "in-a-header-8",
        "hook": "in-a-webhook-9",
    }
    project.env["MY_TOKEN"] = secrets["variable"]
    server = sloppy(
        *("--token", "${MY_TOKEN}", "--password", secrets["short"]),
        f"postgres://me:{secrets['url']}@db/x",
        json.dumps({"region": "eu", "apiKey": secrets["json"]}),
        f"https://mcp.test/s/{secrets['path']}/mcp",
        *("--header", f"Authorization: Bearer {secrets['header']}"),
        env={"API_KEY": secrets["env"]},
        setup_command=f"true --token {secrets['setup']}",
    )
    project.benchmark(4)
    project.experiment(
        mcp_server=server,
        prices=A_DOLLAR_A_CALL,
        notify_slack_webhook=f"http://127.0.0.1/{secrets['hook']}",
    )

    def script(request):
        if not request.tools:
            return "41"
        if not request.results:
            return call("getenv", name="API_KEY")
        echoed = " ".join(value for name, value in secrets.items() if name not in ("short", "hook"))
        return f"{echoed} {HOSTILE} #### 42"

    model.script = script
    done = project.run(
        *written_to("first"), "-n", 3, "--output-dir", "dir", "--log-dir", "logs", "-vv"
    )
    first, run_id = project.folder / "first", done.json["metadata"]["run"]

    outputs = [p for name in ("first", "dir", "logs") for p in (project.folder / name).rglob("*.*")]
    everything = b"".join(
        [done.text.encode(), project.stored_bytes(), *(p.read_bytes() for p in outputs)]
    )
    assert [name for name, secret in secrets.items() if secret.encode() in everything] == []
    assert "\x1b" not in done.text

    summary, tasks = done.json["summary"], done.json["tasks"]
    assert summary["mcp"] == {
        "resolved": 3, "total": 3, "rate": 1, "total_cost": 6, "cost_per_task": 2, "cost_per_resolved": 2,
    }  # fmt: skip
    assert (summary["baseline"]["resolved"], summary["improvement"]) == (0, "N/A")
    assert tasks[0]["mcp"]["tool_usage"] == {"getenv": 1}
    assert done.json["metadata"]["incremental"] == {"enabled": False}
    assert done.json["metadata"]["mcp_server"]["args"][:3] == [
        "sloppy_server.py",
        "--token",
        "[secret]",
    ]
    assert yaml.safe_load((first / "results.yaml").read_bytes()) == done.json
    tree = ElementTree.parse(first / "results.xml")
    assert tree.findtext("summary/mcp/resolved") == "3"
    assert [task.findtext("mcp/resolved") for task in tree.iterfind("tasks/task")] == ["true"] * 3

    junit = JUnitXml.fromfile(str(first / "junit.xml"))
    mcp, baseline = junit
    assert (junit.name, mcp.name) == ("mcpbr Evaluation", "MCP Agent Evaluation")
    assert (mcp.tests, mcp.failures, baseline.failures) == (3, 0, 3)
    assert {each.name: each.value for each in mcp.properties()}["mcp_command"] == server["command"]
    seconds = {trial["task"]: trial["seconds"] for trial in done.trials("mcp")}
    assert {case.name: case.time for case in mcp} == pytest.approx(seconds, abs=0.001)
    assert {case.classname for case in mcp} == {"mcpbr.mcp"} and all(case.time for case in mcp)

    rows = list(csv.DictReader(StringIO((first / "trials.csv").read_text())))
    assert [(row["task"], row["arm"], row["status"], float(row["cost_usd"])) for row in rows] == [
        (each["task"], each["arm"], each["status"], each["cost_usd"]) for each in done.trials()
    ]
    events = [json.loads(line) for line in (first / "events.jsonl").read_text().splitlines()]
    logs = [json.loads(path.read_bytes()) for path in (project.folder / "logs").iterdir()]
    assert len(logs) == 6 and sum(len(log["events"]) for log in logs) == len(events)
    assert {(e["run_type"], e["result"]) for e in events if e["type"] == "tool"} == {
        ("mcp", "[secret]")
    }

    config = yaml.safe_load((project.folder / "dir/config.yaml").read_bytes())
    assert config["sample_size"] == 3 and config["mcp_server"]["args"][2] == "${MY_TOKEN}"
    versions = json.loads((project.folder / "dir/versions.json").read_bytes())
    assert all(versions[key] for key in ("liftbench", "python", "revision", "packages"))
    assert versions["arms"]["mcp"]["servers"][0]["digest"]

    task = tasks[0]["instance_id"]
    assert run_id in command("report", "list").stdout
    assert json.loads(command("report", "list", "--json").stdout)[0]["scores"] == {
        "baseline": 0,
        "mcp": 1,
    }
    assert json.loads(command("report", run_id[:-2], "--json").stdout) == done.json
    shown = command("report", "trial", f"{run_id}/{task}/mcp/1").stdout
    assert "getenv" in shown and "<b>x</b>" in shown and "[red]" in shown and "\x1b" not in shown
    assert f"did you mean '{task}/mcp'" in command("report", "trial", f"{task}/mpc", code=2).stderr

    shutil.rmtree(project.state)
    shutil.move(project.folder / "dir", project.folder / "moved")
    monkeypatch.setenv("LIFTBENCH_HOME", str(project.folder / "elsewhere"))
    again = command("report", "moved", "-o", "again.json", *written_to("second"))
    assert done.json["headline"] in " ".join(again.stdout.splitlines())
    assert json.loads((project.folder / "again.json").read_bytes()) == done.json
    for name in FILES.values():
        assert (project.folder / "second" / name).read_bytes() == (first / name).read_bytes(), name
    assert command("report", "trial", f"{task}/mcp", "moved").stdout == shown
    command("report", "moved", "--output-dir", "bare", "--disable-logs")
    assert sorted(path.name for path in (project.folder / "bare").iterdir()) == [
        "config.yaml", "report.md", "results.json", "versions.json",
    ]  # fmt: skip


def test_each_arm_names_its_own_server_and_headers_stay_out(project, load):
    remote = {"url": "https://me:pw1@mcp.test/?key=pw2", "headers": {"X-Team": "pw3"}}
    project.experiment(remote, base_url="http://127.0.0.1:1/v1?api_key=pw4")
    assert "pw" not in json.dumps(load().outputs.settings)

    arms = {name: {"mcp_servers": {"s": sloppy(name)}} for name in ("old", "new")}
    project.experiment(arms=arms)
    project.run("--output-junit", "junit.xml")
    suites = JUnitXml.fromfile(str(project.folder / "junit.xml"))
    assert {
        suite.name: each.value
        for suite in suites
        for each in suite.properties()
        if each.name == "mcp_args"
    } == {name: str(["sloppy_server.py", name]) for name in arms}


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--api-key=abc", "--port", "80"], ["--api-key=[secret]", "--port", "80"]),
        (["-c", "serve --token 'a b' --name x"], ["-c", "serve --token '[secret]' --name x"]),
        (["-c", "env API_KEY=abc"], ["-c", "env API_KEY=[secret]"]),
        (['{"a": "b", "password": "c"}'], ['{"a": "b", "password": "[secret]"}']),
        (["https://h.test/?token=a%2Fb&v=1"], ["https://h.test/?token=[secret]&v=1"]),
        (["https://ghp1aB2cD3eF4gH5iJ6kL7@h.test/x"], ["https://[secret]@h.test/x"]),
        (
            ["https://h.test/3f2b8c1e-7a4d-4e0b-9c55-0d1e2f3a4b5c/sse"],
            ["https://h.test/[secret]/sse"],
        ),
        (["--key", "1", "v10.py"], ["--key", "[secret]", "v10.py"]),
        (
            [
                "https://h.test/llama-3-70b-instruct-turbo/v1",
                "--max-tokens",
                "5",
                "--token",
                "${T}",
            ],
            None,
        ),
    ],
)
def test_secrets_in_a_command_line(words, shown):
    assert without_secrets(words) == (shown or words)


def test_a_long_results_file_is_whole(project):
    """Its trials, its tasks and its long mappings are each written in several batches."""
    titles = {f"t{number}": f'Line\n"{number}"' for number in range(1201)}
    facts = {"task_titles": titles, "empty": {}, "nested": {"by_number": {1: [titles]}}}
    run = whole_run({"baseline": "pf" * 600 + "p", "mcp": "p" * 1201}, facts=facts)

    text = (project.folder / save(project, "long.json", run)).read_text()

    results = json.loads(text)
    assert text == json.dumps(results, indent=1, ensure_ascii=False) + "\n"
    assert results["metadata"]["task_titles"] == titles
    assert results["metadata"]["nested"] == {"by_number": {"1": [titles]}}
    assert [each["task"] for each in results["trials"]] == [each.task for each in run.trials]
    assert [each["mcp"]["resolved"] for each in results["tasks"]] == [True] * 1201


def test_junit_tells_errors_from_failures(project, command):
    run = whole_run({"a": "ppfe", "b": "pffp"}, attempts=2, each={"seconds": 1.5})
    junit = JUnitXml.fromstring(
        command("report", save(project, "r.json", run), "--format", "junit").stdout.encode()
    )
    assert (junit.tests, junit.failures, junit.errors, junit.time) == (8, 3, 1, 12)
    assert {case.name: [(type(r), r.type) for r in case.result] for case in next(iter(junit))} == {
        "t0 #1": [],
        "t0 #2": [],
        "t1 #1": [(Failure, "UnresolvedTask")],
        "t1 #2": [(Error, "provider_error")],
    }


def test_text_stays_text(project, command):
    said = {"reply": f"{HOSTILE}\n[[ATTACHMENT|/x]]", "detail": HOSTILE, "tool_usage": {HOSTILE: 1}}
    outcomes = {"a": "pf", f"b{HOSTILE}": "fp"}
    run = whole_run(outcomes, task=HOSTILE, benchmark=HOSTILE, each=said)
    save(project, "r.json", replace(run, warnings=(f"# {HOSTILE}\n\n# more",)))
    save(project, "old.json", whole_run(dict.fromkeys(outcomes, "pp"), task=HOSTILE))
    files = written_to(".")[:-2]
    gate = ("--baseline-results", "old.json", "--regression-threshold", "0")
    done = command("report", "r.json", *gate, *files, code=1)
    legible = HOSTILE.replace("\x1b", "?").replace("\x00", "?")
    assert legible in done.stdout and not {"\x1b", "\x00"} & set(done.text)

    tokens = GITHUB.parse((project.folder / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h2", *["h3"] * 3]
    assert [token.content.strip() for token in tokens if token.type == "html_block"] == [
        "<details><summary>2 tasks</summary>", "</details>",
    ]  # fmt: skip
    text = [child.content for child in inline]
    assert not any("@octocat" in each or "#12" in each for each in text)
    assert f"{legible}0" in [each.replace("\u200b", "") for each in text]

    case = next(iter(next(iter(JUnitXml.fromfile(str(project.folder / "junit.xml"))))))
    assert case.name == f"{legible}0" and "[[ATTACHMENT|" not in case.system_out
    item = ElementTree.parse(project.folder / "results.xml").find("trials/item")
    assert (item.findtext("detail"), item.find("tool_usage/entry").get("key")) == (legible, legible)
    assert (
        yaml.safe_load((project.folder / "results.yaml").read_bytes())["trials"][0]["detail"]
        == HOSTILE
    )
    row = next(csv.DictReader(StringIO((project.folder / "trials.csv").read_text())))
    assert (row["task"], row["detail"]) == (f"'{legible}0", f"'{legible}")


def test_only_numbers_may_start_a_cell_with_a_sign(project, command):
    replies = {
        "-5": "-5",
        "+1.5": "+1.5",
        "=5": "'=5",
        "@5": "'@5",
        "-1+A1": "'-1+A1",
        "\t=A1": "'\t=A1",
    }
    run = whole_run({"a": "p" * len(replies)})
    trials = tuple(replace(t, reply=reply) for t, reply in zip(run.trials, replies, strict=True))
    table = command(
        "report", save(project, "r.json", replace(run, trials=trials)), "--format", "csv"
    )
    assert [row["reply"] for row in csv.DictReader(StringIO(table.stdout))] == [*replies.values()]


def test_escaped_markdown_reads_as_typed():
    random = Random(0)
    for _ in range(1500):
        text = "".join(random.choices("a1  __*`~[]()<>!##+--=.:|&\\@/", k=random.randint(1, 7)))
        if typed := " ".join(text.split()):
            _, inline, _ = GITHUB.parse(escape(text))
            assert {child.type for child in inline.children} == {"text"}, text
            assert "".join(c.content for c in inline.children).replace("\u200b", "") == typed


def test_yaml_reads_the_same_in_both_versions():
    words = ["no", "NULL", "1e3", "0o7", "1:20", "~", "a: b", "", " a", "- a", "#", "2026-03-01"]
    words += ["k" * 1100, "a\nb", "\x00\x7f\x85\u2028\ufeff\uffff", "é😀", "'\"\\", "<<", "="]
    others = [None, True, 7, 1e-5, 1e16, -1.5e-7, [], {}, [[1, [2]], {"a": [{}], "b": {"c": 1}}]]
    data = {
        "keys": {word: [word] for word in words},
        "items": [{word: word} for word in words],
        "others": others,
    }
    document = yaml_document(data)
    assert yaml.safe_load(document) == YAML(typ="safe", pure=True).load(document) == data


def test_markdown_fits_a_comment(project, command):
    run = whole_run({"a": "pf" * 400, "b": "pf" * 399 + "pp"}, task="é" * 150)
    save(project, "r.json", replace(run, warnings=tuple(f"{n} {'w' * 3000}" for n in range(50))))
    page = command("report", "r.json", "--format", "markdown").stdout
    assert len(page.encode()) <= 65_536
    assert "| b | no difference |" in page and "left out, to fit a comment" in page
    page = command("report", save(project, "r.json", run), "--format", "markdown").stdout
    assert page.split("|---|---|---|\n")[-1].startswith(f"| {'é' * 150}799 | failed")
    assert page.endswith(" more.\n\n</details>\n")


def _without(*path):
    def change(data):
        holder = data
        for key in path[:-1]:
            holder = holder[key]
        del holder[path[-1]]
        return data

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: json.dumps(data, indent=1)[:-200], "not JSON results, or cut short"),
        (lambda data: "", "r.json:1: not JSON results"),
        (lambda data: b"\x89PNG\r\n\x1a\n\xff", "not JSON results"),
        (lambda data: "[" * 100_000, "not JSON results"),
        (lambda data: [1], "not a results file of liftbench or mcpbr"),
        (lambda data: {"resolved_ids": [], "tasks": [{}]}, "not a results file"),
        (lambda data: {**data, "format": 2}, "has format 2"),
        (lambda data: {**data, "trials": data["trials"] * 2}, "t0 is in it twice"),
        (
            lambda data: {"tasks": [{"mcp": {"resolved": True}}]},
            "tasks.0.instance_id: Field required",
        ),
        (_without("trials"), "it lacks 'trials'"),
        (_without("trials", 1, "status"), "trials.1.status: Field required"),
        (_without("metadata", "benchmark"), "metadata.benchmark: Field required"),
        (_without("metadata", "arms", "b", "servers"), "metadata.arms.b.servers: Field required"),
    ],
)
def test_a_truncated_or_foreign_file_is_named(project, command, change, message):
    save(project, "r.json", whole_run({"a": "pf", "b": "pp"}))
    project.write("r.json", change(json.loads((project.folder / "r.json").read_bytes())))
    for words in (["report"], ["compare"], ["run", "--baseline-results"]):
        error = command(*words, "r.json", code=2).stderr
        assert error.startswith("Error: r.json") and message in error and error.count("\n") == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_saved_by_other_programs(project, command, encoding):
    save(project, "r.json", whole_run({"z": "pf", "a": "pp"}))
    data = json.loads((project.folder / "r.json").read_bytes())
    project.write(
        "s.json", json.dumps(data, indent=2, sort_keys=True).replace("\n", "\r\n").encode(encoding)
    )
    assert command("report", "s.json").stdout == command("report", "r.json").stdout


def test_an_unwritable_output_is_found_before_the_run(project, model, command):
    project.experiment()
    project.write("file", "")
    project.write("folder/inside", "")
    (project.folder / "dangling").symlink_to("nowhere/x")
    (project.folder / "loop").symlink_to("loop")
    cases = {
        **{
            (flag, "file/x"): "Not a directory"
            for flag in ("-o", *FILES, "--log-dir", "--output-dir")
        },
        ("-o", "folder"): "folder cannot be written: Is a directory",
        ("-o", "dangling"): "dangling cannot be written",
        ("-o", "loop"): "loop cannot be written",
        ("-o", "x" * 300): "File name too long",
        ("-o", "new/" + "x" * 300): "File name too long",
        ("-r", "liftbench.yaml"): "one of the experiment's own files",
        ("-o", "x", "-r", "./x"): "named for two outputs",
        ("-o", "x", "--log-dir", "x"): "named for two outputs",
        ("-r", "d/results.json", "--output-dir", "d"): "named for two outputs",
    }
    before = sorted(project.folder.iterdir())
    for flags, message in cases.items():
        assert message in command("run", *flags, code=2).stderr, flags
    assert not model.requests and sorted(project.folder.iterdir()) == before

    save(project, "r.json", whole_run({"a": "p"}))
    assert "will not be overwritten" in command("report", "r.json", "-r", "r.json", code=2).stderr
    assert "holds no events" in command("report", "r.json", "-l", "x", code=2).stderr


def test_an_output_that_breaks_during_the_run_costs_no_other(project, model):
    project.experiment()
    model.script = lambda request: (project.write("late", "") and None) or "42"
    done = project.run("-r", "late/report.md", "--output-csv", "trials.csv", code=3)
    assert "late/report.md cannot be written" in done.stderr and "passed 1 of 1" in done.stdout
    assert done.trial["status"] == "passed" and (project.folder / "trials.csv").exists()


@pytest.mark.installed
@pytest.mark.parametrize("gives_up", [False, True])
def test_ctrl_c_while_the_results_are_written(project, command, gives_up):
    project.experiment(agent="reference")
    for name in ("first.md", "second.csv"):
        os.mkfifo(project.folder / name)
    process = project.start("run", "-o", "out.json", "-r", "first.md", "--output-csv", "second.csv")
    assert "passed 1 of 1" in (project.folder / "first.md").read_text()
    process.send_signal(signal.SIGINT)
    assert any("Writing the results" in line for line in process.stderr)
    if gives_up:
        process.send_signal(signal.SIGINT)
    else:
        assert ",passed," in (project.folder / "second.csv").read_text()
    done = project.finish(process, 130)
    assert done.trial["status"] == "passed"
    assert (f"liftbench report {done.json['metadata']['run']}" in done.stderr) == gives_up
    assert "passed 1 of 1" in command("report").stdout
