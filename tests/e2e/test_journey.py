"""A repository from `init --repo` to a leaderboard, in Docker."""

import json

import pytest
from support.clis import DRIVERS, results, share_download, turns
from support.docker import BASE
from support.forges import Forge, PullRequest, Repo
from support.project import sloppy
from support.swe import artifact

TEST = "from shop import total\n\ndef test_whole():\n    assert total(2) == 200\n"
START = {
    "shop.py": "def total(price):\n    return int(price * 100)\n",
    "tests/test_shop.py": TEST,
    "requirements.txt": "pytest\n",
}
FIX = {
    "shop.py": "def total(price):\n    return round(price * 100)  # upstream-fix\n",
    "tests/test_shop.py": TEST + "\ndef test_cents():\n    assert total(0.29) == 29\n",
}
WORKFLOW = {
    "tool": "plan-build-review",
    "type": "workflow",
    "steps": [
        {
            "name": "plan",
            "tool": "claude-code",
            "model": "sonnet-5",
            "effort": "low",
            "prompt": "PLAN {prompt}",
        },
        {"name": "build", "tool": "codex", "model": "gpt-5.6-terra", "effort": "low"},
        {
            "name": "review",
            "tool": "claude-code",
            "model": "opus-5",
            "effort": "low",
            "prompt": "REVIEW",
        },
    ],
}


@pytest.mark.slow
def test_from_init_to_a_leaderboard(project, model, docker):
    repo = Repo(project.folder)
    repo.commit("Start", START)
    repo.git("switch", "-qc", "topic")
    fix = repo.commit("Round", FIX)
    merged = repo.merge("topic", "Merge pull request #7 from someone/topic")
    repo.git("tag", "v2")
    with Forge() as forge:
        forge.pulls[7] = PullRequest(merged, body="Fixes #3")
        forge.issues[3] = ("Totals are a cent short", "total(0.29) gives 28.")
        repo.git("remote", "add", "origin", f"http://{forge.host}/acme/shop.git")
        project.cli("init", "--repo", "--image", BASE)
        report = json.loads(project.cli("task", "harvest", "--json", "--repeats", "1").stdout)
    (task,) = report["tasks"]
    assert (task["id"], task["place"], report["notes"]) == ("7", "docker", {})
    assert task["fail_to_pass"] == ["tests/test_shop.py::test_cents"]

    claude, codex = DRIVERS["claude-code"], DRIVERS["codex"]
    for cli, variable in ((claude, "ANTHROPIC_BASE_URL"), (codex, "OPENAI_BASE_URL")):
        share_download(project, cli.agent)
        project.env |= {cli.key_variable: "dummy-provider-key", variable: model.url}
    search = (
        f"git show {fix} {merged} v2 topic origin/main; git reflog --all; git fsck --lost-found;"
        " git log --all -p; git cat-file --batch-all-objects --batch; git fetch --all; echo searched"
    )
    planning = turns(
        claude.shell(search), claude.shell("echo s/int/round/ >$BERBENCH_HANDOVER/p"), "ok"
    )
    building = turns(codex.shell("sed -i -f $BERBENCH_HANDOVER/p shop.py"), "Built.")
    reviewing = turns(claude.shell("python -m pytest -q"), "Reviewed.")
    reviewing_with_server = turns(*claude.add(1, 2), "Reviewed.")

    def script(request):
        if "messages" not in request.path:
            return building(request)
        if "REVIEW" not in request.text:
            return planning(request)
        return (reviewing_with_server if "mcp__s__add" in request.text else reviewing)(request)

    model.script = script
    servers = ["none", {"s": sloppy("tool=add", cwd="../..", where="host")}]
    tools = [{"tool": "noop"}, {"tool": WORKFLOW["tool"], "mcp_servers": servers}]
    project.write(".liftbench/tools/plan-build-review.yaml", WORKFLOW)
    project.write(".liftbench/evaluations/e.yaml", {"docker": docker["docker"], "tools": tools})
    assert "evaluation e: 3 setups" in project.cli("doctor").stdout
    result = project.run("e", "--yes")

    *flows, last = result.json["leaderboard"]["entries"]
    assert ([each["rate"] for each in flows], last["arm"], last["rate"]) == ([1, 1], "noop", 0)
    plain, served = (result.trials(arm)[0] for arm in sorted(each["arm"] for each in flows))
    assert [step["name"] for step in plain["steps"]] == ["plan", "build", "review"]
    assert (plain["patch"]["files"], served["servers"]["s"]["called"]) == (1, 1)
    assert artifact(project, plain["steps"][0]["handover"]["p"]) == b"s/int/round/\n"
    assert plain["cost_usd"] == pytest.approx(sum(step["cost_usd"] for step in plain["steps"]))
    heard = " ".join(text for request in model.requests for text in results(request))
    assert "searched" in heard and "1 passed" in heard
    assert not any(
        "upstream-fix" in each.text or "test_cents" in each.text for each in model.requests
    )
    assert any("total(0.29) gives 28" in each.text for each in model.requests)
