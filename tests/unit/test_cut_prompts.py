"""A cut prompt is noticed from the reported tokens, and a whole one is not taken for cut."""

import pytest

from liftbench.core.errors import TrialError
from liftbench.core.journal import Journal
from liftbench.gateway.call import prompt_text
from liftbench.models.truncation import TruncationCheck

PROSE = "The ferry leaves the harbour every morning at dawn. "  # 9 words, about 11 tokens.
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def request(*contents, description="", parameters=0):
    properties = {
        f"field_{n}": {"type": "string", "description": "Which one to use"}
        for n in range(parameters)
    }
    tool = {"name": "find", "description": description, "parameters": {"properties": properties}}
    messages = [{"role": "user", "content": content} for content in contents]
    return {"messages": messages, "tools": [{"function": tool}]}


def text(words):
    return {"type": "text", "text": words}


# Each has a trial's requests, with the prompt tokens that the endpoint reports for them.
WHOLE = {
    "a quarter of the characters, on digits": [(request("1,2,3,4\n" * 1000), 2000)],
    "a quarter of the characters, on Chinese": [(request("今天天气很好。" * 1000), 1750)],
    "Hindi, at a token for each word": [(request("हिन्दी भाषा किताबें " * 1000), 4300)],
    "tools are not counted": [(request("Hello", description=PROSE * 200), 9)],
    "cached tokens are not counted": [
        (request("One", description=PROSE * 200), 2230),
        (request("One", PROSE * 30, description=PROSE * 200), 340),
    ],
    "the agent has taken out an image": [
        (request([text("Look"), IMAGE]), 1600),
        (request([text("Look")], "Again"), 300),
    ],
    "a count that is a context size by chance": [(request((PROSE + " " * 40) * 340), 4096)],
}
CUT = {
    "tools whose schemas fill the context": [(request("Hello", parameters=450), 4096)],
    "tools cut to half of the context": [
        (request(PROSE * 360), 3990),
        (request("Hello", description=PROSE * 500), 2050),
    ],
    "Chinese": [(request("今天天气很好。" * 4000), 4096)],
    "a context of an odd size": [(request(PROSE * 500), 3000)],
    "the oldest message is dropped": [
        (request(PROSE * 300), 3310),
        (request(PROSE * 300, PROSE * 100), 1110),
    ],
}


def is_cut(calls):
    check, journal = TruncationCheck(), Journal()
    check.check(prompt_text(request("Hello")), 20, Journal())
    try:
        for body, reported in calls:
            check.check(prompt_text(body), reported, journal)
    except TrialError as error:
        return error.cause == "prompt_truncated"
    return False


@pytest.mark.parametrize("name", [*WHOLE, *CUT])
def test_only_a_cut_prompt_is_an_error(name):
    assert is_cut((WHOLE | CUT)[name]) is (name in CUT)
