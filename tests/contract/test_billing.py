"""Money is counted as the provider bills it, for the built-in agent and through the gateway."""

from dataclasses import astuple

import pytest
from support.model import Raw, Say, chat
from support.project import SUPPORT

import liftbench

PRICES = {"m": {"input": 1, "output": 10, "cache_read": 0.1, "cache_write": 2}}
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
# By a task's name: the usage that its reply has, and its input, output, cache reads and writes.
USAGES = {
    "reasoning in the total alone": ({"total_tokens": 3010}, (1000, 2010, 0, 0)),
    "reasoning beside the completion": (
        {"total_tokens": 3010, "completion_tokens_details": {"reasoning_tokens": 2000}},
        (1000, 2010, 0, 0),
    ),
    "reasoning within the completion": (
        {"completion_tokens_details": {"reasoning_tokens": 8}},
        (1000, 10, 0, 0),
    ),
    "moonshot": ({"cached_tokens": 900}, (100, 10, 900, 0)),
    "deepseek": (
        {"prompt_cache_hit_tokens": 900, "prompt_cache_miss_tokens": 100},
        (100, 10, 900, 0),
    ),
    "litellm": (
        {
            "prompt_tokens_details": {"cached_tokens": 600},
            "cache_read_input_tokens": 600,
            "cache_creation_input_tokens": 300,
        },
        (100, 10, 600, 300),
    ),
    "cache outside the prompt": (
        {"total_tokens": 1410, "prompt_tokens_details": {"cached_tokens": 400}},
        (1000, 10, 400, 0),
    ),
    "cache larger than the prompt": ({"cache_read_input_tokens": 5000}, (1000, 10, 5000, 0)),
}
HELPERS = (SUPPORT / "agent.py").read_text().partition("if __name__")[0]


def both_ways(project, program="print(ask(prompt))", **keys):
    project.write("agent.py", f"{HELPERS}prompt = Path(sys.argv[1]).read_text()\n{program}")
    agents = {"mine": {"command": ["python3", "agent.py", "{prompt_file}"]}}
    arms = {"builtin": {}, "gateway": {"agent": "mine"}}
    project.experiment(agents=agents, arms=arms, sandbox="local", **keys)


def with_usage(usage):
    return Raw({**chat(Say("42"), "m"), "usage": {**COUNTS, **usage}})


def test_every_billed_token_is_counted_once(project, model, load, bubblewrap):
    model.script = lambda request: with_usage(USAGES[request.prompt][0])
    project.benchmark(rows=[{"id": name, "question": name, "answer": 42} for name in USAGES])
    both_ways(project, prices=PRICES)
    trials = liftbench.run(load()).trials
    assert len(trials) == 2 * len(USAGES)
    for trial in trials:
        tokens = USAGES[trial.task.removeprefix("q_")][1]
        cost = sum(n * rate for n, rate in zip(tokens, PRICES["m"].values(), strict=True)) / 1e6
        assert (astuple(trial.tokens), trial.cost_usd) == (tokens, pytest.approx(cost)), trial


def test_hidden_reasoning_uses_up_the_budget(project, model, load):
    model.script = lambda request: with_usage({"total_tokens": 3010})
    project.benchmark(30)
    project.experiment(prices=PRICES, budget=0.05, max_concurrent=1)
    with pytest.raises(liftbench.LiftbenchError, match="budget ran out") as caught:
        liftbench.run(load())
    assert (len(model.requests), caught.value.run.spent_usd) == (3, pytest.approx(3 * 0.0211))


@pytest.mark.sealed
def test_hosted_providers_are_counted_by_their_own_rules(project, model, load, monkeypatch):
    def costs(**keys):
        model.requests.clear()
        return [trial.cost_usd for trial in liftbench.run(load(base_url=model.url, **keys)).trials]

    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENROUTER_API_KEY", "dummy")
    both_ways(project)

    # A stated cost needs no entry in the price list.
    model.script = lambda request: with_usage({"cost": 0.25})
    for name in ("unheard/of", "openai/gpt-4o:nitro"):
        assert costs(model=f"openrouter/{name}", budget=5) == [0.25, 0.25]
    assert costs() == [None, None]  # Another server's `cost` is in no known unit.
    model.script = lambda request: with_usage({"cost_in_usd_ticks": 2_500_000_000})
    assert costs() == [0.25, 0.25]
    own_key = {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}
    model.script = lambda request: with_usage(own_key)
    assert costs(model="openrouter/unheard/of") == [1.05, 1.05]

    project.experiment(model="openrouter/anthropic/claude-sonnet-4.5")
    costs()
    assert '"cache_control": {"type": "ephemeral"' in model.requests[-1].text

    # This model costs $1 for a million input tokens, and $1.25 or $2.50 to write them to its cache.
    writes = {"ttl_12h_tokens": 6000, "ttl_30m_tokens": 3000}
    details = {"cached_tokens": 0, "cache_write_tokens": 9000, "cache_write_tokens_details": writes}
    model.script = lambda r: Say(
        "42", input=10_000, output=0, usage={"input_tokens_details": details}
    )
    ask = (
        "post(os.environ['OPENAI_BASE_URL'] + '/responses', {'model': 'gpt-6.1-terra'},"
        " {'x-api-key': os.environ['OPENAI_API_KEY']})"
    )
    both_ways(project, ask, model="openai/gpt-6.1-terra")
    assert costs() == [pytest.approx((1000 + 3000 * 1.25 + 6000 * 2.5) / 1e6)] * 2
    # This one costs $2, and $2.50 or $4.
    project.experiment(model="openai/gpt-6.2-sol")
    assert costs() == [pytest.approx((1000 * 2 + 3000 * 2.5 + 6000 * 4) / 1e6)]
