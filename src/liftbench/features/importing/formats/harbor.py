"""Reads a Harbor trial's folder: its result.json, and its agent's trajectory if that was kept."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from liftbench.core.errors import UsageError
from liftbench.core.reading import parse_json, read_bytes
from liftbench.core.trial import Tokens, Trial
from liftbench.features.importing.batch import (
    TOOL_ERROR,
    Amount,
    Batch,
    Count,
    Moment,
    Outcome,
    as_settings,
    as_text,
    checking,
    digest_of,
    total_cost,
    without_provider,
)
from liftbench.features.importing.transcript import Call, Transcript
from liftbench.reports.reading import MAX_BYTES
from liftbench.sandboxes.links import is_inside

RESULT = "result.json"
_AGENTS_OWN = {
    "timeout": "AgentTimeoutError",
    "agent_exit": "NonZeroAgentExitCodeError",
    "context_window": "Context(Window|Length)ExceededError",
    "max_tokens": "Output(Token|Length)ExceededError",
    "refusal": "AgentSafetyRefusalError|ContentPolicyViolationError",
}
# The first cause whose pattern is found in the name of an exception that is not the agent's own.
_ERRORS = {
    "grader_error": "Verifier|Reward|AddTests",
    "provider_error": (
        "Api|API|RateLimit|Authentication|Model|BadRequest|ServiceUnavailable|InternalServer"
        "|NetworkConnection|^(Timeout|NotFoundError|PermissionDeniedError)$"
    ),
    "sandbox_error": "Environment|Sandbox|AgentSetup|Healthcheck|MemoryLimit",
    TOOL_ERROR: "Cancelled",
}
_TREATMENT = ("kwargs", "mcp_servers", "skills", "import_path")


class _Span(BaseModel):
    started_at: Moment | None = None
    finished_at: Moment | None = None

    @property
    def seconds(self) -> float:
        if not (self.started_at and self.finished_at):
            return 0.0
        return max(self.finished_at.timestamp() - self.started_at.timestamp(), 0.0)


class _Usage(BaseModel):
    n_input_tokens: Count | None = None
    n_cache_tokens: Count | None = None
    n_output_tokens: Count | None = None
    cost_usd: Amount | None = None


class _Policy(BaseModel):
    has_valid_reward: bool


class _Exception(BaseModel):
    exception_type: str
    exception_message: str = ""
    policy: _Policy | None = None

    @property
    def limit(self) -> str | None:
        found = (k for k, names in _AGENTS_OWN.items() if re.fullmatch(names, self.exception_type))
        return next(found, None)

    @property
    def error(self) -> str | None:
        found = (k for k, names in _ERRORS.items() if re.search(names, self.exception_type))
        return None if self.limit else next(found, None)

    @property
    def spoils_reward(self) -> bool:
        """Whether the exception makes the trial's reward invalid. Newer files say so themselves."""
        return not self.policy.has_valid_reward if self.policy else bool(self.error)


class _Stage(BaseModel):
    agent_result: _Usage | None = None
    exception_info: _Exception | None = None
    agent_execution: _Span | None = None


class _Model(BaseModel):
    name: str
    provider: str | None = None


class _Agent(BaseModel):
    name: str
    version: str | None = None
    model_info: _Model | None = None


class _Config(BaseModel):
    agent: dict[str, Any] = {}


class _Verdict(BaseModel):
    rewards: dict[str, Any] | None = None


class _Result(_Stage, _Span):
    id: str | None = None
    task_name: str
    trial_name: str
    source: str | None = None
    config: _Config = _Config()
    agent_info: _Agent
    verifier_result: _Verdict | None = None
    step_results: list[_Stage] | None = None


class _Metrics(BaseModel):
    prompt_tokens: Count | None = None
    cached_tokens: Count | None = None
    completion_tokens: Count | None = None
    cost_usd: Amount | None = None


class _Call(BaseModel):
    tool_call_id: str | None = None
    function_name: str
    arguments: Any = None


class _Observed(BaseModel):
    source_call_id: str | None = None
    content: Any = None


class _Observation(BaseModel):
    results: list[_Observed] = []


class _Step(BaseModel):
    source: str
    timestamp: Moment | None = None
    message: Any = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: _Metrics | None = None


class _Trajectory(BaseModel):
    steps: list[_Step]


def is_trial(data: Any) -> bool:
    return isinstance(data, dict) and "task_name" in data and "trial_name" in data


def is_job(data: Any) -> bool:
    return isinstance(data, dict) and "n_total_trials" in data and "stats" in data


def read_trial(data: Any, path: Path) -> list[Batch]:
    with checking(path, "Harbor trial"):
        result = _Result.model_validate(data)
    agent, config = result.agent_info, result.config.agent
    model = as_text(config.get("model_name")) or None
    if info := agent.model_info:
        model = f"{info.provider}/{info.name}" if info.provider else info.name
    started = result.started_at.timestamp() if result.started_at else None
    transcript = Transcript(started or 0.0, model)
    warnings = []
    try:
        _add_trajectory(transcript, path.parent)
    except UsageError as error:  # An agent that is killed may leave half a file.
        problem = str(error).replace(str(path.parent), result.trial_name)
        warnings.append(f"A trajectory was left out: {problem}")
    trial = transcript.added_to(_trial(result))
    rewards = result.verifier_result.rewards if result.verifier_result else None
    options = digest_of({key: config[key] for key in _TREATMENT if config.get(key)})
    given = config.get("mcp_servers")
    servers = [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
    batch = Batch(
        "Harbor",
        path.absolute().parent.parent,
        name=without_provider(model or agent.name),
        setup=(agent.name, model or "", options),
        outcomes=[
            Outcome(trial, None if trial.status == "error" else rewards, None, transcript.events)
        ],
        benchmark=result.source,
        agent=agent.name,
        model=model,
        variants=(
            agent.name,
            "+".join(as_text(server.get("name")) for server in servers) or "no-server",
            as_settings(config.get("kwargs")),
            "with-skills" if config.get("skills") else "without-skills",
            f"{agent.name}-{agent.version}",
        ),
        started=started,
        execution=result.id and f"{result.id} {result.task_name} {result.trial_name}",
        warnings=warnings,
    )
    return [batch]


def check_job(data: dict[str, Any], path: Path, trials: list[Batch]) -> None:
    if not trials:
        raise UsageError(f"{path}: a Harbor job's summary, without its trials' folders beside it")
    if isinstance(planned := data["n_total_trials"], int) and planned > len(trials):
        trials[0].warnings.append(
            f"The job {path.absolute().parent.name} has results for only "
            f"{len(trials):,} of its {planned:,} trials."
        )


def _trial(result: _Result) -> Trial:
    stages = [result, *(result.step_results or ())]
    exceptions = [stage.exception_info for stage in stages if stage.exception_info]
    spoiling = [each for each in exceptions if each.spoils_reward]
    is_scored = bool(result.verifier_result and result.verifier_result.rewards) and not spoiling
    first = next(iter(spoiling or exceptions), None)
    limits = [limit for each in exceptions if (limit := each.limit)]
    reason = next(iter(limits), None)
    if not is_scored:
        reason = (first.error or TOOL_ERROR) if first and not first.limit else "grader_error"
    # A trial of several steps records its usage step by step.
    worked = [result] if result.agent_result else stages[1:]
    usages = [stage.agent_result for stage in worked if stage.agent_result]
    tokens = (_tokens(u.n_input_tokens, u.n_cache_tokens, u.n_output_tokens) for u in usages)
    spans = [stage.agent_execution for stage in stages if stage.agent_execution]
    return Trial(
        # A task's name may begin with its organisation, which liftbench's own ids leave out.
        result.task_name.partition("/")[2] or result.task_name,
        "",
        1,
        "failed" if is_scored else "error",
        reason=reason,
        detail=f"{first.exception_type}: {first.exception_message}"[:4000] if first else None,
        flags=tuple(sorted(set(limits))),
        seconds=spans[0].seconds if result.agent_execution else sum(s.seconds for s in spans),
        cost_usd=total_cost(usage.cost_usd for usage in usages) if usages else None,
        tokens=sum(tokens, Tokens()),
        ended=result.finished_at.timestamp() if result.finished_at else 0.0,
    )


def _tokens(prompt: int | None, cached: int | None, output: int | None) -> Tokens:
    """Harbor's counts as `Tokens`. Its count of input tokens includes the cached ones."""
    return Tokens(max((prompt or 0) - (cached or 0), 0), output or 0, cached or 0)


def _add_trajectory(transcript: Transcript, folder: Path) -> None:
    path = folder / "agent" / "trajectory.json"
    # The agent could write to this folder, so a link there may point at one of the user's files.
    if not (path.is_file() and is_inside(path, folder)):
        return
    with checking(path, "trajectory"):
        steps = _Trajectory.model_validate(parse_json(read_bytes(path, MAX_BYTES), path)).steps
    for step in steps:
        transcript.at = step.timestamp.timestamp() if step.timestamp else transcript.at
        if step.source != "agent":
            transcript.message(_text(step.message), is_system=step.source == "system")
            continue
        used = step.metrics or _Metrics()
        tokens = _tokens(used.prompt_tokens, used.cached_tokens, used.completion_tokens)
        calls = [Call(c.tool_call_id, c.function_name, c.arguments) for c in step.tool_calls or ()]
        transcript.reply(_text(step.message), tokens, used.cost_usd, step.reasoning_content, calls)
        observed = step.observation.results if step.observation else []
        results = {each.source_call_id: _text(each.content) for each in observed}
        for call in calls:
            # A terminal agent has one observation, without an id, for all the calls of a step.
            shared = results.get(None, "") if call is calls[-1] else ""
            transcript.result(call, results.get(call.id, shared))


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(as_text(part.get("text")) for part in content if isinstance(part, dict))
    return as_text(content)
