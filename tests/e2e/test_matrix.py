"""Evaluations: a matrix of setups on a repository's own tasks."""

import json
import os
import pty
import re
import subprocess

import pytest
from support.clis import DRIVERS, offered, results, share_download, turns
from support.forges import Repo
from support.model import call, steps
from support.project import BIN, REPOSITORY, sloppy

import liftbench
from liftbench.core.arm import Price

MEND = "echo 'def double(x): return x + x' >shop.py"
TEST = """\
import unittest, shop
class T(unittest.TestCase):
    def test_double(self): assert shop.double(2) == 4
"""
USER = "../home/.config/ber/bench"
CLAUDE = {"tool": "claude-code", "model": "sonnet-5", "effort": "high"}
CODEX = {"tool": "codex", "model": "gpt-5.6-terra", "effort": "low"}
BUILTIN = {"tool": "builtin", "model": "openai-compatible/m"}
PLAN_BUILD = {
    "tool": "plan-build",
    "type": "workflow",
    "steps": [
        {"name": "plan", "tool": "claude-code", "model": "opus-5", "timeout": "10m"},
        {"name": "build", **CODEX, "prompt": "Do {handover}/plan.md for ${USER}"},
    ],
}


@pytest.fixture
def shop(project, local_builds):
    """A repository with one validated task."""
    repo = Repo(project.folder)
    start = {"shop.py": "def double(x): return x\n", "tests/__init__.py": ""}
    repo.commit("Start", {**start, "CLAUDE.md": "mark-doc", "AGENTS.md": "mark-doc"})
    fix = {"shop.py": "def double(x): return 2 * x\n", "tests/test_shop.py": TEST}
    repo.commit("double(2) should be 4 (#1)", fix)
    config = {"environment": {"setup": ["true"]}, "verify": {"runner": "unittest"}}
    project.write(".liftbench/config.yaml", config)
    project.cli("task", "harvest", "--no-api", "--repeats", "1", "--sandbox", "local")
    project.env["OPENAI_COMPATIBLE_BASE_URL"] = project.model.url


def evaluation(project, *blocks, folder=".liftbench/evaluations", **keys):
    return project.write(f"{folder}/e.yaml", {"tools": list(blocks), **keys})


@pytest.fixture
def planned(project, load):
    """Loads blocks in a project of BERBench's first generation, whose task it had validated."""
    (project.folder / ".git").mkdir()
    project.write(".ber/bench/config.yaml", "# nothing\n")
    for name in ("issue.md", "tests.patch", "gold.patch"):
        project.write(f".ber/bench/challenges/7/{name}", "text")
    challenge = {
        "source": {"base_commit": "a" * 40},
        "verify": {"script": ["true"]},
        "validated": {"base_fail": True, "gold_pass": True},
    }
    project.write(".ber/bench/challenges/7/challenge.yaml", challenge)
    project.write(f"{USER}/tools/plan-build.yaml", PLAN_BUILD)

    def experiment(*blocks, **keys):
        path = evaluation(project, *blocks, folder=".ber/bench/experiments", **keys)
        return liftbench.load(path)

    return experiment


def names(experiment):
    return [arm.name for arm in experiment.arms]


def declined_at_a_terminal(project):
    """What it showed before it asked."""
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    os.write(ours, b"n\n")
    argv = [BIN / "liftbench", "run", "e"]
    subprocess.run(argv, cwd=project.folder, env=project.env, check=True, **streams)
    shown = os.read(ours, 2**16).decode()
    for descriptor in (ours, theirs):
        os.close(descriptor)
    return shown


def test_a_run_gives_a_leaderboard_and_is_reused(project, model, shop):
    servers = ["none", {"calc": sloppy("tool=add", version="1", cwd="../..", where="host")}]
    evaluation(project, {**BUILTIN, "mcp_servers": servers}, {"tool": "reference"}, attempts=2)
    project.write(f"{USER}/pricing.yaml", "models: {m: {input: 10000, cache_read: 1, output: 0}}")
    mending = steps(call("shell", command=MEND), "Done.")
    model.script = lambda request: mending(request) if "add" in request.tools else "No idea."
    assert "needs --yes" in project.run("e", code=2).stderr
    assert "name the evaluation to run; choose from e" in project.run(code=2).stderr
    assert "= 6 trials, 6 to run" in declined_at_a_terminal(project)
    assert not model.requests

    result = project.run("e", "--yes")
    plain = "builtin/openai-compatible/m"
    entries = result.json["leaderboard"]["entries"]
    assert [(e["arm"], e["rate"], e["cost_usd"], e["patch_lines"]) for e in entries] == [
        ("reference", 1, 0, 2),
        (f"{plain} +calc", 1, 2, 2),
        (plain, 0, 1, 0),
    ]
    assert "Leaderboard on 1 task" in result.stdout

    calls = len(model.requests)
    evaluation(project, {**BUILTIN, "mcp_servers": servers[1]})
    again = project.run(".liftbench/evaluations/e.yaml", "--yes")
    assert len(model.requests) == calls and "reused from earlier runs" in again.stdout
    assert again.json["leaderboard"]["tasks"] == 1
    assert "1 trial, 1 to run" in project.run("e", "--task", "1", "--fresh", "--dry-run").stdout


@pytest.fixture
def downloaded(project):
    """A sealed test has no network, but its fixtures are first set up with one."""
    for agent in ("claude-code", "codex"):
        share_download(project, agent)


@pytest.mark.slow
@pytest.mark.sealed
def test_built_in_options_reach_the_real_clis(project, model, shop, downloaded):
    without = {"project_doc": "none", "system_prompt": "none"}
    blocks = [
        CLAUDE,
        {**CLAUDE, "options": {**without, "skills": "none", "max_turns": 5}},
        CODEX,
        {**CODEX, "options": {**without, "sandbox": "workspace-write"}},
    ]
    evaluation(project, *blocks)
    scripts = {}
    for cli, family in ((DRIVERS["claude-code"], "ANTHROPIC"), (DRIVERS["codex"], "OPENAI")):
        project.env |= {cli.key_variable: "dummy-provider-key", f"{family}_BASE_URL": model.url}
        scripts[cli.agent] = turns(cli.shell(MEND), "Done.")
    model.script = lambda r: scripts["claude-code" if "messages" in r.path else "codex"](r)
    result = project.run("e", "--yes")

    assert [(t["status"], t["patch"]["files"]) for t in result.trials()] == [("passed", 1)] * 4
    assert "workspace-write has no effect" in result.stdout
    openings = [request for request in model.requests if not results(request)]
    for path, own_prompt in (("messages", "# Doing tasks"), ("responses", "You are Codex")):
        pair = (request for request in openings if path in request.path)
        changed, plain = sorted(pair, key=lambda request: "mark-doc" in request.text)
        assert "mark-doc" in plain.text and "mark-doc" not in changed.text
        assert own_prompt in plain.text and own_prompt not in changed.text
        assert "Skill" not in offered(changed)


def test_blocks_add_up_and_lists_multiply(planned):
    claude = {**CLAUDE, "effort": ["low", "max"], "options": {"agents_md": ["default", "none"]}}
    experiment = planned(claude, {**CODEX, "tool_version": ["latest", "0.146.0"]}, CLAUDE, CLAUDE)
    assert names(experiment) == [
        "claude-code/sonnet-5/low",
        "claude-code/sonnet-5/low agents_md=none",
        "claude-code/sonnet-5/max",
        "claude-code/sonnet-5/max agents_md=none",
        "codex@latest/gpt-5.6-terra/low",
        "codex@0.146.0/gpt-5.6-terra/low",
        "claude-code/sonnet-5/high",
    ]
    assert str(experiment.arms[0].model) == "anthropic/claude-sonnet-5"
    assert experiment.arms[5].options["version"] == "0.146.0"
    assert any("is listed twice, so it runs once" in each for each in experiment.warnings)


def test_steps_are_axes_over_the_workflow_and_then_the_block(planned):
    sweep = {"plan": {"model": ["opus-5", "sonnet-5"], "options": {"skills": "none"}}}
    sweep["build"] = {"effort": ["low", "ultra"], "timeout": "90s"}
    block = {"tool": "plan-build", "model": "fable-5", "effort": "max", "steps": sweep}
    arms = planned({**block, "pre": "echo ${HOME}"}).arms
    assert len(arms) == 4
    assert arms[3].name.startswith(
        "plan-build plan=sonnet-5/max plan.skills=none build=gpt-5.6-terra/ultra pre="
    )
    plan, build = arms[0].steps
    assert (plan.arm.model.name, plan.arm.effort) == ("claude-opus-5", "max")
    assert (plan.timeout_seconds, build.timeout_seconds) == (600, 90)
    assert (plan.arm.options["pre"], build.arm.effort) == (["echo ${HOME}"], "low")
    assert build.prompt == "Do {handover}/plan.md for ${USER}"


def test_overlays_and_defaults_of_the_user_and_the_project(project, planned, monkeypatch):
    on = {"args": ["--plugin-dir", "/opt/x"], "pre": ["a"], "post": ["b"], "env": {"X": "${Y}"}}
    on |= {"require_env": {"LICENCE": "ask Kim"}, "network": {"allow": ["x.example"]}}
    overlay = {"tool": "claude-code", "extends": "builtin"}
    mine = {"id": "claude-mine", "effort": ["high"]}
    options = {
        "x": {"default": "off", "values": {"off": {}, "on": on}},
        "user_settings": {"default": "a", "values": ["a", "b"], "args": ["--from={value}"]},
    }
    lower = {"version": "2.1.1", "models": {"mine": mine}, "options": options}
    project.write(f"{USER}/tools/claude-code.yaml", {**overlay, **lower})
    project.write(".ber/bench/tools/claude-code.yaml", {**overlay, "version": "2.1.2"})
    user = {"defaults": {"attempts": 2, "concurrency": 3}, "agent": {"allow_hosts": ["u.example"]}}
    project.write(f"{USER}/config.yaml", user)
    defaults = {"attempts": 4, "cell_timeout": "1h", "resources": {"memory": "1GiB"}}
    project.write(".ber/bench/config.yaml", {"defaults": defaults})
    block = {**CLAUDE, "model": "mine", "options": {"x": ["off", "on"]}}
    with pytest.raises(liftbench.LiftbenchError, match="needs the variable LICENCE: ask Kim"):
        planned(block)

    monkeypatch.setenv("LICENCE", "1")
    experiment = planned(block, budget=5)
    off, arm = experiment.arms
    assert (off.options["args"], off.allowed_hosts) == (["--from=a"], ("u.example",))
    assert arm.options["args"] == ["--from=a", "--plugin-dir", "/opt/x"]
    assert [arm.options[key] for key in ("version", "pre", "post")] == ["2.1.2", ["a"], ["b"]]
    assert (arm.env, arm.allowed_hosts) == ({"X": "${Y}"}, ("u.example", "x.example"))
    assert (
        experiment.design.attempts,
        experiment.execution.max_concurrent,
        experiment.execution.budget,
    ) == (4, 3, 5)
    assert (experiment.design.limits.timeout_seconds, experiment.design.limits.memory_mb) == (
        3600,
        1024,
    )


def test_bedrock_in_both_generations(planned):
    first = {**CLAUDE, "model": "bedrock/opus-5", "options": {"provider": ["bedrock"]}}
    second = {"tool": "claude-code-bedrock", "model": "sonnet-4.6-us", "effort": "low"}
    assert [(arm.agent, str(arm.model), arm.env) for arm in planned(first, second).arms] == [
        ("claude-code", "bedrock/anthropic.claude-opus-5", {}),
        ("claude-code", "bedrock/us.anthropic.claude-sonnet-4-6", {}),
    ]


def test_prices_merge_by_rate_and_zeros_make_them_unknown(project, planned):
    rates = {"claude-sonnet-4-6": {"output": 1}, "claude-opus-5": {"input": 0, "output": 0}}
    project.write(f"{USER}/pricing.yaml", {"models": {**rates, "own": {"input": 1, "output": 1}}})
    models = ["sonnet-4-6", "opus-5", "anthropic/own"]
    assert planned({**CLAUDE, "model": models}).execution.prices == {
        "anthropic/claude-sonnet-4-6": Price(3, 1, 0.3, 3.75),
        "anthropic/claude-opus-5": None,
        "anthropic/own": None,
    }


def test_a_login_is_used_only_where_the_user_names_it(project, planned, monkeypatch):
    login = {"claudeAiOauth": {"accessToken": "dummy-login-token"}}
    project.write("../home/.claude/.credentials.json", login)
    assert planned(CLAUDE).arms[0].options["login"] == "gateway"
    assert "credentials: {claude-code: {file: ~" in project.run("e", "--yes", code=2).stderr

    places = {"claude-code": {"file": "~/.claude/.credentials.json"}, "codex": {"env": "MINE"}}
    project.write(f"{USER}/config.yaml", {"credentials": places})
    monkeypatch.setenv("MINE", "dummy-provider-key")
    experiment = planned(CLAUDE, CODEX)
    claude, codex = experiment.arms
    assert (claude.options["login"], codex.model.api_key_env) == ("subscription", "MINE")
    assert {"dummy-login-token", "dummy-provider-key"} <= experiment.execution.secrets
    assert not any("no effect" in each for each in experiment.warnings)


HUGE = {f"o{n}": ["a", "b"] for n in range(200)}


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ({"tool": "claude"}, "did you mean 'claude-code'"),
        ({"tool": "codex"}, "codex needs a model"),
        ({**CLAUDE, "effort": None}, "sonnet-5 needs an effort"),
        ({**CLAUDE, "model": "sonet-5"}, "did you mean 'sonnet-5'"),
        ({**CLAUDE, "model": []}, "at least 1 item"),
        ({**CLAUDE, "model": ["opus-5", "opus-4-6"], "effort": "xhigh"}, "opus-4-6 has no effort"),
        ({**CLAUDE, "options": {"skils": "none"}}, "did you mean 'skills'"),
        ({**CLAUDE, "options": {"skills": "off"}}, "skills has no value 'off'"),
        ({**CLAUDE, "options": {"max_turns": "0"}}, "whole number above 0"),
        ({**CLAUDE, "options": {"provider": "bedrock"}}, "must be an exact model id"),
        ({**CLAUDE, "tool_version": "new"}, "version is not a valid"),
        ({**CLAUDE, "efort": "low"}, "did you mean 'effort'"),
        ({**CLAUDE, "steps": {"plan": {}}}, "is not a workflow"),
        ({**CLAUDE, "mcp_servers": [{"s": {"comand": "x"}}]}, "did you mean 'command'"),
        ({**CLAUDE, "options": HUGE}, "the limit is 500"),
        ({**CODEX, "options": {"sandbox": "read-only"}}, "read-only cannot be kept"),
        ({"tool": "noop", "model": "opus-5"}, "takes no model"),
        ({"tool": "plan-build"}, "opus-5 needs an effort"),
        ({"tool": "plan-build", "steps": {"plam": {}}}, "did you mean 'plan'"),
        ({"tool": "plan-build", "steps": {"plan": {"modle": "x"}}}, "did you mean 'model'"),
    ],
    ids=lambda value: json.dumps(value)[-30:],
)
def test_a_bad_block_is_refused_with_its_line(planned, block, said):
    with pytest.raises(liftbench.LiftbenchError, match=r"\.yaml:\d+: ") as caught:
        planned(block)
    assert said in str(caught.value) and caught.value.exit_code == 2


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"invoke": {}}, "cannot set 'invoke'"),
        ({"tool": "aider"}, "no built-in tool 'aider'"),
        ({"options": {"x": {"default": "a", "values": ["b"]}}}, "not among the values"),
        ({"options": {"x": {"values": {"a": {"arg": []}}}}}, "did you mean 'args'"),
        (
            {
                "options": {
                    "x": {"default": "a", "values": {"a": {"network": {"allow": "*.sr.ht"}}}}
                }
            },
            "a code forge may hold the answer",
        ),
    ],
)
def test_a_bad_overlay_is_refused(project, planned, keys, said):
    project.write(".ber/bench/tools/codex.yaml", {"tool": "codex", **keys})
    with pytest.raises(liftbench.LiftbenchError, match=said):
        planned(CODEX)


def test_create_and_validate(project):
    Repo(project.folder)
    setups = ("claude-code/bedrock/opus-5/high", "builtin/openai/gpt-x", "reference")
    project.cli("evaluation", "create", "smoke", *setups, "--attempts", "2")
    shown = project.cli("eval", "validate", "smoke", "-v").stdout
    assert "3 setups x 2 attempts = 6 trials for each task" in shown
    assert "bedrock/anthropic.claude-opus-5" in shown
    assert "exists already" in project.cli("experiment", "create", "smoke", code=2).stderr
    assert (
        "no model 'gpt-9'" in project.cli("eval", "create", "x", "codex/gpt-9/low", code=2).stderr
    )
    assert "did you mean 'smoke'" in project.cli("eval", "validate", "smok", code=2).stderr
    project.cli("eval", "create", "starter")
    written = sorted(path.name for path in (project.folder / ".liftbench/evaluations").iterdir())
    assert written == ["smoke.yaml", "starter.yaml"]


def test_the_manuals_examples_load(project):
    Repo(project.folder)
    manual = (REPOSITORY / "docs/evaluations.md").read_text()
    matrix, overlay = re.findall(r"```yml\n(.*?)```", manual, re.DOTALL)
    project.write(".liftbench/evaluations/e.yaml", matrix)
    project.write(".liftbench/tools/claude-code.yaml", overlay)
    assert "10 setups" in project.cli("evaluation", "validate", "e").stdout


def test_lists_in_a_native_arm_multiply(project, load, refusal):
    arms = {"plain": {}, "big": {"model": ["opus", "sonnet"], "effort": ["low", "high"]}}
    project.experiment(arms=arms)
    experiment = load()
    assert names(experiment)[:3] == ["plain", "big/opus/low", "big/opus/high"]
    assert (experiment.arms[4].model.name, experiment.arms[4].effort) == (
        "claude-sonnet-5-5",
        "high",
    )
    for arm, said in (
        ({"model": []}, "a list of names"),
        ({"effort": ["low", "low"]}, "two arms would be named 'a/low'"),
        ({"model": [f"m{n}" for n in range(501)]}, "the limit is 500"),
    ):
        project.experiment(arms={"a": arm})
        assert said in refusal()
