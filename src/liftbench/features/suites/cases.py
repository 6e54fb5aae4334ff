"""The keys of a suite's file, and how its `test_cases` become tasks."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

from pydantic import Field

from liftbench.agents.options import Day, Distractors
from liftbench.config.document import YamlScalar, key_of
from liftbench.config.schema import Effort, Lines, Located, Section
from liftbench.config.validation import Lowercased, check_pattern, validate
from liftbench.core.errors import UsageError, suggest
from liftbench.core.guidance import LOAD_SKILL
from liftbench.core.next_action import Call, NextAction, Turn, transcript
from liftbench.core.task import Task
from liftbench.core.text import shorten
from liftbench.graders.tool_calls.grader import Expectation, ExpectedCall, Kind, Matcher, NextMove

Keys = TypeVar("Keys", bound=Section)
_BOOLEANS = {
    spell(str(truth)): truth for truth in (True, False) for spell in (str, str.lower, str.upper)
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_BASED = re.compile(r"0o[0-7]{1,200}|0x[0-9a-fA-F]{1,200}")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_MAX_JUDGED_CONVERSATION = 40_000


class SuiteFile(Section):
    test_cases: list[Any] = Field(description="The cases.")
    assistant: Located | None = Field(None, description="A profile's name or file.")
    date: Day | None = Field(
        None, description="What the model is told today is. Default: today in UTC."
    )
    strict: bool = Field(True, description="false also runs the cases that do not fit the server.")


class CaseSection(Section):
    name: str = Field(description="The task's id. A repeated name is numbered.")
    input_prompt: str | None = Field(
        None, description="One message from the user. It wins over a conversation."
    )
    input_conversation: Any = Field(
        None,
        description="Messages of the role user or assistant with `content`, or of the role tool "
        "with `tool_name`, `parameters` and `response`.",
    )
    expected_tool_call: Any = Field(
        None, description="A call, a list of calls to accept any, or null for no call."
    )
    expected_skill: Lines | None = Field(
        None, description="The skill to load, a list to accept any, or null for none."
    )
    forbidden_tools: Lines = Field([], description="Tools that the reply must not call.")
    position: Annotated[Literal["first", "any"], Lowercased] = Field(
        "first", description="any accepts the call anywhere among the reply's calls."
    )
    labelled_by: str | None = Field(
        None, description="The model that wrote the case. Results say so."
    )


class CallSection(Section):
    tool_name: str = Field(description="The tool to call.")
    parameters: dict[str, Any] | None = Field(
        None, description="Arguments that must be equal. The others are free."
    )
    match: dict[Located, dict[Located, Any]] = Field(
        {}, description="Matchers, by argument or by a path into one."
    )


class MessageSection(Section):
    role: Annotated[Literal["user", "assistant", "tool"], Lowercased]
    content: str


class ToolMessageSection(Section):
    role: str
    tool_name: str
    parameters: dict[str, Any]
    response: str


class AssistantProfile(Section):
    model: Located | None = Field(None, description="provider/name, or an alias.")
    base_url: Located | None = Field(None, description="The model's endpoint.")
    api_key_env: str | None = Field(None, description="The variable that holds its key.")
    effort: Effort | None = Field(None, description="Default: the model's.")
    system_prompt: str | None = Field(
        None, description="The date and the server's instructions follow it."
    )
    distractors: Distractors = Field(
        {}, description="Other tools to offer: names, or names with descriptions."
    )


def place_of(data: Any, otherwise: str) -> str:
    first = next(iter(data), None) if isinstance(data, dict) else data
    return first.place if isinstance(first, YamlScalar) else otherwise


def read_section(
    schema: type[Keys], data: Any, what: str, near: str, unknown: dict[str, str]
) -> Keys:
    """Validates one mapping of a suite's file against `schema`.

    As in mcp-eval, an unknown key is dropped. `unknown` gets one warning for each name.
    """
    place, known = place_of(data, near), schema.model_fields
    if not isinstance(data, dict):
        raise UsageError(f"{place}: {what} must hold lines of `key: value`")
    for key in data:
        if key not in known and key not in unknown:
            unknown[key] = f"{key.place}: unknown key '{key}' is ignored; {suggest(key, known)}"
    return validate(schema, {key: value for key, value in data.items() if key in known}, place)


def as_json(value: Any) -> Any:
    """Converts parsed YAML to JSON values, exactly by YAML 1.2's core schema.

    A verdict depends on each value's type.
    """
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if not isinstance(value, YamlScalar):
        return value
    if not value.plain:
        return str(value)
    if _INTEGER.fullmatch(value) or _BASED.fullmatch(value):
        return int(value, 0 if _BASED.fullmatch(value) else 10)
    is_float = _FLOAT.fullmatch(value)
    if _NOT_FINITE.fullmatch(value) or (is_float and math.isinf(float(value))):
        raise value.error(f"{value[:60]} is no finite number; put quotes around it if it is text")
    return float(value) if is_float else _BOOLEANS.get(value, str(value))


@dataclass(frozen=True)
class Case:
    name: str
    place: str
    conversation: tuple[Turn, ...]
    expectation: Expectation
    labelled_by: str | None

    @property
    def is_judged(self) -> bool:
        calls = self.expectation.calls or ()
        return any(matcher.kind == "judged" for call in calls for matcher in call.matchers)

    def task(self, task_id: str) -> Task:
        prompt = next((t.text for t in reversed(self.conversation) if t.role == "user"), "")
        told = transcript(self.conversation) if self.is_judged else ""
        grader = NextMove(self.expectation, shorten(told, _MAX_JUDGED_CONVERSATION))
        return Task(task_id, prompt, grader, self._reference(), conversation=self.conversation)

    def _reference(self) -> str | None:
        if not self.expectation.calls:
            return NextAction().as_reply()
        exact = (Call(c.tool, dict(c.parameters)) for c in self.expectation.calls if not c.matchers)
        return next((NextAction(calls=(call,)).as_reply() for call in exact), None)

    def record(self) -> dict[str, Any]:
        """What is stored about the case for reports."""
        calls = self.expectation.calls
        return {
            "name": self.name,
            "place": self.place,
            "expected": None if calls is None else [_call_record(call) for call in calls],
            "labelled_by": self.labelled_by,
        }


def _call_record(call: ExpectedCall) -> dict[str, Any]:
    match: dict[str, dict[str, Any]] = {}
    for matcher in call.matchers:
        match.setdefault(matcher.argument, {})[matcher.kind] = matcher.wanted
    return {"tool_name": call.tool, "parameters": call.parameters, "match": match}


def by_id(cases: Sequence[Case]) -> dict[str, Case]:
    """Maps a unique task id to each case: its name, where possible.

    A repeated name gets a suffix, and never one that makes it another case's name.
    """
    names = [case.name.strip() or "case" for case in cases]
    taken, seen, found = set(names), Counter[str](), {}
    for name, case in zip(names, cases, strict=True):
        task_id = name
        seen[name] += 1
        while seen[name] > 1 and (task_id := f"{name} ({seen[name]})") in taken:
            seen[name] += 1
        found[task_id] = case
    return found


def read_case(data: Any, near: str, warnings: dict[str, str]) -> Case:
    place = place_of(data, near)
    section = read_section(CaseSection, data, "a case", near, warnings)
    calls: tuple[ExpectedCall, ...] | None = None
    if section.expected_skill:
        if "expected_tool_call" in data:
            raise UsageError(f"{place}: a case has one move, so it expects a skill or a tool call")
        calls = tuple(ExpectedCall(LOAD_SKILL, {"name": str(n)}) for n in section.expected_skill)
    elif (expected := section.expected_tool_call) is not None:
        listed = expected if isinstance(expected, list) else [expected]
        calls = tuple(_expected_call(each, place, warnings) for each in listed)
    elif "tool_name" in data:  # It would otherwise turn into a case that allows no call.
        raise key_of(data, "tool_name").error("indent tool_name under expected_tool_call")
    elif "expected_tool_call" in data:
        calls = ()
    elif not (section.forbidden_tools or "expected_skill" in data):
        raise UsageError(f"{place}: expected_tool_call is missing; null allows no call")
    forbidden = tuple(map(str, section.forbidden_tools))
    if "expected_skill" in data and not section.expected_skill:
        forbidden += (LOAD_SKILL,)
    if both := [call.tool for call in calls or () if call.tool in forbidden]:
        raise UsageError(f"{place}: {both[0]} is both expected and forbidden")
    return Case(
        str(section.name),
        place,
        tuple(_conversation(section, place, warnings)),
        Expectation(calls, forbidden, section.position == "any"),
        section.labelled_by,
    )


def _conversation(section: CaseSection, place: str, warnings: dict[str, str]) -> Iterator[Turn]:
    messages = section.input_conversation
    if section.input_prompt is not None:
        if messages:
            warnings.setdefault(" both", f"{place}: input_prompt wins over input_conversation")
        yield Turn("user", str(section.input_prompt))
        return
    if not (messages and isinstance(messages, list)):
        raise UsageError(f"{place}: a case needs input_prompt, or input_conversation as a list")
    for data in messages:
        if isinstance(data, dict) and str(data.get("role")).strip().lower() == "tool":
            used = read_section(ToolMessageSection, data, "a message", place, warnings)
            call = Call(str(used.tool_name), as_json(used.parameters))
            yield Turn("tool", str(used.response), call)
        else:
            message = read_section(MessageSection, data, "a message", place, warnings)
            yield Turn(message.role, str(message.content))


def _expected_call(data: Any, near: str, warnings: dict[str, str]) -> ExpectedCall:
    section = read_section(CallSection, data, "expected_tool_call", near, warnings)
    if section.parameters is None and not section.match:
        place = place_of(data, near)
        raise UsageError(f"{place}: parameters is missing; {{}} checks only the tool's name")
    matchers = []
    for argument, rules in section.match.items():
        if not rules:
            raise argument.error(f"'{argument}' has no matcher; {suggest('', get_args(Kind))}")
        matchers += [_matcher(argument, kind, wanted) for kind, wanted in rules.items()]
    return ExpectedCall(str(section.tool_name), as_json(section.parameters or {}), tuple(matchers))


def _matcher(argument: str, kind: YamlScalar, written: Any) -> Matcher:
    if kind not in get_args(Kind):
        raise kind.error(f"there is no matcher '{kind}'; {suggest(kind, get_args(Kind))}")
    is_text = kind in ("regex", "judged") and isinstance(written, str)
    wanted = str(written) if is_text else as_json(written)
    fits, needs = {
        "equals": (True, ""),
        "regex": (is_text, "a pattern, in quotes"),
        "judged": (is_text and wanted.strip(), "a sentence that says what will do"),
        "contains": (wanted not in (None, "", []), "text, an item or a list of them"),
        "one_of": (isinstance(wanted, list) and wanted, "a list, such as [a, b]"),
        "unordered": (isinstance(wanted, list), "a list, such as [a, b]"),
        "absent": (isinstance(wanted, bool), "true or false"),
        "range": (_is_range(wanted), "[lowest, highest], with null for an open end"),
    }[kind]
    if not fits:
        raise kind.error(f"{kind} takes {needs}")
    if kind == "regex":
        check_pattern(written, "regex")
    if kind == "contains":
        _check_spelling(written)
    return Matcher(str(argument), cast(Kind, str(kind)), wanted)


def _check_spelling(written: Any) -> None:
    """Refuses an unquoted number that is not written in its standard form.

    Numbers are searched for as JSON spells them, so 007 would match any 7.
    """
    for part in written if isinstance(written, list) else [written]:
        if type(number := as_json(part)) in (int, float) and str(number) != part:
            raise part.error(f"{part} is the number {number}; write that, or put quotes around it")


def _is_range(ends: Any) -> bool:
    if not (isinstance(ends, list) and len(ends) == 2):
        return False
    given = [end for end in ends if end is not None]
    return all(type(end) in (int, float) for end in given) and given == sorted(given)
