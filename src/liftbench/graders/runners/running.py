"""Runs a test command in a sandbox and gathers what its runners reported."""

import re
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files as package_files

from liftbench.core.sandbox import Command, Outcome, Sandbox
from liftbench.core.text import encodable, fill, shorten
from liftbench.graders.runners.invocations import RUNNERS, instrumented, recognise, runner_named
from liftbench.graders.runners.runner import WORST_FIRST, Runner, RunnerReport, Status, TestRun
from liftbench.sandboxes import files

MAX_REPORT_BYTES = 64 * 2**20
MAX_LOG_CHARACTERS = 200_000
_MAX_MESSAGE_CHARACTERS = 2000
_SECONDS = 120
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{6,}")
# Commands that people write often assume bash.
_SHELL = 'if command -v bash >/dev/null; then exec bash "$1"; else exec sh "$1"; fi'
# Each start gets a report of its own, even in a loop. An empty one shows that it never ended.
_LAUNCHER = """\
hooks={hooks} target={target} names_target={names_target}
report=$(mktemp {reports}/{runner}.XXXXXX) || exit
{launch}
code=$?
if [ -f "$target" ]; then mv -f "$target" "$report"; fi
exit $code
"""
_GATHER = r"""pwd -P; for file in "$1"/reports/*.*; do
    if [ -f "$file" ]; then printf '\0%s\0' "${file##*/}"; tr -d '\0' <"$file"; fi
done; rm -rf "$1"
"""


@dataclass
class _ReportingFiles:
    """The files that make one command's runners report."""

    folder: str
    contents: dict[str, bytes] = field(default_factory=dict)
    starts: int = 0

    def instrument(self, runner: Runner, *, names_target: bool = False) -> tuple[str, str]:
        self.starts += 1
        hooks = f"{self.folder}/{self.starts}"
        places = {"hooks": hooks, "target": self.target, "reports": f"{self.folder}/reports"}
        values = {name: shlex.quote(path) for name, path in places.items()}
        values |= {"runner": runner.name, "launch": runner.launch}
        launcher = fill(_LAUNCHER, {**values, "names_target": "yes" if names_target else ""})
        self.contents[f"{self.starts}/launch"] = launcher.encode()
        for source, name in runner.hooks:
            hook = package_files(__package__).joinpath("hooks", source)
            self.contents[f"{self.starts}/{name}"] = hook.read_bytes()
        flags = [fill(flag, {"hooks": hooks, "report": self.target}) for flag in runner.flags]
        return shlex.join(["sh", f"{hooks}/launch"]), shlex.join(flags)

    @property
    def target(self) -> str:
        """The path to which the latest start is told to write its report."""
        return f"{self.folder}/report-{self.starts}.xml"

    def script(self, command: str, expected: Runner | None) -> str:
        if recognise(command) == "junit":
            expected = runner_named("junit")
        if not (expected and expected.name == "junit"):
            script = instrumented(command, expected, self.instrument)
            if self.starts or not expected or expected.needs_flags:
                return script
        # The runner is out of sight, in a script or a Makefile, so the whole line is wrapped.
        before, _ = self.instrument(expected, names_target="{report}" in command)
        self.contents["inner"] = _encoded(fill(command, {"report": shlex.quote(self.target)}))
        return f"{before} {shlex.join(_shell(f'{self.folder}/inner'))}"


async def run_tests(
    sandbox: Sandbox, command: str, runner: str | None, timeout: float | None
) -> TestRun:
    """Runs a test command in the sandbox, and gathers its runners' reports.

    `runner` is assumed where the command does not show its own, as with `npm test`.
    """
    reporting = _ReportingFiles(f"{sandbox.tmpdir}/tests-{secrets.token_hex(8)}")
    script = reporting.script(command, runner_named(runner) if runner else None)
    reporting.contents["command"] = _encoded(script)
    unpack = ["sh", "-c", 'mkdir -p "$1/reports" && tar -xmof - -C "$1"', "sh", reporting.folder]
    prepared = await sandbox.run(Command(unpack, files.archive(reporting.contents, ()), _SECONDS))
    files.require(prepared, "preparing the test runner")
    # Without these, npx and uv wait for a network that is not there.
    env = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
    argv = _shell(f"{reporting.folder}/command")
    outcome = await sandbox.run(Command(argv, timeout=timeout, env=env))
    gather = ["sh", "-c", _GATHER, "sh", reporting.folder]
    gathered = await sandbox.run(Command(gather, timeout=_SECONDS, max_output=MAX_REPORT_BYTES))
    real_workdir, *parts = gathered.stdout.decode(errors="replace").split("\0")
    reports = [
        runner_named(name).read(text)
        for file, text in zip(parts[::2], parts[1::2], strict=False)
        if (name := file.partition(".")[0]) in RUNNERS
    ]
    workdirs = [real_workdir.removesuffix("\n") or sandbox.workdir, sandbox.workdir]
    return _merged(reports, outcome, gathered, workdirs, structured=reporting.starts > 0)


def _shell(script: str) -> list[str]:
    return ["sh", "-c", _SHELL, "sh", script]


def _encoded(script: str) -> bytes:
    return script.encode(errors="surrogateescape")


def _merged(
    reports: Sequence[RunnerReport],
    outcome: Outcome,
    gathered: Outcome,
    workdirs: Sequence[str],
    *,
    structured: bool,
) -> TestRun:
    workdir = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, workdirs))})(?:/|(?![\w.-]))")

    def stable(name: str) -> str:
        return encodable(_ADDRESS.sub("", workdir.sub("", name)))

    tests: dict[str, Status] = {}
    for report in reports:
        for spelling, status in report.tests:
            name = stable(spelling)
            tests[name] = min(status, tests.get(name, status), key=WORST_FIRST.index)
    limit = outcome.limit or gathered.limit
    log = "".join([*(report.log for report in reports), outcome.text])
    return TestRun(
        tests=dict(sorted(tests.items())),
        unloadable=tuple(sorted({stable(name) for each in reports for name in each.unloadable})),
        finished=bool(reports) and all(each.finished for each in reports) and limit is None,
        exit_code=outcome.exit_code,
        limit=limit,
        log=encodable(_COLOUR.sub("", shorten(log, MAX_LOG_CHARACTERS))),
        structured=structured,
        messages={
            stable(name): stable(_COLOUR.sub("", message[:_MAX_MESSAGE_CHARACTERS]))
            for report in reports
            for name, message in report.messages.items()
        },
    )
