"""liftbench tokens"""

import json
import shutil
import subprocess

import pytest
from support.project import REPOSITORY, require, sloppy

from liftbench.core.arm import Rendering
from liftbench.core.errors import UsageError
from liftbench.features.tokens import counting
from liftbench.features.tokens.config import load_study
from liftbench.responses.renderings import render

ROWS = [{"number": n, "title": f"Fix bug {n}", "draft": n % 2 == 0} for n in range(30)]


def tokens(project, *args, code=0, **keys):
    if keys:
        project.write("tokens.yaml", keys)
    return project.cli("tokens", "tokens.yaml", "--out", "out.json", *args, code=code)


def wire(value):
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def by_name(figures):
    return {each["scenario"]: each for each in figures["scenarios"]}


def measured(project, o200k, code=0, **keys):
    """Runs it, and checks every count against tiktoken's on the saved results."""
    result = tokens(project, "--save", "saved.json", code=code, **keys)
    saved, scenarios = json.loads((project.folder / "saved.json").read_text()), by_name(result.json)
    for each in saved["scenarios"]:
        if sent := each["result"]:
            figures, (block,) = scenarios[each["scenario"]], sent["content"]
            assert figures["response"]["json_tokens"] == o200k(wire(sent))
            assert figures["response"]["json_bytes"] == len(wire(sent).encode())
            assert figures["text"]["json_tokens"] == o200k(block["text"])
    definitions = {each["tool"]: each["tokens"] for each in result.json["definitions"]["tools"]}
    assert definitions == {tool["name"]: o200k(wire(tool)) for tool in saved["tools"]}
    assert result.json["tokenizer"] == "tiktoken(o200k_base)"
    return result, scenarios


def test_git_server(project, o200k):
    project.write("repo/a.txt", "one")
    for line in ("init -q", "add a.txt", "-c user.name=A -c user.email=a@example.com commit -qm é"):
        subprocess.run(
            ["git", *line.split()], cwd=project.folder / "repo", env=project.env, check=True
        )
    here = {"repo_path": "{workdir}/repo"}
    result, scenarios = measured(
        project,
        o200k,
        code=3,
        mcp_server={"command": "mcp-server-git"},
        scenarios=[
            {"tool": "git_create_branch", "arguments": {**here, "branch_name": "made"}},
            {"tool": "git_log", "arguments": here},
        ],
    )
    assert "not marked read-only" in result.json["errors"][0]["error"]
    assert not (project.folder / "repo/.git/refs/heads/made").exists()
    assert (scenarios["git_log"]["converted"], scenarios["git_log"]["response"]["bytes_saved"]) == (
        False,
        0,
    )


def test_time_server(project, o200k):
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "{zone}"}
    result, scenarios = measured(
        project,
        o200k,
        mcp_server={"command": "mcp-server-time"},
        sweep={"zone": ["Asia/Tokyo", "Europe/Oslo"]},
        scenarios=[{"name": "convert", "tool": "convert_time", "arguments": zones}],
    )
    assert list(scenarios) == ["convert[zone=Asia/Tokyo]", "convert[zone=Europe/Oslo]"]
    assert all(each["converted"] for each in scenarios.values())
    assert "T21:00:00+09" not in json.dumps(result.json) + result.text  # No body is kept unasked.


def test_filesystem_server(project, o200k):
    require(shutil.which("npx"), "Node.js")
    for number in range(12):
        project.write(f"files/{number}.txt", "<|endoftext|> 日本語")
    _, scenarios = measured(
        project,
        o200k,
        mcp_server={"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "{workdir}"]},
        workdir="files",
        scenarios=[
            {"tool": "directory_tree", "arguments": {"path": "{workdir}"}},
            {"tool": "read_text_file", "arguments": {"path": "{workdir}/1.txt"}},
        ],
    )  # fmt: skip
    tree = scenarios["directory_tree"]
    assert tree["rows"] == 12 and tree["text"]["tokens_saved_percent"] > 50
    # Its structuredContent is on both sides, so dropping it is not credited to Markdown.
    assert tree["response"]["markdown_tokens"] > tree["structured_content_tokens"] > 100
    assert scenarios["read_text_file"]["response"]["tokens_saved"] == 0


def test_figures_have_the_shape_of_githubs(project, o200k):
    project.write("rows.json", b"\xef\xbb\xbf" + wire(ROWS).encode() + b"\r\n")
    result = tokens(
        project,
        "--set",
        "repo=2048",
        variables={"owner": "cli", "repo": "cli"},
        renderings={"titles": {"fields": ["title"]}, "broken": {"command": ["false"]}},
        scenarios=[
            {"name": "list", "tool": "pulls", "fixture_file": "rows.json"},
            {"name": "diff", "tool": "pulls", "fixture": "diff --git a/x b/x"},
            {"tool": "create", "fixture": {"id": "1", "url": "{owner}/{repo}"}},
        ],
    )
    figures, scenarios = result.json, by_name(result.json)
    markdown = '- id: "1"\n- url: cli/2048'
    sent, rendered = (
        wire({"content": [{"type": "text", "text": text}]})
        for text in ('{"id":"1","url":"cli/2048"}', markdown)
    )
    assert scenarios["create"]["response"] == {
        "json_bytes": len(sent),
        "markdown_bytes": len(rendered),
        "bytes_saved": len(sent) - len(rendered),
        "bytes_saved_percent": round(100 - 100 * len(rendered) / len(sent), 1),
        "json_tokens": o200k(sent),
        "markdown_tokens": o200k(rendered),
        "tokens_saved": o200k(sent) - o200k(rendered),
        "tokens_saved_percent": round(100 - 100 * o200k(rendered) / o200k(sent), 1),
    }
    assert scenarios["create"]["text"]["markdown_tokens"] == o200k(markdown)
    assert scenarios["list"]["text"]["json_tokens"] == o200k(wire(ROWS))
    assert (figures["repository"], figures["definitions"]) == ("cli/2048", None)
    sums = figures["aggregates"]
    assert [
        each["scenarios"] for each in (sums["all"], sums["converted"], sums["by_tool"]["pulls"])
    ] == [3, 2, 2]
    assert sums["by_tool"]["pulls"]["tokens_saved"] == scenarios["list"]["response"]["tokens_saved"]
    titles = by_name(figures["renderings"]["titles"])["list"]["text"]
    assert titles["rendered_tokens"] == o200k(wire([{"title": row["title"]} for row in ROWS]))
    assert "broken left list as sent, because the command exited with code 1" in result.stdout

    def saving(size):
        return o200k(wire(ROWS[:size])) - o200k(render(wire(ROWS[:size]), Rendering("markdown")))

    even = scenarios["list"]["break_even_rows"]
    assert saving(even - 1) <= 0 < saving(even)


def test_one_failure_loses_no_other_scenario_and_results_can_be_replayed(project):
    def returning(name, text, **more):
        result = {"content": [{"type": "text", "text": text}], **more}
        return {"name": name, "tool": "returns", "arguments": {"result": result}}

    project.env["DB_TOKEN"] = "dummy-secret-value"
    first = tokens(
        project,
        *("--approx", "--allow", "*", "--save", "saved.json"),
        code=3,
        mcp_server=sloppy("banner", "pages", env={"DB_TOKEN": "${DB_TOKEN}"}),
        scenarios=[
            *({"tool": name} for name in ("fail", "crash", "screenshoot", "screenshot")),
            {"tool": "huge", "arguments": {"megabytes": 0}},
            {"tool": "getenv", "arguments": {"name": "DB_TOKEN"}},
            returning("deep", "[" * 5000 + "]" * 5000),
            returning("odd", '[{"a": "\\ud800", "b": NaN}, {"a": "\\u001b[31m"}]'),
            returning("structured", "words", structuredContent={"a": [1]}),
        ],
    )
    errors = {each["scenario"]: each["error"] for each in first.json["errors"]}
    assert list(errors) == ["fail", "crash", "screenshoot"]
    assert "database is locked" in errors["fail"] and "'screenshot'" in errors["screenshoot"]
    scenarios = by_name(first.json)
    assert [name for name, each in scenarios.items() if each["converted"]] == ["odd"]
    assert "nested deeper" in scenarios["deep"]["problem"]
    image = scenarios["screenshot"]
    assert image["binary_bytes"] == 400_008 and image["response"]["json_tokens"] < 30
    assert len(first.json["definitions"]["tools"]) == 20 and "not MCP" in first.stdout
    assert "dummy-secret" not in (project.folder / "saved.json").read_text()

    del project.env["DB_TOKEN"]
    (project.folder / "sloppy_server.py").unlink()
    again = tokens(project, "--approx", "--replay", "saved.json", code=3).json
    assert {**by_name(again), "getenv": None} == {**scenarios, "getenv": None}
    assert again["captured_at"] == first.json["captured_at"]
    assert (
        "not a file that --save wrote"
        in tokens(project, "--approx", "--replay", "tokens.yaml", code=2).stderr
    )


def test_definitions_by_anthropics_endpoint(project, model):
    project.env["ANTHROPIC_API_KEY"] = "dummy-key"
    server = sloppy("pages", *(f"tool=t{n}" for n in range(5)))
    result = tokens(project, mcp_server=server, tokenizer="anthropic:sonnet", base_url=model.url)
    framing, first, *_ = model.token_counts
    assert first.path == "/v1/messages/count_tokens" and "dummy-key" in str(first.headers)
    definition = wire({"name": "t0", "inputSchema": {"type": "object"}})
    assert first.body == {
        "model": "claude-sonnet-5-5",
        "messages": [{"role": "user", "content": definition}],
    }
    each = len(first.text) // 4 - len(framing.text) // 4 + 1
    assert [tool["tokens"] for tool in result.json["definitions"]["tools"]] == [each] * 5
    assert "t4" in result.stdout and not model.requests


def test_hugging_face_tokenizer_from_a_file(tmp_path):
    words = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    cut = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    file = {
        "version": "1.0",
        "model": words,
        "pre_tokenizer": {"type": "Whitespace"},
        "truncation": cut,
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    assert counting.from_hugging_face(".", tmp_path, None).count("one two, three") == 4


def test_text_that_tiktoken_cannot_take_is_refused(o200k):
    with pytest.raises(counting.CountError, match="cannot count it"):
        counting.from_tiktoken("o200k_base").count(" " * 2_000_000)


def test_githubs_scenarios(load, monkeypatch):
    monkeypatch.setenv("GITHUB_PERSONAL_ACCESS_TOKEN", "dummy")
    path = REPOSITORY / "examples/github-tokens.yaml"
    study = load_study(path, {"owner": "cli", "pull_number": "7"}, {}, replays=False)
    arguments = {each.name: each.arguments for each in study.scenarios}
    assert len(arguments) == 17 and not study.warnings
    assert arguments["pull_request_read.get_review_comments"] == {
        "method": "get_review_comments", "owner": "cli", "repo": "github-mcp-server", "pullNumber": 7, "perPage": 30,
    }  # fmt: skip
    swept = load_study(path, {}, {"per_page": "1, 10,30"}, replays=False).scenarios
    assert len(swept) == 7 + 10 * 3  # What has no page size is captured once.
    assert [each.arguments["perPage"] for each in swept[6:9]] == [1, 10, 30]


def study_of(project, text, **pinned):
    path = project.write("tokens.yaml", f"mcp_server: {{command: x}}\nvariables: {{n: 3}}\n{text}")
    return load_study(path, pinned, {}, replays=False)


def test_arguments_as_typed(project, load):
    line = "scenarios: [{tool: t, arguments: {day: 2026-03-01, country: NO, a: {n}, b: 'n={n}', c: '{x} y'}}]"
    (scenario,) = study_of(project, line).scenarios
    assert scenario.arguments == {
        "day": "2026-03-01",
        "country": "NO",
        "a": 3,
        "b": "n=3",
        "c": "{x} y",
    }
    with pytest.raises(UsageError, match="no variable 'm'"):
        study_of(project, line, m="1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenarios: [{tool: t}, {tool: t}]", "already a scenario named 't'"),
        ("scenarios: [{tool: t, args: {}}]", "unknown key 'args'"),
        ("scenarios: [{name: a}]", "tool is missing"),
        ("scenarios: [{tool: t, arguments: {a: '{nn}'}}]", "did you mean 'n'"),
        ("scenarios: [{tool: t, arguments: {a: 1}, fixture: x}]", "only one of"),
        ("scenarios: [{tool: t, fixture_file: gone}]", "cannot be read"),
        ("renderings: {toon: markdown}", "always measured"),
        ("sweep: {n: []}", "at least 1 item"),
        ("workdir: gone", "no folder"),
    ],
)
def test_bad_file(project, load, text, message):
    with pytest.raises(UsageError, match=rf"tokens.yaml:3: .*{message}"):
        study_of(project, text)


def test_keys_that_would_have_no_effect(project, load):
    text = "scenarios: [{tool: list}]\nrenderings: {mine: {format: toon, tools: [lsit]}}"
    assert "the rendering mine covers no scenario's tool" in study_of(project, text).warnings
    refused = tokens(project, code=2, mcp_server=sloppy(), base_url="http://localhost/v1")
    assert "base_url goes with" in refused.stderr


def test_the_manuals_example_loads(project, load, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "dummy")
    example = (REPOSITORY / "docs/tokens.md").read_text().split("```")[1].removeprefix("yml")
    study = load_study(project.write("tokens.yaml", example), {}, {}, replays=False)
    assert study.scenarios[1].name == "pulls[per_page=10]" and not study.warnings
