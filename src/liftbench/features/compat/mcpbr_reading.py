"""Reads a results file that mcpbr wrote into a run."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt

from liftbench.core.trial import Run, Tokens, Trial
from liftbench.reports.report import UNNAMED_BENCHMARK
from liftbench.servers.secrets import without_secrets

_ARMS = ("baseline", "mcp", "mcp_server_a", "mcp_server_b")
_CAVEAT = "mcpbr graded these trials, and counts an outage or a broken sandbox as a failure."


class _Tokens(BaseModel):
    input: NonNegativeInt = 0
    output: NonNegativeInt = 0


class _Result(BaseModel):
    resolved: bool | None = None
    error: str | None = None
    eval_error: str | None = None
    status: str | None = None
    tokens: _Tokens = _Tokens()
    iterations: NonNegativeInt = 0
    tool_usage: dict[str, int] = {}
    cost: NonNegativeFloat | None = None
    runtime_seconds: NonNegativeFloat | None = None


class _Task(BaseModel, coerce_numbers_to_str=True):
    instance_id: str
    baseline: _Result | None = None
    mcp: _Result | None = None
    mcp_server_a: _Result | None = None
    mcp_server_b: _Result | None = None


class _Config(BaseModel):
    model: str | None = None
    provider: str = "anthropic"
    agent_harness: str = "claude-code"
    benchmark: str | None = None
    dataset: str | None = None
    timeout_seconds: float | None = None
    max_iterations: int | None = None
    budget: float | None = None
    cybergym_level: int | None = None


class _Server(BaseModel, coerce_numbers_to_str=True):
    name: str | None = None
    command: str | None = None
    args: list[str] = []


class _Metadata(BaseModel):
    timestamp: datetime = datetime.fromtimestamp(0, UTC)
    config: _Config = Field(default_factory=_Config)
    mcp_server: _Server | None = None
    mcp_server_a: _Server | None = None
    mcp_server_b: _Server | None = None


class _File(BaseModel):
    metadata: _Metadata = Field(default_factory=_Metadata)
    tasks: list[_Task]


def _is_results(data: Any) -> bool:
    tasks = data.get("tasks") if isinstance(data, dict) else None
    return isinstance(tasks, list) and any(
        isinstance(task, dict) and any(map(task.get, _ARMS)) for task in tasks
    )


def read_run(data: Any, path: Path) -> Run | None:
    if not _is_results(data):
        return None
    file = _File.model_validate(data)
    started = file.metadata.timestamp.timestamp()
    trials = tuple(
        _trial(task.instance_id, arm, result, started)
        for task in file.tasks
        for arm in _ARMS
        if (result := getattr(task, arm))
    )
    arms = tuple(arm for arm in _ARMS if any(trial.arm == arm for trial in trials))
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    return Run(
        id=path.stem,
        started=started,
        arms=arms,
        attempts=1,
        margin=0.05,
        planned=len(trials),
        metadata=_metadata(file, arms),
        warnings=(_CAVEAT,),
        spent_usd=sum(costs) if len(costs) == len(trials) else None,
        trials=trials,
    )


def _trial(task: str, arm: str, result: _Result, ended: float) -> Trial:
    timed_out = result.status == "timeout"
    return Trial(
        task,
        arm,
        attempt=1,
        status="passed" if result.resolved else "failed",
        reason=None if result.resolved else "timeout" if timed_out else "unresolved",
        detail=result.error or result.eval_error,
        score=float(bool(result.resolved)),
        flags=("timeout",) if timed_out else (),
        seconds=result.runtime_seconds or 0.0,
        cost_usd=result.cost,
        tokens=Tokens(result.tokens.input, result.tokens.output),
        turns=result.iterations,
        tool_usage=result.tool_usage,
        ended=ended,
    )


def _metadata(file: _File, arms: tuple[str, ...]) -> dict[str, Any]:
    """Builds metadata like that of our own runs. mcpbr does not record a server's tools."""
    config = file.metadata.config
    model = config.model and f"{config.provider}/{config.model}"
    plans: dict[str, Any] = {}
    commands: dict[str, Any] = {}
    for arm in arms:
        servers: list[dict[str, Any]] = []
        if arm != "baseline":
            given = getattr(file.metadata, "mcp_server" if arm == "mcp" else arm) or _Server()
            name = given.name or arm
            # mcpbr stores the arguments with any secrets still in them.
            commands[name] = {"command": given.command, "args": without_secrets(given.args)}
            unknown: dict[str, Any] = {"tools": [], "definition_bytes": 0, "version": None}
            servers = [{"name": name, **unknown, **commands[name]}]
        setup = {"agent": config.agent_harness, "model": model, "effort": None}
        plans[arm] = {
            "name": arm,
            **setup,
            "settings": {},
            "kits": [],
            "servers": servers,
            "steps": [],
        }
    return {
        "liftbench": None,
        "imported_from": "mcpbr",
        "timestamp": file.metadata.timestamp.isoformat(timespec="seconds"),
        "benchmark": config.benchmark or UNNAMED_BENCHMARK,
        "dataset": config.dataset,
        "revision": None,
        "tasks": len(file.tasks),
        "sandbox": "docker",
        "limits": config.model_dump(include={"timeout_seconds", "max_iterations"}),
        "budget": config.budget,
        "arms": plans,
        "server_commands": commands,
        "graded": True,
        **({} if (level := config.cybergym_level) is None else {"cybergym_level": level}),
    }
