"""Checks a server from its tool list and its instructions alone. It calls no tool and no model."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.text import count
from liftbench.core.trial import Run
from liftbench.features.explanation.observations import (
    BYTES_PER_TOKEN,
    definition_tokens,
    definitions_in,
)
from liftbench.features.explanation.server_check import definitions, planted_text, schemas
from liftbench.features.explanation.server_check.flaw import Flaw
from liftbench.features.explanation.wording import one_line
from liftbench.reports.layout import listed, listed_arms

CANNOT_SEE = (
    "The check of a server reads only its tool list and instructions. It cannot see what the code "
    "does, what results say, whether annotations are true, or a list that changes later. It finds "
    "planted instructions only by some common English phrases, so it is no proof of safety."
)
MOST_TOOLS = 500
_LARGEST_NAMED = 3
_LARGE_TOKENS = 1_000
Server = Mapping[str, Any]


@dataclass(frozen=True)
class ServerCheck:
    server: str
    arms: Sequence[str]
    tokens: Mapping[str, int]
    """By tool, an estimate of what its definition adds to each request."""
    instruction_tokens: int
    flaws: Sequence[Flaw]

    def lines(self) -> Iterator[str]:
        largest = sorted(self.tokens.items(), key=lambda item: -item[1])[:_LARGEST_NAMED]
        total = sum(self.tokens.values()) + self.instruction_tokens
        sizes = [f"{one_line(tool)} {tokens:,}" for tool, tokens in largest]
        sizes += [f"instructions {self.instruction_tokens:,}"] * bool(self.instruction_tokens)
        more = ", …" * (len(self.tokens) > _LARGEST_NAMED)
        parts = f" ({', '.join(sizes)}{more})" if sizes else ""
        arms = f"{'arms' if self.arms[1:] else 'arm'} {listed_arms(self.arms)}"
        yield (
            f"Server {self.server} ({arms}): {count(len(self.tokens), 'tool')}, about "
            f"{count(total, 'token')} in each request{parts}"
        )
        for flaw in self.flaws:
            names = listed([one_line(tool) for tool in flaw.tools])
            yield f"  {names}{': ' * bool(names)}{flaw.problem} {flaw.advice}"
        if not self.flaws:
            yield "  Nothing found."


def check_servers(servers: Mapping[str, Sequence[Server]], last: Run | None) -> list[ServerCheck]:
    """Checks each server's tool list and instructions, and what has changed since the run `last`.

    `servers` are each arm's, as a run stores them. One that arms share is checked once.
    """
    alike: dict[str, tuple[Server, Server | None, list[str]]] = {}
    for arm, own in servers.items():
        earlier = last.metadata.get("arms", {}).get(arm, {}).get("servers", ()) if last else ()
        for server in own:
            before = next((each for each in earlier if each["name"] == server["name"]), None)
            if definitions_in(server) or server.get("instructions"):
                facts = [server["name"], *map(_offer, (server, before or server))]
                alike.setdefault(json.dumps(facts), (server, before, []))[2].append(arm)
    return [_check(*each, last) for each in alike.values()]


def _offer(server: Server) -> list[Any]:
    return [definitions_in(server), server.get("instructions")]


def _check(server: Server, before: Server | None, arms: list[str], last: Run | None) -> ServerCheck:
    tools, instructions = definitions_in(server), str(server.get("instructions") or "")
    tokens = definition_tokens(server)
    flaws = [
        *planted_text.flaws_in(tools, instructions),
        *(definitions.changes(server, before, last.id) if before and last else ()),
        *schemas.flaws_in(tools[:MOST_TOOLS]),
        *definitions.missing_descriptions(tools),
        *definitions.alike_descriptions(tools[:MOST_TOOLS]),
        *definitions.unmarked_writers(tools),
    ]
    if large := [tool for tool, size in tokens.items() if size > _LARGE_TOKENS]:
        problem = f"the definition takes over {_LARGE_TOKENS:,} tokens."
        advice = "Shorten it, or move rare options and long examples into results."
        flaws.append(Flaw("large_definition", large, problem, advice))
    if len(tools) > MOST_TOOLS:
        problem = f"Only {MOST_TOOLS} tools had their schemas checked and descriptions compared."
        flaws.append(Flaw("not_checked", [], problem, "Choose the others with `tools`."))
    size = len(instructions.encode(errors="replace")) // BYTES_PER_TOKEN
    return ServerCheck(server["name"], arms, tokens, size, _merged(flaws))


def _merged(flaws: Sequence[Flaw]) -> list[Flaw]:
    tools: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for flaw in flaws:
        tools[flaw.kind, flaw.problem, flaw.advice] += flaw.tools
    return [Flaw(key[0], list(dict.fromkeys(names)), *key[1:]) for key, names in tools.items()]
