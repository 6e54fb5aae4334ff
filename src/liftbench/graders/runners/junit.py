"""Any command that writes JUnit XML."""

from xml.etree import ElementTree

from liftbench.graders.runners.runner import (
    Runner,
    RunnerReport,
    Selection,
    Status,
    TouchedFiles,
    as_argument,
)

# Several documents go into one report, each ended by a byte that XML cannot hold. Without
# {report} in the command, they are those that it wrote in the workspace, as Maven and Gradle do.
_LAUNCH = r"""
"$@"; code=$?
if [ -d "$target" ]; then set -- "$target" -name '*.xml'
elif [ -n "$names_target" ]; then set -- "$target"
else set -- . -name '*.xml' -newer "$hooks"; fi
find "$@" -type f -exec sh -c 'for file; do
    if grep -q "<testsuite" "$file"; then cat "$file"; printf "\001"; fi
done' sh {} + >"$report" 2>/dev/null
rm -rf "$target"; (exit $code)"""


def _touched_files(change: TouchedFiles) -> list[Selection]:
    files = sorted(as_argument(path) for path in change.touched if path in change.tree)
    return [Selection(files)] if files else []


def read_junit(text: str) -> RunnerReport:
    *documents, cut_short = text.split("\x01")
    report = RunnerReport(finished=bool(documents) and not cut_short)
    for document in documents:
        if (root := _parsed(document)) is None:
            report.finished = False
            continue
        for suite in root.iter():
            for case in suite.findall("testcase"):
                group = case.get("classname") or case.get("file") or suite.get("name")
                name = "::".join(filter(None, [group, case.get("name")]))
                report.tests.append((name, _status(case)))
    return report


def _parsed(document: str) -> ElementTree.Element | None:
    if "<!ENTITY" in document:  # It could expand beyond any bound.
        return None
    try:
        return ElementTree.fromstring(document.lstrip("\ufeff \r\n"))
    except ElementTree.ParseError:
        return None


def _status(case: ElementTree.Element) -> Status:
    marks = {child.tag for child in case} | {case.get("status", "")}
    if marks & {"failure", "error", "fail", "failed"}:
        return "failed"
    return "skipped" if marks & {"skipped", "notrun", "disabled"} else "passed"


JUNIT = Runner(
    "junit",
    call=r"mvnw?|gradlew?",
    template=None,
    select=_touched_files,
    read=read_junit,
    launch=_LAUNCH,
)
