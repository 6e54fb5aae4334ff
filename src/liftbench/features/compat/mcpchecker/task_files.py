"""Turns one of mcpchecker's task files into a task."""

import json
import re
import shlex
import sys
from base64 import b64encode
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from liftbench.config.document import YamlScalar
from liftbench.config.validation import validate
from liftbench.core.fingerprint import digest
from liftbench.core.reading import read_bytes, read_text
from liftbench.core.task import Task
from liftbench.features.compat.mcpchecker.expectations import JudgedReply, VerifyScripts
from liftbench.features.compat.mcpchecker.run_scripts import TEMPLATE
from liftbench.features.compat.mcpchecker.schema import (
    JudgeStep,
    Limits,
    ScriptStep,
    Spec,
    TaskFile,
    Text,
    unsupported,
)
from liftbench.state import commands
from liftbench.state.expectations import Expectation
from liftbench.state.fixture import Fixture
from liftbench.state.grader import StateGrader
from liftbench.state.world import Start, State

_LEAVE_OUT = "write it as a script, or choose other tasks with --task or a labelSelector"
_MAX_ENCODED_BYTES = 100_000  # Linux starts no program that has an argument of over 128 KB.


def _refuse_windows_text(name: YamlScalar, script: bytes) -> None:
    """Refuses a script with a BOM, or a shell script with CRLF, which would fail every trial."""
    first_line = script.partition(b"\n")[0]
    is_for_a_shell = not script.startswith(b"#!") or re.search(rb"sh\b", first_line)
    if script.startswith(BOM_UTF8) or (is_for_a_shell and first_line.endswith(b"\r")):
        raise name.error(f"{name} has a BOM or CRLF line ends, which a shell cannot run")


@dataclass(frozen=True)
class BehindServers(State):
    """The state of a task that has no folder: whatever its servers and scripts reach.

    mcpchecker gives no task a folder.
    """

    @property
    def is_elsewhere(self) -> bool:
        return True


@dataclass
class TaskReader:
    path: Path
    file: TaskFile
    environ: Mapping[str, str]
    assertions: list[Expectation] = field(default_factory=list)
    """Those of every task set that holds the task."""
    scripts: list[Path] = field(default_factory=list)
    """The files that its steps run. They are known once `task` has returned."""

    def task(self, defaults: Limits) -> Task:
        name, spec = self.file.metadata.name, self._spec()
        for needed in (each.extension for each in spec.requires if each.extension):
            raise unsupported(needed, f"extension '{needed}'", _LEAVE_OUT)
        prompt = self._prompt(spec.prompt)
        cleanup_seconds = spec.limits.cleanupTimeout or defaults.cleanupTimeout
        setup = self._commands("setup", spec.setup, prompt)
        cleanup = self._commands("cleanup", spec.cleanup, prompt, cleanup_seconds)
        checks = [*map(VerifyScripts, self._commands("verify", spec.verify, prompt))]
        expect = [*checks, *self._judges(spec.verify, prompt), *self.assertions]
        if not expect:
            raise name.error(f"nothing checks the task {name}, so every trial would pass")
        # Two trials of one task use the same names, even where different tasks are `parallel`.
        is_alone = bool(setup or cleanup or checks) or not self.file.metadata.parallel
        start = Start(Fixture(), setup=setup, teardown=cleanup)
        probes = tuple(each.probe for each in checks)
        return Task(
            str(name),
            prompt,
            StateGrader(start.fixture, tuple(expect)),
            world=BehindServers(
                start, probes=probes, folder=self.path.parent, one_at_a_time=is_alone
            ),
            timeout_seconds=spec.limits.timeout or defaults.timeout,
        )

    def _spec(self) -> Spec:
        file, is_first_version = self.file, self.file.apiVersion.endswith("1")
        if file.spec and not (is_first_version or file.steps):
            return file.spec
        if not (is_first_version and file.steps) or file.spec:
            raise file.metadata.name.error(
                "a task has `spec` with `apiVersion: mcpchecker/v1alpha2`, and otherwise `steps`"
            )

        def as_steps(keys: dict[YamlScalar, Any]) -> list[dict[YamlScalar, Any]]:
            kind = "llmJudge" if keys.keys() & {"contains", "exact"} else "script"
            return [{YamlScalar.at(kind, key.origin, key.line): keys} for key in [*keys][:1]]

        phases = {key: as_steps(getattr(file.steps, key)) for key in ("setup", "verify", "cleanup")}
        return Spec.model_validate({**phases, "prompt": file.steps.prompt})

    def _prompt(self, text: Text) -> str:
        given = self._inline_or_file(text, self.file.metadata.name, "prompt")
        prompt = read_text(given.path()) if text.file else str(given)
        if "{steps." in prompt:
            raise unsupported(given, "template {steps...}")
        return prompt

    def _inline_or_file(self, text: Text, near: YamlScalar, what: str) -> YamlScalar:
        if not (given := text.inline or text.file) or (text.inline and text.file):
            raise near.error(f"a {what} needs either `inline` or `file`")
        if text.file and not text.file.path().is_file():
            raise given.error(f"there is no file {given.path()}")
        return given

    def _steps(
        self, phase: str, steps: Sequence[dict[YamlScalar, Any]], wanted: str
    ) -> Iterator[tuple[int, YamlScalar, Any]]:
        """The steps of one type, each with its number and its key. It refuses unknown types."""
        for number, step in enumerate(steps, 1):
            if len(kinds := [key for key in step if key != "id"]) != 1:
                near = kinds[0] if kinds else self.file.metadata.name
                raise near.error(f"step {number} of {phase} must have one type, such as `script`")
            if (kind := kinds[0]) == "llmJudge" and phase != "verify":
                raise kind.error("llmJudge belongs under `verify`")
            if kind not in ("script", "llmJudge"):
                raise unsupported(kind, f"step '{kind}'", _LEAVE_OUT)
            if kind == wanted:
                yield number, kind, step[kind]

    def _commands(
        self,
        phase: str,
        steps: Sequence[dict[YamlScalar, Any]],
        prompt: str,
        seconds: float | None = None,
    ) -> tuple[str, ...]:
        """One command that runs all of a phase's scripts, or none if it has no script."""
        scripts = [
            {"number": number, **self._script(phase, key, keys)}
            for number, key, keys in self._steps(phase, steps, "script")
        ]
        if not scripts:
            return ()
        whole = {
            "name": phase,
            "steps": scripts,
            "prompt": prompt if "{agent.prompt}" in str(scripts) else "",
            "seconds": seconds or commands.SECONDS,
        }
        if len(encoded := b64encode(json.dumps(whole).encode()).decode()) > _MAX_ENCODED_BYTES:
            raise self.file.metadata.name.error(
                f"the inline scripts of {phase} are over 70 KB; put them into files"
            )
        return (shlex.join([sys.executable, "-P", "-m", f"{__package__}.run_scripts", encoded]),)

    def _script(self, phase: str, key: YamlScalar, keys: Any) -> dict[str, Any]:
        step = validate(ScriptStep, keys, key.place)
        self._inline_or_file(step, key, "script")
        if step.timeout > commands.SECONDS:
            raise unsupported(key, f"timeout of over {commands.SECONDS / 60:.0f}m for a script")
        for value in step.env.values():
            self._check_templates(value, phase)
        content = read_bytes(step.file.path()) if step.file else b""
        if step.file:
            _refuse_windows_text(step.file, content)
            self.scripts.append(step.file.path())
        return {
            "inline": step.inline,
            "file": step.file,
            # With this, an edit to the file makes it another task, whose old results do not count.
            "digest": digest(content),
            "env": step.env,
            "seconds": step.timeout,
            "goes_on": step.continueOnError,
        }

    def _check_templates(self, value: YamlScalar, phase: str) -> None:
        known = ["random.id", *["agent.output", "agent.prompt"] * (phase == "verify")]
        for found in TEMPLATE.finditer(value):
            name = found[2] or f"env.{found[1]}"
            if not (name.startswith("env.") or name in known):
                raise unsupported(value, f"template {found[0]} in {phase}")
            if name not in known and name.removeprefix("env.") not in self.environ:
                raise value.error(f"the variable in {found[0]} is not set")

    def _judges(self, steps: Sequence[dict[YamlScalar, Any]], prompt: str) -> Iterator[Expectation]:
        for _, key, keys in self._steps("verify", steps, "llmJudge"):
            step = validate(JudgeStep, keys, key.place)
            if not (reference := step.contains or step.exact) or (step.contains and step.exact):
                raise key.error("llmJudge needs either `contains` or `exact`")
            if found := TEMPLATE.search(reference):
                raise unsupported(reference, f"template {found[0]} in llmJudge")
            yield JudgedReply(prompt, str(reference), is_exact=bool(step.exact))
