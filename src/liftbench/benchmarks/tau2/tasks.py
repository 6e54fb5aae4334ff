"""τ²-bench's airline and retail tasks: an agent serves a simulated customer, under a policy."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from liftbench.benchmarks.tau2.domain import CLASSES, data_folder
from liftbench.benchmarks.tau2.expectations import SERVER, Assertions, Communicates, SaysAnything
from liftbench.benchmarks.tau2.server import CHANGES
from liftbench.core.errors import UsageError
from liftbench.core.reading import read_text
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.core.world import TaskServer, WorldCheck
from liftbench.state.expectations import Expectation, right_reply
from liftbench.state.fixture import Fixture
from liftbench.state.grader import StateGrader
from liftbench.state.records import NOTHING, Ignored
from liftbench.state.reference import Reference, ReferenceCall
from liftbench.state.tasks import state_task
from liftbench.state.world import Start, State
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.rows import Record, Row, read_json, read_records
from liftbench.users.simulated import SimulatedUser

_PROMPT = """\
You are a customer service agent. Help the customer as the policy below allows, and always follow \
it. In each turn, either call tools or write to the customer, who sees only what you write.

<policy>
{policy}
</policy>

You have greeted the customer, who now says:

{{first_message}}"""
_GUIDELINES = "data/tau2/user_simulator/simulation_guidelines.md"
_GREETING = "Hi! How can I help you today?"
_END_MARKERS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_MAX_TURNS = 100  # The makers allow 200 messages, counting both sides.
_READING_TOOLS = ("get_", "find_", "search_", "list_", "calculate", "transfer_to_human_agents")
# An agent may name the passengers of a booking, and the cards that pay for it, in any order.
_ANY_ORDER = Ignored(order=("passengers", "payment_history"))
_START = Start(Fixture(), {CHANGES: b"{}"})
_HEADINGS = {
    "reason_for_call": "Reason for call",
    "known_info": "Known info",
    "unknown_info": "Unknown info",
    "task_instructions": "Task instructions",
}


class Tau2Options(Options):
    makers_rules: bool = Field(
        False,
        description="Grade as the makers do, to compare with their leaderboard. Then any reply "
        "passes most tasks that expect no change, the order of passengers and payments counts, "
        "and a reference call may fail.",
    )
    judge: bool = Field(
        True,
        description="false asks no judge, and looks for the task's phrases instead. Use it with "
        "`--agent reference`, as the makers give reference calls but no reference replies.",
    )


class _Action(BaseModel):
    name: str
    arguments: dict[str, Any]
    requestor: Literal["assistant"] = "assistant"


class _Criteria(BaseModel):
    actions: list[_Action] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: list[Literal["DB", "COMMUNICATE", "NL_ASSERTION"]] = ["DB", "COMMUNICATE"]


class _Scenario(BaseModel):
    persona: str | None = None
    instructions: dict[str, str | None] | str


class _Task(BaseModel):
    """It accepts what the airline and retail tasks use. Other domains use more."""

    user_scenario: _Scenario
    initial_state: None = None
    evaluation_criteria: _Criteria


@dataclass(frozen=True)
class CustomerService(State):
    """The world of a τ²-bench task, whose database is reached only through its tools."""

    @classmethod
    async def check(cls, worlds: Mapping[str, Self], preflight: WorldCheck) -> None:
        for arm in (arm for arm in preflight.arms if arm.has_direct_access):
            raise UsageError(
                f"arm '{arm.name}': tau2's database is reached only through its tools, so "
                "`state_access: direct` does not go with it"
            )


def _read(repository: Path) -> Iterator[Record]:
    domains = [name for name in CLASSES if data_folder(repository, name).is_dir()]
    if not domains or not (repository / "src" / "tau2").is_dir():
        raise UsageError(f"{repository} is not a copy of tau2-bench, with its `src` and `data`")
    guidelines = read_text(repository / _GUIDELINES)
    for domain in domains:
        folder = data_folder(repository, domain)
        splits = read_json(folder / "split_tasks.json")
        shared = {
            "domain": domain,
            "prompt": _PROMPT.format(policy=read_text(folder / "policy.md").strip()),
            "guidelines": guidelines,
            "version": _version(repository, domain),
        }
        for place, task in read_records(folder / "tasks.json", ()):
            held_by = [name for name, ids in splits.items() if task.get("id") in ids]
            yield place, {**task, **shared, "splits": held_by}


def _version(repository: Path, domain: str) -> str:
    """A digest of the database and the tools, so that an edit to either makes it another task."""
    code = sorted((repository / "src" / "tau2" / "domains" / domain).glob("*.py"))
    files = [data_folder(repository, domain) / "db.json", *code]
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:20]


def _task(row: Row, options: Tau2Options) -> Task:
    try:
        given = _Task.model_validate(row.values)
    except ValidationError as error:
        first = error.errors()[0]
        raise row.error(f"'{'.'.join(map(str, first['loc']))}': {first['msg']}") from None
    criteria, domain = given.evaluation_criteria, row.text("domain")
    if "DB" not in criteria.reward_basis:
        raise row.error("only tasks whose reward_basis has DB are supported")
    # Some references look a customer up under a wrong name first, as the agent will have to.
    calls = tuple(
        ReferenceCall(a.name, a.arguments, SERVER, options.makers_rules or not _writes(a))
        for a in criteria.actions or ()
    )
    settings = {
        "REPOSITORY": str(row.folder.absolute()),
        "DOMAIN": domain,
        "VERSION": row.text("version"),
        "STATE": "{state}",
    }
    server = TaskServer(SERVER, f"{__package__}.server", tuple(settings.items()))
    name, prompt = f"{domain}_{row.text('id')}", row.text("prompt")
    no_change = not any(map(_writes, criteria.actions or ()))
    expect = _expectations(criteria, options, no_change=no_change)
    if no_change:  # If nothing checks the reply, preflight sets the task aside and says why.
        grader = StateGrader(_START.fixture, expect, no_change=True)
        task = Task(name, prompt, grader, right_reply(expect), expects_no_change=True)
    else:
        ignored = NOTHING if options.makers_rules else _ANY_ORDER
        reference = Reference(calls)
        task = state_task(
            name, prompt, _START, reference=reference, expect=expect, ignored=ignored, server=server
        )
    scenario, guidelines = _scenario(given.user_scenario), row.text("guidelines")
    user = SimulatedUser(scenario, _MAX_TURNS, guidelines, _END_MARKERS, _GREETING)
    return replace(task, world=CustomerService(_START, Reference(calls), server=server), user=user)


def _writes(action: _Action) -> bool:
    return not action.name.startswith(_READING_TOOLS)


def _expectations(
    criteria: _Criteria, options: Tau2Options, *, no_change: bool
) -> tuple[Expectation, ...]:
    """Turns the task's criteria into expectations. Not all count: see its `reward_basis`."""
    basis, found = criteria.reward_basis, list[Expectation]()
    is_judged = "NL_ASSERTION" in basis or (no_change and not options.makers_rules)
    if is_judged and options.judge and criteria.nl_assertions:
        found.append(Assertions(tuple(criteria.nl_assertions)))
    if "COMMUNICATE" in basis or not options.judge:
        found += map(Communicates, criteria.communicate_info or ())
    if no_change and options.makers_rules and not found:
        found.append(SaysAnything())
    return tuple(found)


def _scenario(given: _Scenario) -> str:
    """The text that the makers give their simulated user."""

    def section(heading: str, text: str | None) -> list[str]:
        return [] if text is None else [f"{heading}:", textwrap.indent(text, "\t")]

    if isinstance(instructions := given.instructions, dict):
        lines = [f"Domain: {instructions.get('domain')}"]
        for key, heading in _HEADINGS.items():
            lines += section(heading, instructions.get(key))
        instructions = "\n".join(lines)
    return "\n".join(section("Persona", given.persona) + section("Instructions", instructions))


def _name_idle_tasks(
    tasks: Sequence[Task], environ: Mapping[str, str], warnings: list[str]
) -> Sequence[Task]:
    idle = [
        task.id
        for task in tasks
        if isinstance(task.grader, StateGrader) and SaysAnything() in task.grader.expectations
    ]
    if idle:
        warnings.append(
            f"By the makers' rules, an agent that does nothing but reply passes "
            f"{count(len(idle), 'task')}: {', '.join(idle)}."
        )
    return tasks


TAU2 = Benchmark(
    name="tau2",
    summary="τ²-bench's airline and retail customers, served with tools under a policy",
    dataset="github:sierra-research/tau2-bench@fc0055dc4e0a316c3f83133267fbd6faaa770992",
    repository_files=(
        "src/tau2",
        _GUIDELINES,
        *(
            f"data/tau2/domains/{domain}/{name}"
            for domain in CLASSES
            for name in ("db.json", "policy.md", "split_tasks.json", "tasks.json")
        ),
    ),
    columns=("id", "user_scenario", "evaluation_criteria"),
    read=_read,
    to_task=_task,
    finish=_name_idle_tasks,
    options=Tau2Options,
    filters={"category": "domain", "tags": "splits"},
    limits={"max_iterations": _MAX_TURNS, "timeout_seconds": 1800},
    card=Card(
        makers="Barres et al., Sierra. This is release 1.0.1",
        size="50 airline and 114 retail tasks. `filter_category` picks a domain, and "
        "`filter_tags` the split `train` or `test`",
        metric="The database ends as the reference calls leave it, the required phrases are said, "
        "and a judge finds the task's assertions true",
        licence="MIT",
        checked="On all 164 real tasks, with scripted models only. The reference calls pass 128 of "
        "the 130 that change the database, and by the makers' rules doing nothing passes 29 of "
        "the other 34. With `makers_rules`, 113 of 113 verdicts agree with the makers' evaluator, "
        "judges aside",
        needs=(
            "A model for the customer, `user_model`, and a judge, `judge_model`. Both default to "
            "the experiment's model; the makers use GPT-4.1",
        ),
        departures=(
            "The makers' tools run on this machine, outside any sandbox, as an MCP server that "
            "every arm has. Their policy is in the first message, not in the system prompt.",
            "A task that expects no change is also judged on its assertions, which the makers do "
            "not count in the airline domain. If nothing checks its reply, it is set aside.",
            "The order of a booking's passengers and payments does not count.",
            "A task is set aside if a reference call that writes fails. The makers only log that.",
            "The judge has the makers' criteria in our words. It sees the messages and the calls, "
            "where theirs sees the messages and the calls' results.",
            "Words beside the customer's end marker are sent to the agent, so a confirmation "
            "cannot end the conversation. The customer's temperature is the provider's default.",
            "A trial that reaches a limit is graded on what it left, and failed calls are not "
            "limited. The makers give 0 after 200 messages or 10 failed calls.",
            "The telecom and banking domains are left out.",
        ),
    ),
)
