"""liftbench ablate"""

import pytest
from support.model import Say
from support.project import A_DOLLAR_A_CALL, sloppy

from liftbench.core.errors import UsageError
from liftbench.core.trial import Run, Trial
from liftbench.features.ablation.analysis import ToolGroup, tool_effects
from liftbench.features.ablation.arms import choose_arm, tool_groups

TOOLS = ("add", "pid", "fail", "odd[1]", "idle")
SERVER = sloppy(*(f"tool={name}" for name in TOOLS), shared=True)


def needs_add(request):
    """Calls four tools, and can answer only with one of them."""
    if request.results:
        return "42" if "42" in request.results else "no idea"
    wanted = [name for name in request.tools if name != "idle"]
    return Say(calls=[(name, {"a": 40, "b": 2} if name == "add" else {}) for name in wanted])


def ablate(project, *args, code=0):
    return project.cli("ablate", "-o", "out.json", *args, code=code)


def test_names_the_one_tool_of_four_that_is_needed(project, model):
    model.script = needs_add
    project.benchmark(10)
    reworded = {"tool_descriptions": {"add": "Adds."}}
    project.experiment(mcp_server=SERVER, prices=A_DOLLAR_A_CALL, options=reworded)
    stopped = ablate(project, "--budget", "50", code=3)  # The survey takes 20 of it.
    assert "--resume" in stopped.stdout and 50 <= len(model.requests) < 55
    result = ablate(project, "--resume")
    assert len(model.requests) < 120 + 5  # Only trials in flight are paid for twice.
    assert result.stdout.startswith("Earns its place: add.\n")
    tools = {each["name"]: each for each in result.json["ablation"]["tools"]}
    assert {
        name: (each["verdict"], each["lift"], each["calls"]) for name, each in tools.items()
    } == {
        "add": ("helps", 1, 10),
        **dict.fromkeys(["pid", "fail", "odd[1]"], ("inconclusive", 0, 10)),
        "idle": ("never_called", None, 0),
    }
    assert len(result.json["arms"]) == 5 and tools["add"]["low"] > 0
    assert tools["add"]["p_value"] == pytest.approx(4 * 2 / 2**10)
    assert (tools["add"]["error_rate"], tools["fail"]["error_rate"]) == (0, 1)
    assert tools["fail"]["result_tokens"] == round(len("the database is locked") / 4)
    assert tools["idle"]["definition_tokens"] and tools["add"]["cost_ratio"]["value"] == 1
    survey = result.json["ablation"]["survey"]
    assert survey not in {trial["run"] for trial in result.trials()}

    model.requests.clear()
    groups = ["--group", "maths=add,p*", "--group", "rest=idle", "--tool", "fail"]
    grouped = ablate(project, "--survey", survey, *groups, "-n", "2")
    assert list(grouped.json["arms"]) == ["mcp", "without maths", "without fail"]
    assert len(model.requests) == 12
    assert sum({"add", "pid"}.isdisjoint(request.tools) for request in model.requests) == 4


def test_mistakes_cost_nothing(project, model, load):
    project.experiment(
        arms={"a": {"mcp_servers": {"s": SERVER}}, "b": {"mcp_servers": {"s": SERVER}}}
    )
    with pytest.raises(UsageError, match="add --arm"):
        choose_arm(load(), None)
    with pytest.raises(UsageError, match="a suite runs no tool"):
        choose_arm(load().with_design(suite={"cases": {}}), "b")
    assert "did you mean 'add'" in ablate(project, "--arm", "b", "--tool", "addd", code=2).stderr
    assert "at most 6 trials" in ablate(project, "--arm", "b", "--dry-run").stderr
    assert not model.requests
    result = ablate(project, "--arm", "b")  # This model calls nothing.
    assert {each["verdict"] for each in result.json["ablation"]["tools"]} == {"never_called"}
    assert len(model.requests) == 1


@pytest.mark.parametrize(("hidden", "verdict"), [(1, "helps"), (4, "inconclusive")])
def test_every_hidden_tool_counts_in_the_correction(hidden, verdict):
    parts = [ToolGroup(f"t{n}", (("s", f"t{n}"),)) for n in range(hidden)]
    arms = ("all", *(part.arm for part in parts))
    trials = tuple(
        Trial(f"q{n}", arm, 1, "failed" if arm == "without t0" else "passed")
        for n in range(7)  # p = 0.016 on its own.
        for arm in arms
    )
    best = tool_effects(Run("r", 0, arms, 1, 0.05, len(trials), trials=trials), parts, {})[0]
    assert (best.part.name, best.comparison.verdict) == ("t0", verdict)


def test_two_servers_with_a_tool_of_one_name():
    tools = [("a", "read"), ("b", "read"), ("b", "write")]
    assert [part.name for part in tool_groups(tools, {}, [])] == ["a/read", "b/read", "write"]
    assert tool_groups(tools, {"b": ["b/*"]}, [])[0].tools == tuple(tools[1:])
    with pytest.raises(UsageError, match="give the group another"):
        tool_groups(tools, {"write": ["read"]}, [])
