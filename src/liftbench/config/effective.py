"""The settings that a run was made with, as they may be shown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from liftbench.config.document import YamlScalar
from liftbench.config.private_values import is_shown_in_reports
from liftbench.config.schema import ExperimentFile
from liftbench.core.text import BLANK, Redactor, keys_among
from liftbench.servers.secrets import without_secrets

_MAY_HOLD_SECRETS = ("url", "args", "command", "setup_command", "install")
_ONLY_VARIABLES = re.compile(r"(?:Bearer |Basic )?(?:\$\{\w+\})+")
_DECISIVE = {"attempts", "random_seed", "margin", "max_concurrent"}


def effective_settings(
    file: ExperimentFile, merged: Mapping[str, Any], secrets: Iterable[str]
) -> dict[str, Any]:
    """`merged` has its variables filled in and the flags laid over it."""
    redact = Redactor(keys_among(secrets))

    def shown(value: Any, path: tuple[str, ...]) -> Any:
        is_delicate = any(key in _MAY_HOLD_SECRETS for key in path)
        if isinstance(value, dict):
            return {redact(str(key)): shown(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            items = [shown(item, path) for item in value]
            if is_delicate and not any(isinstance(item, dict | list) for item in items):
                return without_secrets([str(item) for item in items])
            return items
        # The name of a variable says what was used, and gives nothing away.
        if isinstance(value, YamlScalar) and value.variables and not is_shown_in_reports(path):
            value = value.unexpanded
        if value and (path[-2:-1] in (("env",), ("headers",)) or path[-1] == "client_secret"):
            return str(value) if _ONLY_VARIABLES.fullmatch(str(value)) else BLANK
        if isinstance(value, str):
            text = redact(str(value))
            return without_secrets([text])[0] if is_delicate or "://" in text else text
        return value

    defaults = {key: getattr(file, key) for key in sorted(_DECISIVE) if key not in merged}
    return {**shown(dict(merged), ()), **defaults}
