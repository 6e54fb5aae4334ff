"""Writes and reads tuned.yaml, the experiment that compares the new texts with the original."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel, ConfigDict
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from liftbench.agents.registry import agent_of
from liftbench.config.arms import options_of
from liftbench.config.document import key_of, to_yaml
from liftbench.config.experiment import Build
from liftbench.config.schema import ArmSection, ExperimentFile
from liftbench.config.validation import validate
from liftbench.core.errors import suggest
from liftbench.core.experiment import Experiment
from liftbench.core.text import map_text
from liftbench.features.tuning.texts import with_options

FILE, FOLDER, KEY = "tuned.yaml", "tuned", "tuned"
_HEAD = """\
# Written by liftbench tune. {decision}
# Running this file compares the arm with a copy of it that has the options below. It keeps to
# the sealed tasks, as the texts were chosen on the others and would look too good there.
"""


class _Tuned(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
    arm: str
    options: dict[Any, Any] = {}


def name_beside(arm: str) -> str:
    return "retuned" if arm == KEY else KEY


def tuned_text(
    path: Path,
    source: Path,
    arm: str,
    options: Mapping[str, Any],
    keys: Mapping[str, Any],
    decision: str,
) -> bytes:
    """The content of tuned.yaml. `keys` are more top-level keys of the experiment."""
    own = dict(options)
    for key in own.keys() & {"skills", "instructions"}:
        own[key] = [os.path.relpath(each, path.parent) for each in own[key]]
    rest = map_text(dict(keys), lambda text: str(text).replace("${", "$${"))
    data = {"extends": source.name, KEY: {"arm": str(arm), "options": map_text(own, _scalar)}}
    return (_HEAD.format(decision=decision) + to_yaml(data | rest)).encode()


def _scalar(text: str) -> str:
    """Styles a text for YAML: as a block of lines, unless only escapes can keep it as it is."""
    lines = text.split("\n")
    is_plain = all(line.isprintable() and line == line.rstrip() for line in lines)
    if len(lines) > 1 and is_plain:
        return cast(str, LiteralScalarString(text))
    return text if text.isidentifier() else DoubleQuotedScalarString(text)


def load_tuned(
    path: Path, data: dict[str, Any], overrides: Mapping[str, Any], build: Build
) -> Experiment:
    """Reads tuned.yaml into an experiment with the original arm, and that arm with the new texts.

    Variables are not expanded in the new texts, since a model wrote them.
    """
    place, written = key_of(data, KEY), data[KEY]
    tuned = validate(_Tuned, written, place.place)
    experiment = build({key: value for key, value in data.items() if key != KEY}, overrides, None)
    arms = {arm.name: arm for arm in experiment.arms}
    if not (arm := arms.get(tuned.arm)):
        raise place.error(f"there is no arm '{tuned.arm}'; {suggest(tuned.arm, arms)}")
    section = ArmSection.model_construct(options=written.get("options") or {})
    options = options_of(arm.agent, agent_of(arm), ExperimentFile(), section, set(), str(path))
    given = {str(key): _without_blanks(options[key]) for key in section.options if key in options}
    both = (arm, with_options(arm, name_beside(arm.name), given)) if given else (arm,)
    private = (*experiment.execution.private_files, path.absolute().parent / FOLDER)
    reference = experiment.design.reference_arm and arm.name
    experiment = experiment.with_design(arms=both, reference_arm=reference)
    return experiment.with_execution(private_files=private)


def _without_blanks(value: Any) -> Any:
    """The value without its keys that are None, at any depth.

    A description that is not given must not remove the one that the arm already has.
    """
    if not isinstance(value, dict):
        return value
    return {key: _without_blanks(item) for key, item in value.items() if item is not None}
