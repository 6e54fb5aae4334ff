"""Reads promptfoo's JSON or JSON Lines output. Each provider with each prompt is a system."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from liftbench.core.trial import Tokens, Trial
from liftbench.features.importing.batch import (
    TOOL_ERROR,
    Amount,
    Batch,
    Count,
    Moment,
    Outcome,
    UnscoredError,
    as_text,
    checking,
    digest_of,
    price_unanswered_errors,
    without_provider,
)
from liftbench.features.importing.transcript import Transcript
from liftbench.tasks.rows import Record

_PASS = "pass"
_ERROR = 2
"""The `failureReason` of an error. That of a failed assertion is 1."""
_MAX_LABEL = 40
_MAX_TASK_NAME = 80


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Details(_Shape):
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None


class _Usage(_Shape):
    prompt: Count | None = None
    completion: Count | None = None
    cached: Count | None = None
    total: Count | None = None
    completion_details: _Details | None = None


class _Response(_Shape):
    output: Any = None
    error: Any = None
    token_usage: _Usage | None = None
    cached: bool | None = None


class _Provider(_Shape):
    id: str = ""
    label: str | None = None


class _Prompt(_Shape):
    raw: Any = None
    label: str | None = None


class _Test(_Shape, coerce_numbers_to_str=True):
    description: str | None = None
    vars: dict[str, Any] | None = None
    assertions: Any = Field(None, alias="assert")


class _Result(_Shape):
    provider: _Provider
    prompt: _Prompt = _Prompt()
    prompt_idx: int | None = None
    test_idx: int = 0
    test_case: _Test = _Test.model_validate({})
    vars: dict[str, Any] | None = None
    response: _Response | None = None
    success: bool
    score: Any = None
    named_scores: dict[str, Any] | None = None
    error: str | None = None
    failure_reason: int | None = None
    grading_result: Any = None
    cost: Amount | None = None
    latency_ms: Amount | None = None

    @property
    def is_error(self) -> bool:
        """Whether the test ended in an error, as opposed to a pass or a failed assertion.

        A failed assertion fills `error` too. Older files have no `failureReason`.
        """
        if self.success or self.failure_reason:
            return self.failure_reason == _ERROR and not self.success
        return bool(self.error) and not self.grading_result

    @property
    def variables(self) -> dict[str, Any]:
        """The test's variables, without those that promptfoo adds while it runs."""
        given = self.test_case.vars or self.vars or {}
        return {k: v for k, v in given.items() if not k.startswith("_") and k != "sessionId"}


class _Summary(_Shape):
    timestamp: Moment | None = None


def is_result(data: Any) -> bool:
    return isinstance(data, dict) and {"provider", "success", "prompt"} <= data.keys()


def is_output(data: Any) -> bool:
    summary = data.get("results") if isinstance(data, dict) else None
    return isinstance(summary, dict) and isinstance(summary.get("results"), list)


def read_json(data: dict[str, Any], path: Path) -> list[Batch]:
    with checking(path, "promptfoo output"):
        moment = _Summary.model_validate(data["results"]).timestamp
    config = data.get("config")
    title = as_text(config.get("description")) if isinstance(config, dict) else None
    records = ((f"{path}, result {n}", r) for n, r in enumerate(data["results"]["results"], 1))
    return read(records, path, moment.timestamp() if moment else None, title or None)


def read(
    records: Iterable[Record], path: Path, started: float | None = None, title: str | None = None
) -> list[Batch]:
    results = []
    for place, record in records:
        with checking(place, "promptfoo result"):
            results.append(_Result.model_validate(record))
    if not results:
        raise UnscoredError(f"{path}: it holds no results")
    if not any(each.test_case.assertions or _has_assertions(each) for each in results):
        raise UnscoredError(f"{path}: its tests have no assertions, so nothing was scored")
    results.sort(key=lambda each: (each.test_idx, each.prompt_idx or 0))
    tasks = _TaskNames()
    prompts: dict[str, int] = {}
    batches: dict[tuple[str, ...], Batch] = {}
    for result in results:
        provider, label = result.provider, result.prompt.label or ""
        number = prompts.setdefault(label, len(prompts) + 1)
        # Two providers may differ only in their config, which a result does not hold.
        setup = (provider.id, provider.label or "", label, str(result.prompt_idx))
        if setup not in batches:
            name = provider.label or without_provider(provider.id).rpartition(":")[2]
            prompt = without_provider(label.partition(": ")[0])
            is_a_name = 0 < len(prompt) <= _MAX_LABEL and not set(prompt) & set("{\n")
            batches[setup] = Batch(
                "promptfoo",
                path,
                name=name or "promptfoo",
                setup=setup,
                outcomes=[],
                benchmark=title,
                model=provider.id,
                variants=(prompt if is_a_name else f"prompt-{number}",),
                started=started,
                default_score=_PASS,
            )
        batches[setup].outcomes.append(_outcome(result, tasks.name_of(result), started or 0.0))
    for batch in batches.values():
        price_unanswered_errors(batch.outcomes)
    return list(batches.values())


def _has_assertions(result: _Result) -> bool:
    grading = result.grading_result
    return not result.success or (
        isinstance(grading, dict) and bool(grading.get("componentResults"))
    )


class _TaskNames:
    """Gives each different test a task name of its own.

    `--repeat` gives each repeat a `testIdx` of its own, so a test is known by its content.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._uses: Counter[str] = Counter()

    def name_of(self, result: _Result) -> str:
        test, variables = result.test_case, result.variables
        key = digest_of(test.description, variables, test.assertions)
        if key not in self._names:
            # Values are not shown, since a published report names its tasks but hides their text.
            name = " ".join((test.description or "").split())[:_MAX_TASK_NAME]
            name = name or f"test_{digest_of(variables or test.assertions)[:8]}"
            self._uses[name] += 1
            self._names[key] = name if self._uses[name] == 1 else f"{name} ({self._uses[name]})"
        return self._names[key]


def _outcome(result: _Result, task: str, at: float) -> Outcome:
    response = result.response or _Response()
    # promptfoo writes 0 for a price that it does not know, and for a reply from its own cache.
    cost = result.cost or None
    tokens = _tokens(response.token_usage or _Usage())
    transcript = Transcript(at, result.provider.id)
    transcript.message(as_text(result.prompt.raw))
    if response.output is not None:
        transcript.reply(as_text(response.output), tokens, cost)
    trial = Trial(
        task,
        "",
        1,
        "error" if result.is_error else "failed",
        reason=("provider_error" if response.error else TOOL_ERROR) if result.is_error else None,
        detail=result.error,
        seconds=0.0 if response.cached else (result.latency_ms or 0) / 1000,
        cost_usd=cost,
        tokens=tokens,
        ended=at,
    )
    scores = {**(result.named_scores or {}), "score": result.score, _PASS: result.success}
    question = digest_of(result.variables) if result.variables else None
    return Outcome(
        transcript.added_to(trial), None if result.is_error else scores, question, transcript.events
    )


def _tokens(usage: _Usage) -> Tokens:
    """promptfoo's usage as `Tokens`.

    `prompt` includes the provider's cache. A reply from promptfoo's cache has only a total.
    """
    details = usage.completion_details or _Details()
    read, written = details.cache_read_input_tokens or 0, details.cache_creation_input_tokens or 0
    output = usage.completion or 0
    prompt = (usage.total or 0) - output if usage.prompt is None else usage.prompt
    return Tokens(max(prompt - read - written, 0), output, read, written)
