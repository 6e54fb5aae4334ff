"""Calls adapt to a provider that enforces a limit."""

import asyncio
import sys

import pytest
from support.limited import AtOnce, PerWindow

from liftbench.core.errors import TrialError
from liftbench.models import health as health_module
from liftbench.models.call import raise_unless_retryable
from liftbench.models.faults import Fault
from liftbench.models.health import ProviderHealth

ASKS_THE_GATEWAY = """
import json, os, urllib.request
body = {"model": "m", "messages": [{"role": "user", "content": "sealed"}]}
key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key))
print(json.load(reply)["choices"][0]["message"]["content"])
"""


@pytest.mark.parametrize("status", [429, 529])
def test_calls_fall_to_what_the_provider_takes_at_once(project, model, status):
    model.script = limit = AtOnce(4, seconds=0.2, status=status)
    project.benchmark(24)
    project.experiment(max_concurrent=24, arms={"a": {}, "b": {}})
    result = project.run()
    assert [trial["status"] for trial in result.trials()] == ["passed"] * 48
    assert 0 < limit.refused <= 20 + 10  # The first rush, and then a few probes.
    assert f"refused {limit.refused} call" in " ".join(result.json["warnings"])


@pytest.mark.slow
def test_waiting_is_in_no_agents_time_behind_the_gateway_or_not(project, model):
    model.script = limit = PerWindow(2, window=23, seconds=0)
    project.benchmark(2)
    project.experiment(
        sandbox="host",
        timeout_seconds=20,
        agents={
            "own": {"command": [sys.executable, "-S", "-c", ASKS_THE_GATEWAY.replace("{", "{ ")]}
        },
        arms={"builtin": {}, "sealed": {"agent": "own"}},
    )
    trials = project.run().trials()
    assert [(trial["status"], trial["flags"]) for trial in trials] == [("passed", [])] * 4
    assert limit.refused and max(trial["seconds"] for trial in trials) < 20


@pytest.mark.anyio
async def test_oldest_call_goes_first_and_a_lifted_limit_is_soon_left():
    health, served = ProviderHealth("m", ""), []
    throttle = health.throttle

    async def call(asked):
        await health.wait_turn(asked)
        with throttle.calling():
            served.append((asked, throttle.in_flight))
            await asyncio.sleep(0)

    with throttle.calling():
        raise_unless_retryable(health, Fault("", 429), tries=1)
        calls = {asked: asyncio.create_task(call(asked)) for asked in (3, 0, 2, 1)}
        await asyncio.sleep(0)
        assert not served and not health.clear
        calls.pop(0).cancel()
    await asyncio.gather(*calls.values())
    assert served == [(1, 1), (2, 1), (3, 1)]
    for _ in range(20):
        for _ in range(int(throttle.limit)):
            health.answered()
    assert throttle.limit > 200


@pytest.mark.anyio
async def test_a_limit_by_the_minute_is_waited_out_but_not_for_ever(monkeypatch):
    class Time:
        now = 1.0
        monotonic = classmethod(lambda cls: cls.now)

    monkeypatch.setattr(health_module, "time", Time)
    health = ProviderHealth("m", "")
    for Time.now in (1, 61, 120):
        raise_unless_retryable(health, Fault("", 429), tries=1)
    with health.throttle.calling():
        waiting = [asyncio.create_task(health.wait_turn(asked)) for asked in range(3)]
        await asyncio.sleep(0)
    Time.now = 122
    with pytest.raises(TrialError, match="has failed for 121 s"):
        raise_unless_retryable(health, Fault("", 429), tries=1)
    ends = await asyncio.gather(*waiting, return_exceptions=True)
    assert [end.cause for end in ends] == ["provider_down"] * 3
