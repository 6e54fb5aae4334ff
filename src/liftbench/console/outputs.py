"""The files that a result is written to, and the flags that name them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from liftbench.console.files import check_output, check_writable
from liftbench.console.flags import Flags, flag
from liftbench.console.printing import warn
from liftbench.core.earlier_outputs import is_earlier_output, run_directory_parts
from liftbench.core.errors import UsageError
from liftbench.core.writing import write_output

if TYPE_CHECKING:
    from liftbench.reports.gates import GateResults
    from liftbench.reports.record import RunRecord

FORMATS = ("json", "markdown", "html", "junit", "csv", "yaml", "xml", "mcp_eval")
_RUN_DIRECTORY_FILES = {"results.json": "json", "report.md": "markdown", "versions.json": ""}
_YAML_FLAG_HINT = (
    "-y names a file for the results in YAML; to start without being asked, use --yes."
)


class OutputFlags(Flags):
    """Has one attribute for each of `FORMATS`, named after it."""

    json: Path | None = flag("-o", "--output", help="Write the results as JSON.")
    markdown: Path | None = flag(
        "-r", "--report", "--output-markdown", help="Write Markdown, fit for a pull request."
    )
    html: Path | None = flag("--output-html", help="Write one self-contained page.")
    junit: Path | None = flag("--output-junit", help="Write JUnit XML.")
    csv: Path | None = flag("--output-csv", help="Write a CSV row for each trial.")
    yaml: Path | None = flag("-y", "--yaml", "--output-yaml", help="Write the results as YAML.")
    xml: Path | None = flag("--output-xml", help="Write the results as XML.")
    mcp_eval: Path | None = flag(
        "--mcp-eval-json", help="Write a suite's results in mcp-eval's shape."
    )
    log_file: Path | None = flag("-l", "--log-file", help="Write all trials' events as JSON lines.")
    log_dir: Path | None = flag("--log-dir", help="Write each trial's events as a file.")
    disable_logs: bool = flag("--disable-logs", help="Keep trajectories out of --output-dir.")

    def to_outputs(self) -> "OutputFiles":
        files = {name: path for name in FORMATS if (path := getattr(self, name))}
        if not self.disable_logs:
            return OutputFiles(files, self.log_file, self.log_dir)
        if self.log_file or self.log_dir:
            warn("--log-file and --log-dir write nothing with --disable-logs.")
        return OutputFiles(files, disable_logs=True)


def render(name: str, record: "RunRecord", checks: "GateResults") -> bytes:
    import json

    from liftbench.reports import extensions, markdown, structured
    from liftbench.reports.results import results_json

    match name:
        case "html":
            from liftbench.reports.html import html_report

            return html_report(record)
        case "markdown":
            return markdown.markdown_report(record, checks)
        case "junit":
            return structured.junit_xml(record)
        case "csv":
            return structured.trials_csv(record)
        case "yaml":
            return structured.yaml_document(json.loads(results_json(record, checks)))
        case "xml":
            return structured.results_xml(json.loads(results_json(record, checks)))
        case "json":
            return results_json(record, checks)
    return extensions.render_format(name, record.run)


@dataclass(frozen=True)
class OutputFiles:
    files: dict[str, Path] = field(default_factory=dict)
    """The path to write each format to."""
    log_file: Path | None = None
    log_dir: Path | None = None
    folder: Path | None = None
    disable_logs: bool = False

    @property
    def earlier_results(self) -> list[Path]:
        """The output paths that already hold an earlier run's replies."""
        given = [*self.files.values(), *filter(None, [self.log_file])]
        logs = sorted(self.log_dir.glob("*.json")) if self.log_dir else []
        files = [path for path in (*given, *logs) if path.is_file() and is_earlier_output(path)]
        return [*files, *(run_directory_parts(self.folder) if self.folder else [])]

    def check(self, inputs: Iterable[Path]) -> None:
        """Refuses paths that cannot be written, before the run is paid for."""
        inputs = list(inputs)
        paths = [*self.files.values(), *filter(None, [self.log_file])]
        for path in paths:
            check_output(path, inputs, _YAML_FLAG_HINT if path == self.files.get("yaml") else "")
        folders = [each for each in (self.log_dir, self.folder) if each]
        if self.log_dir:
            check_writable(self.log_dir / "log.json")
        if self.folder:
            logs = [] if self.disable_logs else ["logs/log.json"]
            for name in (*_RUN_DIRECTORY_FILES, "artifacts/file", *logs):
                check_output(self.folder / name, inputs)
            # The same format may go to the same file twice.
            for name, form in _RUN_DIRECTORY_FILES.items():
                own = (self.folder / name).resolve()
                if any(path.resolve() == own and path != self.files.get(form) for path in paths):
                    raise UsageError(f"{own} is named for two outputs")
        files = [path.resolve() for path in paths if path.is_file() or not path.exists()]
        places = [*files, *(folder.resolve() / "file" for folder in folders)]
        for path in files:
            if files.count(path) > 1 or any(path in place.parents for place in places):
                raise UsageError(f"{path} is named for two outputs")

    def steps(self, record: "RunRecord", checks: "GateResults") -> Iterator[Callable[[], None]]:
        """One step for each output, so that a failed write does not lose the others."""
        from liftbench.reports import directory
        from liftbench.reports.results import results_pieces

        def write(name: str) -> None:
            content = (
                results_pieces(record, checks) if name == "json" else [render(name, record, checks)]
            )
            write_output(self.files[name], content)

        if self.folder:
            logs = not self.disable_logs
            yield partial(directory.write_directory, record, self.folder, checks, logs=logs)
        yield from (partial(write, name) for name in self.files)
        if self.log_file:
            yield partial(directory.write_log_file, record, self.log_file)
        if self.log_dir:
            yield partial(directory.write_log_folder, record, self.log_dir)
