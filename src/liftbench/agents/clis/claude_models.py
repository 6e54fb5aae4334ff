"""Refuses settings that a Claude model lacks. The CLIs would drop them without a word."""

from collections.abc import Mapping
from typing import Any

from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError


def check_effort(arm: Arm) -> None:
    if not arm.effort or (profile := _profile(arm)) is None:
        return
    if not profile.get("anthropic_supports_effort"):
        raise UsageError(f"{arm.model} has no effort levels that liftbench knows of")
    if not profile.get(f"anthropic_supports_{arm.effort}_effort", True):
        raise UsageError(f"{arm.model} has no effort '{arm.effort}'")


def check_thinking_budget(arm: Arm) -> None:
    if (_profile(arm) or {}).get("anthropic_disallows_budget_thinking"):
        raise UsageError(f"{arm.model} takes no thinking_budget; give it an effort")


def _profile(arm: Arm) -> Mapping[str, Any] | None:
    from pydantic_ai.profiles.anthropic import anthropic_model_profile

    assert arm.model
    _, claude, rest = arm.model.name.partition("claude-")  # Bedrock's names have a prefix.
    return anthropic_model_profile(claude + rest.replace(".", "-")) if claude else None
