"""For `suite draft`: sets up the experiment, and turns the model's replies into a suite's file."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from liftbench.config import document, layers
from liftbench.config.arms import ArmBuilder
from liftbench.config.document import Origin
from liftbench.config.experiment import with_overrides
from liftbench.config.schema import ExperimentFile
from liftbench.config.secrets import find_secrets
from liftbench.config.validation import validate
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Design, Execution, Experiment
from liftbench.core.task import Task
from liftbench.core.tool import Tool
from liftbench.features.suites.cases import read_case
from liftbench.features.suites.suite import (
    DEFAULT_PROFILE,
    PROFILES,
    arm_keys,
    with_either_transport,
)
from liftbench.graders.tool_calls.grader import NextMove
from liftbench.graders.tool_calls.matching import Expectation, ExpectedCall
from liftbench.graders.tool_calls.schemas import ToolSchema

_LABEL = "the command line"
_HEAD = "# Model-labelled. Read each case, correct it, and then remove its labelled_by.\n"


class _Proposal(BaseModel):
    name: str = ""
    prompt: str = Field(pattern=r"\S")
    parameters: dict[str, Any] = {}


def drafting_experiment(server: Mapping[str, Any], overrides: Mapping[str, Any]) -> Experiment:
    """Preflight checks its server and model. It has a task only because preflight needs one."""
    warnings: list[str] = []
    environ = layers.read_environment(Path.cwd(), warnings)
    overrides = {"model": PROFILES[DEFAULT_PROFILE]["model"], **overrides}
    data = with_overrides(arm_keys(server), overrides, environ)
    file = validate(ExperimentFile, data, _LABEL)
    sections = {str(name): section for name, section in file.arms.items()}
    (arm,) = ArmBuilder(file, _LABEL, environ).build_all(sections)
    design = Design("draft", "", "", (Task("draft", "", NextMove(Expectation(None))),), (arm,))
    secrets = find_secrets([arm], arm.models, environ, data)
    execution = Execution(budget=file.budget, environ=environ, secrets=secrets)
    experiment = Experiment(Path.cwd(), design, execution, warnings=tuple(warnings))
    return with_either_transport(experiment)


def drafted_cases(
    tool: Tool, reply: str, model: str, warnings: list[str]
) -> Iterator[dict[str, Any]]:
    """Yields only the cases that a run would accept."""
    schema, items = ToolSchema(tool.schema), _array_in(reply)
    if not items:
        warnings.append(f"{tool.name}: the model's reply held no JSON array of cases")
    for item in items:
        try:
            proposal = _Proposal.model_validate(item)
            expected = ExpectedCall(tool.name, proposal.parameters)
            case = {
                "name": " ".join(proposal.name.split()) or tool.name,
                "labelled_by": model,
                "input_prompt": proposal.prompt,
                "expected_tool_call": {"tool_name": tool.name, "parameters": proposal.parameters},
            }
            written = document.parse(suite_text([case]).encode(), Origin("its YAML", Path()))
            read_case(written["test_cases"][0], "", {})
            fault = next(iter([*schema.violations(expected), *schema.undeclared(expected)]), None)
        except ValidationError:
            fault = "it is not an object with a prompt and parameters"
        except (UsageError, RecursionError) as error:
            fault = str(error)
        if fault:
            warnings.append(f"{tool.name}: a case was left out, as {fault}")
        else:
            yield case


def _array_in(reply: str) -> list[Any]:
    """Models often put a code fence or a sentence around the array."""
    try:
        items = from_json(reply[reply.index("[") : reply.rindex("]") + 1], allow_inf_nan=False)
    except ValueError:
        return []
    return list(items)


def suite_text(cases: Iterable[dict[str, Any]]) -> str:
    return _HEAD + document.to_yaml({"test_cases": _quoted(list(cases))})


def _quoted(value: Any) -> Any:
    """Quotes all text, so that no YAML parser reads it as a number, a date or a boolean."""
    if isinstance(value, dict):
        return {key: _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value
