"""What the gateway adds to a 2 s streamed reply while 100 streams are open.

Usage: python benchmarks/gateway_overhead.py [STREAMS [ROUNDS]]

The model, the gateway and the clients are three processes. Each client is a trial of its own
that makes one call after another, and the clients start spread over one reply's length.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
from aiohttp import web

SECONDS, DELTAS, CALLS = 2.0, 50, 4
TARGET = 0.01
MODEL = "claude-sonnet-4-5"
# About the size of Claude Code's first request.
TOOLS = [{"name": f"tool_{n}", "description": "word " * 400, "input_schema": {}} for n in range(20)]
REQUEST = {"model": MODEL, "stream": True, "system": "word " * 2000, "tools": TOOLS, "messages": []}


def reply_events():
    delta = {"type": "text_delta", "text": "three more tokens "}
    usage = {"input_tokens": 100, "cache_read_input_tokens": 12_000, "output_tokens": 1}
    events = [
        {"type": "message_start", "message": {"model": MODEL, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *[{"type": "content_block_delta", "index": 0, "delta": delta}] * DELTAS,
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 3 * DELTAS},
        },
        {"type": "message_stop"},
    ]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


async def announce_and_wait(value):
    print(json.dumps(value), flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def serve_model():
    events = reply_events()

    async def reply(request):
        await request.read()
        began = time.monotonic()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for number, event in enumerate(events):
            await asyncio.sleep(began + SECONDS * number / (len(events) - 1) - time.monotonic())
            await response.write(event)
        return response

    app = web.Application()
    app.router.add_post("/v1/messages", reply)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await announce_and_wait(f"http://127.0.0.1:{runner.addresses[0][1]}")
    await runner.cleanup()


async def serve_gateway(url, streams):
    from liftbench.core.arm import Model
    from liftbench.core.experiment import Design, Execution, Experiment
    from liftbench.core.gateway import GatewayPolicy
    from liftbench.core.journal import Journal
    from liftbench.gateway.server import Gateway
    from liftbench.models.ledger import Ledger
    from liftbench.models.pool import ModelPool

    environ = {"ANTHROPIC_API_KEY": "dummy-provider-key"}
    experiment = Experiment(Path(), Design("", "", "", (), ()), Execution(environ=environ))
    terms = GatewayPolicy((Model("anthropic", MODEL, url),), max_calls=10**6)
    journals = [Journal() for _ in range(int(streams))]
    async with ModelPool(experiment, Ledger()) as pool, Gateway(pool, environ) as gateway:
        await gateway.start()
        gates = [await gateway.enter_async_context(gateway.admit(terms, j, {})) for j in journals]
        began = time.process_time()
        await announce_and_wait([gates[0].url, [gate.token for gate in gates]])
    metered = sum(journal.usage.tokens.output for journal in journals)
    print(json.dumps([metered, time.process_time() - began]))


async def measure(url, tokens):
    """Seconds from sending a request to the last byte, for calls made with all streams open."""
    body, expected = json.dumps(REQUEST).encode(), b"".join(reply_events())

    async def client(http, number, token):
        await asyncio.sleep(SECONDS * number / len(tokens))
        seconds, headers = [], {"x-api-key": token}
        for _ in range(CALLS):
            began = time.perf_counter()
            async with http.post(f"{url}/v1/messages", data=body, headers=headers) as response:
                assert await response.read() == expected
            seconds.append(time.perf_counter() - began)
        return seconds[1:-1]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        clients = [client(http, number, token) for number, token in enumerate(tokens)]
        return [each for seconds in await asyncio.gather(*clients) for each in seconds]


@contextmanager
def child(*args):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__, *args], env={}, **pipes) as process:
        yield process, json.loads(process.stdout.readline())


def main(streams=100, rounds=3):
    direct, through = [], []
    with ExitStack() as stack:
        _, model_url = stack.enter_context(child("model"))
        gateway, (url, tokens) = stack.enter_context(child("gateway", model_url, str(streams)))
        for _ in range(rounds):
            direct += asyncio.run(measure(model_url, tokens))
            through += asyncio.run(measure(url, tokens))
        gateway.stdin.close()
        metered, busy = json.loads(gateway.stdout.read())
    calls = rounds * streams * CALLS
    assert metered == calls * 3 * DELTAS
    print(f"{streams} open streams, {len(direct)} replies each way")
    print(f"{'':8}{'direct':>10}{'gateway':>10}{'added':>9}")
    figures = {
        "mean": statistics.mean,
        "median": statistics.median,
        "p99": lambda seconds: statistics.quantiles(seconds, n=100)[-1],
    }
    for name, figure in figures.items():
        before, after = figure(direct), figure(through)
        print(f"{name:8}{before:9.4f}s{after:9.4f}s{after / before - 1:9.2%}")
    print(f"the gateway's processor time: {1000 * busy / calls:.1f} ms a reply")
    return statistics.mean(through) / statistics.mean(direct) - 1 >= TARGET


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["model"]:
            asyncio.run(serve_model())
        case ["gateway", *rest]:
            asyncio.run(serve_gateway(*rest))
        case numbers:
            sys.exit(main(*map(int, numbers)))
