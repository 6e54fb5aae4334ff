"""Handles the keys that come from mcpbr: its shorthand for arms, and those that are ignored."""

from collections.abc import Mapping
from typing import Any

from liftbench.config.document import YamlScalar, key_of
from liftbench.config.schema import ArmSection, ExperimentFile, ServerSection

UNSUPPORTED = frozenset(
    """
    volumes cache_enabled cache_dir
    prompt_security audit_enabled audit_log_file wandb_enabled wandb_project
    cloud_storage notify_slack_webhook notify_discord_webhook notify_email slack_bot_token
    slack_channel github_token notify_progress_interval notify_progress_time_minutes
    rate_limit_rpm rate_limit_strategy global_seed deterministic_mode record_environment
    redaction_level data_retention_days exclude_result_fields continue_on_error max_failures
    checkpoint_interval resume_from_checkpoint
    """.split()  # noqa: SIM905
)
_SERVER_KEYS = ("mcp_server", "mcp_server_a", "mcp_server_b")


def drop_unsupported(data: dict[str, Any], warnings: list[str]) -> None:
    # mcpbr's `sandbox` is a block of Docker settings; ours is a name.
    hardening = {"sandbox"} if isinstance(data.get("sandbox"), dict) else set()
    unsupported = UNSUPPORTED | hardening
    for key in [key_of(data, key) for key in data if key in unsupported]:
        warnings.append(f"{key.place}: mcpbr's key '{key}' is not supported; ignored")
        del data[key]


def move_level(data: dict[str, Any], overrides: Mapping[str, Any], warnings: list[str]) -> None:
    """Moves `cybergym_level` to the option `level`. mcpbr allows it with any benchmark."""
    if "cybergym_level" not in data:
        return
    key, level = key_of(data, "cybergym_level"), data.pop("cybergym_level")
    name = YamlScalar.at("benchmark_options", key.origin, key.line)
    if str(overrides.get("benchmark", data.get("benchmark"))).lower() != "cybergym":
        warnings.append(f"{key.place}: '{key}' has no effect, as the benchmark is not cybergym")
    elif isinstance(options := data.setdefault(name, {}), dict):
        if "level" in options:
            raise key.error(f"use either '{key}' or the option 'level', not both")
        options[YamlScalar.at("level", key.origin, key.line)] = level


def arms_of(file: ExperimentFile, data: dict[str, Any]) -> dict[str, ArmSection]:
    given = [key_of(data, key) for key in _SERVER_KEYS if getattr(file, key)]
    if given and file.arms:
        raise given[0].error(f"use either '{given[0]}' or 'arms', not both")
    if file.comparison_mode and given != ["mcp_server_a", "mcp_server_b"]:
        key = key_of(data, "comparison_mode")
        raise key.error("comparison_mode needs mcp_server_a and mcp_server_b, and no mcp_server")
    if not file.comparison_mode and given not in ([], ["mcp_server"]):
        raise given[-1].error(f"'{given[-1]}' needs comparison_mode: true")
    if file.arms:
        return {str(name): arm for name, arm in file.arms.items()}
    arms = {"baseline": ArmSection()}
    for key in given:
        server: ServerSection = getattr(file, key)
        name = "mcp" if key == "mcp_server" else str(key)
        label = YamlScalar.at(server.name or name, key.origin, key.line)
        arms[name] = ArmSection(mcp_servers={label: server})
    return arms
