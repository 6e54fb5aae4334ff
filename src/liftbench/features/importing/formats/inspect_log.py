"""Reads an Inspect log. A sample is a task, and each of its epochs an attempt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from liftbench.core.task import BY_ROW_NUMBER
from liftbench.core.trial import Tokens, Trial
from liftbench.features.importing.batch import (
    MAX_AMOUNT,
    TOOL_ERROR,
    Amount,
    Batch,
    Count,
    Moment,
    Outcome,
    UnscoredError,
    as_settings,
    as_text,
    checking,
    digest_of,
    price_unanswered_errors,
    total_cost,
    without_provider,
)
from liftbench.features.importing.transcript import Call, Transcript

_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_LIMITS = {
    "time": "timeout",
    "working": "timeout",
    "message": "max_iterations",
    "turn": "max_iterations",
    "token": "max_tokens",
    "context": "context_window",
}
# These settings change how fast an evaluation runs, and not what the model does.
_PACING = ("max_connections", "adaptive_connections", "max_retries", "timeout", "attempt_timeout")
# Inspect subtracts the time spent waiting, which can leave less than nothing.
_Seconds = Annotated[float, Field(le=MAX_AMOUNT), AfterValidator(lambda value: max(value, 0.0))]


class _Usage(BaseModel):
    input_tokens: Count = 0
    output_tokens: Count = 0
    total_tokens: Count = 0
    input_tokens_cache_read: Count | None = None
    input_tokens_cache_write: Count | None = None
    reasoning_tokens: Count | None = None
    total_cost: Amount | None = None

    @property
    def tokens(self) -> Tokens:
        """The usage as `Tokens`, with cached tokens apart from the input.

        The total shows whether they are inside the input, as they are in some older logs.
        """
        read, written = self.input_tokens_cache_read or 0, self.input_tokens_cache_write or 0
        tokens = Tokens(self.input_tokens, self.output_tokens, read, written)
        unexplained = self.total_tokens - tokens.total
        if unexplained == -read and read <= tokens.input:
            return replace(tokens, input=tokens.input - read)
        if unexplained == self.reasoning_tokens:  # Google counts reasoning apart from the output.
            return replace(tokens, output=tokens.output + unexplained)
        return tokens


class _Part(BaseModel):
    text: str = ""
    reasoning: str = ""
    redacted: bool | None = None


class _Call(BaseModel):
    id: str | None = None
    function: str
    arguments: Any = None


class _Error(BaseModel):
    message: str = ""


class _Message(BaseModel):
    id: str | None = None
    role: str
    content: str | list[_Part] = ""
    source: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: Any = None
    function: str | None = None
    error: _Error | None = None

    @property
    def parts(self) -> list[_Part]:
        return [_Part(text=self.content)] if isinstance(self.content, str) else self.content


class _Choice(BaseModel):
    message: _Message


class _Output(BaseModel):
    choices: list[_Choice] = []
    usage: _Usage | None = None


class _ModelEvent(BaseModel):
    timestamp: Moment
    output: _Output = _Output()


class _ToolEvent(BaseModel):
    id: str
    working_time: _Seconds | None = None


class _Score(BaseModel):
    value: Any = None
    answer: str | None = None


class _Limit(BaseModel):
    type: str


class _Sample(BaseModel):
    id: int | str
    epoch: Count = 1
    input: str | list[_Message]
    choices: list[str] | None = None
    target: str | list[str] = ""
    messages: list[_Message] = []
    output: _Output = _Output()
    scores: dict[str, _Score] | None = None
    model_usage: dict[str, _Usage] = {}
    events: list[dict[str, Any]] = []
    attachments: dict[str, str] = {}
    total_time: _Seconds | None = None
    working_time: _Seconds | None = None
    error: _Error | None = None
    limit: _Limit | None = None

    def text_of(self, message: _Message) -> str:
        """The message's text, with each reference to an attachment replaced by its content.

        Inspect moves a long text to the attachments, and leaves a reference in its place.
        """
        texts = (part.text for part in message.parts if part.text)
        return "\n".join(self.attachments.get(t.removeprefix("attachment://"), t) for t in texts)


class _Eval(BaseModel):
    task: str
    task_id: str | None = None
    created: Moment
    model: str
    solver: str | None = None
    solver_args: dict[str, Any] | None = None
    task_args: dict[str, Any] = {}
    model_generate_config: dict[str, Any] = {}


class _Step(BaseModel):
    solver: str
    params: Any = None


class _Plan(BaseModel):
    steps: list[_Step] = []
    config: dict[str, Any] = {}


class _Header(BaseModel):
    status: str = "started"
    eval: _Eval
    plan: _Plan = _Plan()


def is_log(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get("eval"), dict) and "version" in data


def read_json(data: dict[str, Any], path: Path) -> list[Batch]:
    samples = data["samples"] if isinstance(data.get("samples"), list) else []
    return read(data, ((f"{path}, sample {n}", s) for n, s in enumerate(samples, 1)), path)


def read(header: Any, samples: Iterable[tuple[str, Any]], path: Path) -> list[Batch]:
    with checking(path, "Inspect log"):
        log = _Header.model_validate(header)
    spec, task = log.eval, without_provider(log.eval.task)
    found = []
    for place, data in samples:
        with checking(place, "Inspect sample"):
            sample = _Sample.model_validate(data)
            found.append((str(sample.id).zfill(20), _outcome(sample, task, spec)))
    outcomes = [outcome for _, outcome in sorted(found, key=lambda each: each[0])]
    if not outcomes:
        raise UnscoredError(f"{path}: the log holds no samples (its status is '{log.status}')")
    if not any(outcome.scores or outcome.trial.status == "error" for outcome in outcomes):
        raise UnscoredError(f"{path}: the log has no scores; `inspect score` adds them")
    price_unanswered_errors(outcomes)
    unfinished = f"{path.name} has the status '{log.status}', so it may lack samples."
    solver = spec.solver and without_provider(spec.solver)
    batch = Batch(
        "Inspect",
        path,
        name=without_provider(spec.model),
        setup=(spec.model, solver or "", as_text(spec.solver_args or None)),
        outcomes=outcomes,
        benchmark=task,
        agent=solver,
        model=spec.model,
        variants=_variants(log),
        started=spec.created.timestamp(),
        execution=spec.task_id,
        warnings=[unfinished] * (log.status != "success"),
    )
    return [batch]


def _variants(log: _Header) -> tuple[str, ...]:
    """Labels that may tell logs of one setup apart: the solver, the task and their settings.

    These differ between the tasks of one system too, so they are no part of its setup.
    """
    spec = log.eval
    config = spec.model_generate_config | log.plan.config
    return (
        without_provider(spec.solver or ""),
        without_provider(spec.task),
        as_settings(spec.task_args),
        as_settings({key: value for key, value in config.items() if key not in _PACING}),
        "+".join(without_provider(step.solver) for step in log.plan.steps),
        f"plan-{digest_of([step.params for step in log.plan.steps])[:4]}",
    )


def _outcome(sample: _Sample, task: str, spec: _Eval) -> Outcome:
    agents, judges = _model_events(sample.events)
    # The sample's own sum includes what a scorer's model used, and older logs have no such sum.
    usages = (not judges and list(sample.model_usage.values())) or _usages(agents)
    if (
        not usages
        and sample.output.usage
        and sum(m.role == "assistant" for m in sample.messages) == 1
    ):
        usages = [sample.output.usage]
    transcript = _transcript(sample, agents, spec)
    limit = _LIMITS.get(sample.limit.type) if sample.limit else None
    is_numbered = str(sample.id).isdecimal()
    scores = list((sample.scores or {}).values())
    trial = Trial(
        f"{task}_{sample.id}" if is_numbered else str(sample.id),
        "",
        sample.epoch,
        "error" if sample.error else "failed",
        reason=TOOL_ERROR if sample.error else limit,
        detail=sample.error.message if sample.error else None,
        reply=sample.text_of(sample.output.choices[0].message) if sample.output.choices else "",
        extracted=scores[0].answer if len(scores) == 1 else None,
        flags=(limit,) if limit else (),
        seconds=sample.working_time or sample.total_time or 0.0,
        cost_usd=_cost(usages) if usages else None,
        judge_cost_usd=_cost(_usages(judges)),
        tokens=sum((usage.tokens for usage in usages), Tokens()),
        ended=transcript.at,
    )
    return Outcome(
        transcript.added_to(trial),
        None if sample.error else dict(_scores(sample)),
        BY_ROW_NUMBER * is_numbered + _question(sample),
        transcript.events,
    )


def _model_events(events: Sequence[dict[str, Any]]) -> tuple[list[_ModelEvent], list[_ModelEvent]]:
    """The model calls of the solver, and those of the scorers."""
    spans = [
        event.get("type") if event.get("event") in ("span_begin", "step") else None
        for event in events
    ]
    # Older logs have no span around all the scorers.
    scoring = next((spans.index(k) for k in ("scorers", "scorer") if k in spans), len(events))
    agents, judges = (
        [_ModelEvent.model_validate(event) for event in part if event.get("event") == "model"]
        for part in (events[:scoring], events[scoring:])
    )
    return agents, judges


def _usages(events: Iterable[_ModelEvent]) -> list[_Usage]:
    return [event.output.usage for event in events if event.output.usage]


def _cost(usages: Iterable[_Usage]) -> float | None:
    return total_cost(usage.total_cost for usage in usages)


def _scores(sample: _Sample) -> Iterator[tuple[str, Any]]:
    for scorer, score in (sample.scores or {}).items():
        several = score.value if isinstance(score.value, dict) else {"": score.value}
        for key, value in several.items():
            name = f"{scorer}.{key}" if key else scorer
            yield name, _LETTERS.get(value, value) if isinstance(value, str) else value


def _question(sample: _Sample) -> str:
    """A digest of the sample's last user message, and of its choices or else its target.

    It leaves out a system prompt and the order of the choices, which may differ between arms.
    """
    given = sample.input
    messages = [_Message(role="user", content=given)] if isinstance(given, str) else given
    asked = [sample.text_of(message).split() for message in messages if message.role == "user"]
    return digest_of(asked[-1:], sorted(sample.choices) if sample.choices else sample.target)


def _transcript(sample: _Sample, replies: Sequence[_ModelEvent], spec: _Eval) -> Transcript:
    start = replies[0].timestamp if replies else spec.created
    transcript = Transcript(start.timestamp(), spec.model)
    answered = [event for event in replies if event.output.choices]
    by_message = {event.output.choices[0].message.id: event for event in answered}
    in_order = iter(answered)  # Messages have no ids in older logs.
    tools = (_ToolEvent.model_validate(e) for e in sample.events if e.get("event") == "tool")
    seconds = {tool.id: tool.working_time or 0.0 for tool in tools}
    calls: dict[str | None, Call] = {}
    for message in sample.messages:
        text = sample.text_of(message)
        if message.role == "tool":
            key = as_text(message.tool_call_id)
            call = calls.get(key) or Call(key, message.function or "unknown", None)
            text = message.error.message if message.error else text
            transcript.result(call, text, seconds.get(key, 0.0), error=bool(message.error))
        elif message.role == "assistant" and message.source != "input":
            event = by_message.get(message.id) if message.id else next(in_order, None)
            usage = (event.output.usage if event else None) or _Usage()
            transcript.at = event.timestamp.timestamp() if event else transcript.at
            made = [
                Call(each.id, each.function, each.arguments) for each in message.tool_calls or ()
            ]
            calls |= {call.id: call for call in made}
            thinking = "".join(part.reasoning for part in message.parts if not part.redacted)
            transcript.reply(text, usage.tokens, usage.total_cost, thinking or None, made)
        else:
            transcript.message(text, is_system=message.role == "system")
    return transcript
