"""Our HTTP transport and our copies of the SDK's requests, beside the libraries' own."""

import asyncio
import gzip
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import httpx2
import pytest
import trustme
from openai import AsyncOpenAI
from pydantic_ai import messages as chat
from pydantic_ai.direct import model_request
from pydantic_ai.models import ModelRequestParameters
from support.model import HANG_UP, Raw, Say, call, fault
from support.model import chat as chat_reply

from liftbench.core.arm import Model
from liftbench.models.connections import DirectTransport
from liftbench.models.providers import connect
from liftbench.models.rejections import PLAIN_PROMPT, PLAIN_TOOL

OK = b"HTTP/1.1 200 OK\r\n"
PACKED = gzip.compress(b"hello")
STAY_OPEN = b"<stay open>"
REPLIES = {
    "sized": OK + b"Content-Length: 2\r\nX-Two: a\r\nX-Two: b\r\n\r\nhi",
    "chunked": OK + b"transfer-encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n",
    "ended by closing": b"HTTP/1.0 503 Busy\r\n\r\nlater",
    "after hints": b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"content-length: 0\r\n\r\n",
    "packed": OK + b"content-encoding: gzip\r\n\r\n" + PACKED,
    "nothing": b"",
    "not HTTP": b"hello\r\n\r\n",
    "cut short": OK + b"content-length: 9\r\n\r\nhi",
    "silent": STAY_OPEN,
    "stalled": OK + b"content-length: 9\r\n\r\nhi" + STAY_OPEN,
}


@contextmanager
def serving(reply, tls=None):
    """Answers one request on each connection. `closed` counts the connections it has closed."""
    listener, received = socket.create_server(("127.0.0.1", 0)), []
    closed = threading.Semaphore(0)

    def serve():
        with suppress(OSError):
            while client := listener.accept()[0]:
                with (
                    suppress(OSError),
                    tls.wrap_socket(client, server_side=True) if tls else client as stream,
                ):
                    request = b""
                    while not request.endswith(b"end") and (more := stream.recv(2**16)):
                        request += more
                    received.append(request)
                    stream.sendall(reply.removesuffix(STAY_OPEN))
                    if reply.endswith(STAY_OPEN):
                        stream.recv(1)
                closed.release()

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield listener.getsockname()[1], received, closed


def outcomes(transport, url, read_seconds=60, between=lambda: None):
    """Two requests in turn, so that the second may meet the connection of the first."""

    async def post(http):
        try:
            response = await http.post(url, content=b"the end", headers={"X-Mixed-Case": "1"})
        except httpx2.HTTPError as error:
            return type(error), str(error)
        finally:
            between()
        return response.status_code, response.reason_phrase, response.headers.raw, response.content

    async def both():
        timeout = httpx2.Timeout(60, read=read_seconds)
        async with httpx2.AsyncClient(transport=transport(), timeout=timeout) as http:
            return [await post(http), await post(http)]

    return asyncio.run(both())


@pytest.mark.parametrize("kind", REPLIES)
def test_the_transport_sends_and_reads_what_the_librarys_does(kind):
    is_left_open = REPLIES[kind].endswith(STAY_OPEN)
    with serving(REPLIES[kind]) as (port, received, closed):
        waits = (0.05, lambda: None) if is_left_open else (60, closed.acquire)
        ours, theirs = (
            outcomes(each, f"http://127.0.0.1:{port}/a%20b?c=d", *waits)
            for each in (DirectTransport, httpx2.AsyncHTTPTransport)
        )
    assert ours == theirs
    assert ours[0] == ours[1]
    assert (ours[0][0] is httpx2.ReadTimeout) == is_left_open
    assert len(set(received)) == 1


def test_a_refused_connection_is_the_same_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        for transport in (DirectTransport, httpx2.AsyncHTTPTransport):
            assert [each[0] for each in outcomes(transport, url)] == [httpx2.ConnectError] * 2


@pytest.mark.parametrize(
    ("name", "is_trusted", "expected"),
    [
        ("127.0.0.1", True, 200),
        ("127.0.0.1", False, httpx2.ConnectError),
        ("other.invalid", True, httpx2.ConnectError),
    ],
)
def test_certificates_are_checked(tmp_path, monkeypatch, name, is_trusted, expected):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(tls)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serving(REPLIES["sized"], tls) as (port, _, closed):
        ours, theirs = (
            outcomes(each, f"https://127.0.0.1:{port}", between=closed.acquire)
            for each in (DirectTransport, httpx2.AsyncHTTPTransport)
        )
    assert ours == theirs
    assert [each[0] for each in ours] == [expected] * 2


def test_a_connection_is_used_again(model):
    accept, clients = model.process_request, []
    model.process_request = lambda *client: (clients.append(client), accept(*client))

    async def ask_twice():
        async with httpx2.AsyncClient(transport=DirectTransport()) as http:
            return [(await http.get(model.url)).status_code for _ in range(2)]

    assert asyncio.run(ask_twice()) == [404, 404]
    assert len(clients) == 1


CONVERSATION = [
    chat.ModelRequest(
        [
            chat.SystemPromptPart("Be brief."),
            chat.UserPromptPart(["é 中 \n", chat.BinaryContent(b"png", media_type="image/png")]),
        ]
    ),
    chat.ModelResponse([chat.TextPart("Hm."), chat.ToolCallPart("look_up", {"word": "a"}, "c1")]),
    chat.ModelRequest([chat.ToolReturnPart("look_up", "A letter.", "c1")]),
]
SETTINGS = {"temperature": 0.5, "seed": 1, "extra_body": {"top_k": 2, "seed": 3}, "max_tokens": 9}


def fixed_replies():
    def whole(say, **more):
        return {**chat_reply(say, "m"), **more}

    return [
        Raw(whole(Say("first")), headers={"set-cookie": "a=1"}),
        Raw(whole(Say("second", thinking="hm")), headers={"set-cookie": "a=2"}),
        Raw(whole(call("look_up", word="b"), unheard_of={"a": 1})),
        Raw(whole(Say("<think>never closed", cache_read=5), service_tier="flex")),
        Raw(whole(Say("odd", finish="eos"), id=None, created=1.5, service_tier="other")),
        Raw(whole(Say("plain text")), headers={"content-type": "text/plain"}),
        Raw({"error": {"code": 429, "message": "slow down"}}),
        Raw("{"),
        Raw("<html>", headers={"content-type": "text/html"}),
        Raw([]),
        Raw("null"),
        Raw("", 302, {"location": "/elsewhere"}),
        fault(429, retry_after="7"),
        fault(400, "too long", "context_length_exceeded"),
        HANG_UP,
    ]


@pytest.mark.parametrize("provider", ["openai-compatible", "openrouter"])
def test_copied_requests_and_their_outcomes_are_the_sdks(model, monkeypatch, provider):
    replies, builds, build = fixed_replies(), [], httpx2.AsyncClient.build_request

    def counted_build(*args, **options):
        builds.append(1)
        return build(*args, **options)

    monkeypatch.setattr(httpx2.AsyncClient, "build_request", counted_build)

    async def ask(library_model, messages):
        tools = ModelRequestParameters(function_tools=[PLAIN_TOOL])
        try:
            response = await model_request(
                library_model, messages, model_settings=SETTINGS, model_request_parameters=tools
            )
        except Exception as error:
            facts = (getattr(error, name, None) for name in ("status_code", "retry_after", "body"))
            return type(error), str(error), *facts
        return response.parts, response.usage, response.finish_reason, response.provider_details

    async def exchange(*, is_plain):
        script, sent = iter(replies), []
        model.script = lambda request: next(script)

        async def record(request):
            sent.append((request.url, request.headers.raw, request.content, request.extensions))

        async with httpx2.AsyncClient(
            trust_env=False, timeout=77, event_hooks={"request": [record]}
        ) as http:
            named = Model(provider, "vendor/m", base_url=model.url, api_key_env="KEY")
            library_model = connect(named, {"KEY": "key"}, http)
            if is_plain:
                library_model.client.chat = AsyncOpenAI.chat.func(library_model.client)
            prompts = [PLAIN_PROMPT, *[CONVERSATION] * (len(replies) - 1)]
            return [await ask(library_model, each) for each in prompts], sent

    expected = asyncio.run(exchange(is_plain=True))
    assert len(builds) == len(replies)
    builds.clear()
    assert asyncio.run(exchange(is_plain=False)) == expected
    assert len(builds) == len(replies) - 6  # The six JSON objects after the first were copies.
