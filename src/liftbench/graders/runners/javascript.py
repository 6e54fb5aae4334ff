"""Jest and Vitest, read from their JSON reports; Mocha and node:test, through a reporter."""

import re
from collections.abc import Mapping
from typing import Any

from liftbench.graders.runners.invocations import invocation_in
from liftbench.graders.runners.results import Report, Status, json_object, objects_in, read_events
from liftbench.graders.runners.runner import Runner, by_file
from liftbench.graders.runners.shell import simple_commands

_NO_SUPPORT = r"^(?!(?:.*/)?(?:_*(?:fixtures?|mocks)_*|node_modules)/)"
_NAMED = r".*[./_-](?:test|spec)"
_SCRIPT = r"(?<!\.d)\.[cm]?[jt]sx?$"
_IN_TEST_FOLDER = r"(?:.*/)?(?:tests?|specs?|__tests__)/(?!(?:.*/)?(?:helpers?|support)/).*"
_STATUSES: dict[str, Status] = {"passed": "passed", "failed": "failed"}
# Outside CI a missing snapshot is written, and its test passes.
_AS_IN_CI = 'CI=true "$@"'
# What a test script gives its runner that the tests cannot do without.
_NEEDED = re.compile(
    r"-[cr]$|--(?:config|require|import|loader|env|experimental|root|project|ui|expose)"
    r"|(?:react-scripts|craco)$"
)


def read_jest(text: str) -> Report:
    document = json_object(text)
    report = Report(finished="testResults" in document and not document.get("wasInterrupted"))
    for file in objects_in(document.get("testResults")):
        path, tests = str(file.get("name")), list(objects_in(file.get("assertionResults")))
        if not tests:  # Old versions of Vitest give such a file the status "passed".
            report.unloadable.append(path)
        for test in tests:
            groups = test.get("ancestorTitles")
            titles = [*(groups if isinstance(groups, list) else []), test.get("title")]
            # Old versions of Vitest put an empty title first.
            name = " > ".join(str(title) for title in titles if title)
            status = _STATUSES.get(str(test.get("status")), "skipped")
            report.tests.append((f"{path}::{name}", status))
    return report


JEST = Runner(
    "jest",
    call=r"jest(?:\.js|@\S+)?|(?:react-scripts|craco) test",
    template="node_modules/.bin/jest --runTestsByPath {tests}",
    select=by_file(rf"{_NO_SUPPORT}(?:{_NAMED}|(?:.*/)?__tests__/.*|test|spec){_SCRIPT}"),
    read=read_jest,
    launch=_AS_IN_CI,
    hooks=(("jest_reporter.cjs", "jest_reporter.cjs"),),
    flags=(
        "--reporters=default",
        "--reporters={hooks}/jest_reporter.cjs",
        "--json",
        "--outputFile={report}",
        "--bail=0",
    ),
    dropped_options=("--outputFile", "--bail"),
    dropped_switches=("--json", "-b", "-u", "--updateSnapshot", "--watch", "--watchAll"),
    needs_flags=True,
    configuration=("jest.config.*", "jest.setup.*", "jest-setup.*", "setupTests.*"),
)

VITEST = Runner(
    "vitest",
    call=r"vitest(?:\.mjs|@\S+)?(?: run)?",
    template="node_modules/.bin/vitest run {tests}",
    select=by_file(_NO_SUPPORT + _NAMED + _SCRIPT),
    read=read_jest,
    launch=_AS_IN_CI,
    flags=("--reporter=default", "--reporter=json", "--outputFile={report}"),
    dropped_options=("--reporter", "--outputFile", "--outputFile.json", "--outputFile.junit",
                     "--bail"),
    dropped_switches=("-u", "--update", "-w", "--watch"),
    needs_flags=True,
    configuration=("vitest.config.*", "vitest.workspace.*", "vitest.setup.*", "setupTests.*"),
)  # fmt: skip

MOCHA = Runner(
    "mocha",
    call=r"_?mocha(?:\.js|@\S+)?",
    template="node_modules/.bin/mocha {tests}",
    select=by_file(rf"{_NO_SUPPORT}(?:{_NAMED}|{_IN_TEST_FOLDER}|test){_SCRIPT}"),
    read=read_events,
    launch='LIFTBENCH_REPORT=$report "$@"',
    hooks=(("mocha_reporter.cjs", "mocha_reporter.cjs"),),
    flags=("--reporter={hooks}/mocha_reporter.cjs", "--no-bail"),
    dropped_options=("--reporter", "-R"),
    dropped_switches=("--bail", "-b", "--watch", "-w"),
    needs_flags=True,
    configuration=(".mocharc*", "mocha.opts"),
)

NODE = Runner(
    "node",
    call=r"--test",
    template="node --test {tests}",
    select=MOCHA.select,
    read=read_events,
    hooks=(("node_reporter.mjs", "node_reporter.mjs"),),
    flags=(
        "--test-reporter=spec",
        "--test-reporter-destination=stdout",
        "--test-reporter={hooks}/node_reporter.mjs",
        "--test-reporter-destination={report}",
    ),
    dropped_options=("--test-reporter", "--test-reporter-destination"),
    needs_flags=True,
    configuration=("node.config.json",),
)




def runner_of_package(manifest: Mapping[str, Any]) -> tuple[str, str | None] | None:
    """The runner's name, and a template for `command_for` if the usual one will not do."""
    scripts, needs = (
        section if isinstance(section := manifest.get(key), dict) else {}
        for key in ("scripts", "devDependencies")
    )
    for name in sorted(name for name in scripts if name.startswith("test")):
        for words in simple_commands(str(scripts[name])):
            if found := invocation_in(words):
                line = " ".join(word.spelling for word in words)
                template = f'PATH="$PWD/node_modules/.bin:$PATH" {line} {{tests}}'
                is_special = found.program > 0 or any(_NEEDED.match(word.text) for word in words)
                return found.runner.name, template if is_special else None
    return next(((name, None) for name in ("vitest", "jest", "mocha") if name in needs), None)
