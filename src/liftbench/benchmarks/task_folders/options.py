"""The `benchmark_options` of task folders."""

from typing import Annotated

from pydantic import AfterValidator, Field

from liftbench.tasks import Options


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("must be [lowest, highest]")
    return ends


class CommonSettings(Options):
    skip_unusable: bool = Field(
        False, description="Run the other tasks when some are invalid or unsupported."
    )
    agent_network: bool = Field(
        True, description="`false` keeps the agent offline, whatever a task allows."
    )


class FolderSettings(CommonSettings):
    timeout_multiplier: float = Field(
        1.0, gt=0, le=1000, description="Scales each task's time for the agent and the tests."
    )
    variables: dict[str, str] = Field({}, description="Values for the `${NAME}` in a task's files.")
    reward_key: str | None = Field(
        None, description="The number in `reward.json` that counts, if it has several."
    )
    reward_range: Annotated[tuple[float, float], AfterValidator(_rising)] = Field(
        (0.0, 1.0), description="The rewards that become the scores 0 and 1."
    )
