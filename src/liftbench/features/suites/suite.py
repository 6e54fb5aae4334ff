"""Reads a suite's file, and sets up the experiment that runs it.

An assistant profile gives the model, system prompt and other tools that a chat product would have.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from liftbench.config import document, layers
from liftbench.config.arms import ArmBuilder
from liftbench.config.benchmark import BenchmarkLoader, LoadedBenchmark
from liftbench.config.document import Origin, YamlScalar, key_of
from liftbench.config.experiment import SUITE_ONLY_FLAGS, Build
from liftbench.config.schema import ArmSection, ExperimentFile
from liftbench.config.servers import flag_origin, server_keys
from liftbench.config.validation import validate
from liftbench.core.arm import Arm, Model
from liftbench.core.errors import UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.core.task import TaskSet
from liftbench.features.suites.cases import (
    AssistantProfile,
    Case,
    SuiteFile,
    by_id,
    read_case,
    read_section,
)

DEFAULT_PROFILE = "anthropic/claude"
_PROMPT = (
    "You are {}, talking with a user in a chat app. The user has connected some tools. When one "
    "of them fits the request, call it, with arguments taken from the conversation. When none "
    "does, answer in words."
)
# The models and the names of the tools are mcp-eval's.
PROFILES: dict[str, dict[str, Any]] = {
    DEFAULT_PROFILE: {
        "model": "openrouter/anthropic/claude-3.7-sonnet",
        "system_prompt": _PROMPT.format("Claude") + " The user is in San Francisco, CA, USA.",
        "distractors": ["drive_search", "web_search"],
    },
    "openai/chatgpt": {
        "model": "openrouter/openai/gpt-5",
        "system_prompt": _PROMPT.format("ChatGPT"),
        "distractors": [
            *("bio", "automations", "canmore_create_textdoc", "canmore_update_textdoc"),
            *("canmore_comment_textdoc", "file_search", "image_gen", "python", "guardian_tool"),
            "web",
        ],
    },
    "mistral/le-chat": {
        "model": "openrouter/mistralai/pixtral-large-2411",
        "system_prompt": _PROMPT.format("Le Chat"),
        "distractors": ["web_search", "image_gen", "canvas", "python"],
    },
    "plain": {},
}
KEY = "test_cases"
_MAX_CONCURRENT = 10
_SUITE_AGENTS = ("builtin", "reference", "noop")


def find_profile(name: YamlScalar, environ: Mapping[str, str]) -> AssistantProfile:
    if (keys := PROFILES.get(name.strip().lower())) is not None:
        origin = Origin(f"the profile {name}", Path.cwd())
        model = {"model": YamlScalar.at(str(keys["model"]), origin)} if "model" in keys else {}
        return AssistantProfile.model_validate({**keys, **model})
    if not name.path().is_file():
        hint = suggest(name, PROFILES)
        raise name.error(f"'{name}' is neither an assistant nor a profile's file; {hint}")
    return validate(
        AssistantProfile, layers.expand(document.read_file(name.path()), environ), str(name)
    )


@dataclass(frozen=True)
class ToolCallSuite(BenchmarkLoader):
    path: Path
    file: SuiteFile
    cases: dict[str, Case]
    warnings: list[str]

    def load(
        self, file: ExperimentFile, environ: Mapping[str, str], warnings: list[str]
    ) -> LoadedBenchmark:
        for unfit in (file.stratify_field, *file.benchmark_options):
            if unfit:
                raise unfit.error("a suite takes neither stratify_field nor benchmark_options")
        warnings += self.warnings
        tasks = [case.task(task_id) for task_id, case in self.cases.items()]
        revision = f"sha256:{sha256(self.path.read_bytes()).hexdigest()}"
        source = str(self.path.absolute())
        return LoadedBenchmark(TaskSet(self.path.stem, tasks, source, revision, (self.path,)))

    def record(self) -> dict[str, Any]:
        cases = {task_id: case.record() for task_id, case in self.cases.items()}
        return {"strict": self.file.strict, "cases": cases}

    def arms(
        self, sections: Mapping[str, ArmSection], builder: ArmBuilder
    ) -> dict[str, ArmSection]:
        return {name: self._arm(section, builder) for name, section in sections.items()}

    def _arm(self, section: ArmSection, builder: ArmBuilder) -> ArmSection:
        file = builder.file
        agent = section.agent or file.agent or file.agent_harness
        if agent and (agent.lower() not in _SUITE_AGENTS or agent in file.agents):
            raise agent.error(f"a suite runs no tool, so its agent is builtin, not {agent}")
        for name, server in section.mcp_servers.items():
            if server.render:  # The arm would be compared with itself.
                raise name.error("a suite runs no tool, so `render` would change nothing")
        # No tool is run, so no trial can leave state for the next.
        servers = {
            name: server.model_copy(update={"shared": True})
            for name, server in section.mcp_servers.items()
        }
        section = section.model_copy(update={"mcp_servers": servers})
        if agent and agent.lower() != "builtin":
            return section
        return self._with_profile(section, builder)

    def _with_profile(self, section: ArmSection, builder: ArmBuilder) -> ArmSection:
        """The arm with the assistant profile's settings wherever the experiment leaves one out."""
        file = builder.file
        written = layers.merge(file.options, section.options)
        name = self._assistant(written)
        profile = find_profile(name, builder.environ)
        defaults = {
            "assistant": name,
            "date": self.file.date,
            "system_prompt": profile.system_prompt,
            "distractors": profile.distractors,
        }
        options = {key: value for key, value in defaults.items() if written.get(key) is None}
        update: dict[str, Any] = {"options": {**section.options, **options}}
        # If the profile's model is replaced, its endpoint and key are dropped too.
        is_replaced = profile.model and (section.model or file.model)
        for key in () if is_replaced else ("model", "base_url", "api_key_env"):
            update[key] = getattr(section, key) or getattr(file, key) or getattr(profile, key)
        if not (is_replaced or update["model"]):
            raise name.error(f"the assistant {name} has no model; name one with -m or `model:`")
        update["effort"] = section.effort or file.effort or profile.effort
        return section.model_copy(update=update)

    def _assistant(self, options: Mapping[Any, Any]) -> YamlScalar:
        default = YamlScalar.at(DEFAULT_PROFILE, Origin(str(self.path), self.path.parent))
        name = options.get("assistant") or self.file.assistant or default
        if not isinstance(name, YamlScalar):
            raise UsageError(f"{self.path}: assistant must be a profile's name or file")
        return name

    def judge(self, builder: ArmBuilder) -> Model | None:
        """All arms share one judge: judge_model, else the top-level model, else the profile's."""
        if not any(case.is_judged for case in self.cases.values()):
            return None
        section = ArmSection(model=builder.file.judge_model, base_url=builder.file.judge_base_url)
        return builder.model(self._with_profile(section, builder))


def read_suite(path: Path, data: dict[str, Any]) -> ToolCallSuite:
    warnings: dict[str, str] = {}
    file = read_section(SuiteFile, data, "a suite", str(path), warnings)
    near = key_of(data, KEY)
    cases = [read_case(each, near.place, warnings) for each in file.test_cases if each is not None]
    if not cases:
        raise near.error("test_cases is empty")
    return ToolCallSuite(path, file, by_id(cases), list(warnings.values()))


def find_suite(file: ExperimentFile) -> ToolCallSuite | None:
    """Reads the suite that `benchmark` names. For `regrade`, `dataset` may be its new path."""
    assert file.benchmark
    moved = file.dataset and file.dataset.path().suffix.lower() in (".yaml", ".yml")
    path = (file.dataset if file.dataset and moved else file.benchmark).path()
    if not (document.mentions(path, KEY) and KEY in (data := layers.read_with_parents(path))):
        return None
    if file.dataset and not moved:
        raise file.dataset.error("a suite holds its own cases, so it takes no dataset")
    return read_suite(path, data)


def arm_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    name = YamlScalar.at("server", flag_origin("--url" if flags.get("url") else "--server"))
    return {"arms": {name: {"mcp_servers": {name: server_keys(flags, "a suite")}}}}


def _own_arm(flags: Mapping[str, Any]) -> dict[str, Any]:
    origin = flag_origin("--skill")
    if not (skills := [YamlScalar.at(each, origin) for each in flags.get("skills", ())]):
        return arm_keys(flags)
    has_server = {"url", "server", "headers"} & {*flags}
    arms = arm_keys(flags) if has_server else {"arms": {YamlScalar.at("skills", origin): {}}}
    return {**arms, "options": {YamlScalar.at("skills", origin): skills}}


def with_either_transport(experiment: Experiment) -> Experiment:
    return experiment.with_design(arms=tuple(map(_either_transport, experiment.arms)))


def _either_transport(arm: Arm) -> Arm:
    return replace(
        arm, servers=tuple(replace(s, either_transport=bool(s.url)) for s in arm.servers)
    )


def load_suite(
    path: Path, data: dict[str, Any], overrides: Mapping[str, Any], build: Build
) -> Experiment:
    """Runs a suite's own file as an experiment with one arm, whose server the flags name."""
    suite = read_suite(path, data)
    for key in ("benchmark", "dataset"):
        if key in overrides:
            raise UsageError(f"{path} is a suite, so it takes no --{key}")
    if "strict" in overrides:
        suite = replace(suite, file=suite.file.model_copy(update={"strict": overrides["strict"]}))
    benchmark = YamlScalar.at(str(path.absolute()).replace("${", "$${"), flag_origin(str(path)))
    keys = {"benchmark": benchmark, "max_concurrent": _MAX_CONCURRENT, **_own_arm(overrides)}
    rest = {key: value for key, value in overrides.items() if key not in SUITE_ONLY_FLAGS}
    return with_either_transport(build(keys, rest, suite))
