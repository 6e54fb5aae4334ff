"""The flags that write a result to files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.files import check_output, check_writable
from liftbench.console.options import FILE, together
from liftbench.core.earlier_outputs import is_earlier_output, run_directory_parts
from liftbench.core.errors import UsageError
from liftbench.core.text import printable
from liftbench.core.writing import write_output

if TYPE_CHECKING:
    from liftbench.reports.gates import Checks
    from liftbench.reports.record import Record

FORMATS = {
    "json": (("-o", "--output"), "the results as JSON"),
    "markdown": (("-r", "--report", "--output-markdown"), "Markdown, fit for a pull request"),
    "html": (("--output-html",), "one self-contained page"),
    "junit": (("--output-junit",), "JUnit XML"),
    "csv": (("--output-csv",), "a CSV row for each trial"),
    "yaml": (("-y", "--yaml", "--output-yaml"), "the results as YAML"),
    "xml": (("--output-xml",), "the results as XML"),
    "mcp_eval": (("--mcp-eval-json",), "a suite's results in mcp-eval's shape"),
}
_IN_A_DIRECTORY = {"results.json": "json", "report.md": "markdown", "versions.json": ""}
_NOT_YES = "-y names a file for the results in YAML; to start without being asked, use --yes."

output_options = together(
    *(
        click.option(*flags, f"{name}_file", type=FILE, help=f"Write {what}.")
        for name, (flags, what) in FORMATS.items()
    ),
    click.option("-l", "--log-file", type=FILE, help="Write all trials' events as JSON lines."),
    click.option("--log-dir", type=FILE, help="Write each trial's events as a file."),
    click.option("--disable-logs", is_flag=True, help="Keep trajectories out of --output-dir."),
)


def warn(message: str) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


def render(name: str, record: "Record", checks: "Checks") -> bytes:
    import json

    from liftbench.reports import junit, markdown, structured
    from liftbench.reports.results import results_json

    match name:
        case "html":
            from liftbench.reports.html import html_report

            return html_report(record)
        case "markdown":
            return markdown.markdown_report(record, checks)
        case "junit":
            return junit.junit_xml(record)
        case "mcp_eval":
            from liftbench.features.suites.figures import mcp_eval_json

            return mcp_eval_json(record.run)
        case "csv":
            return structured.trials_csv(record)
        case "yaml":
            return structured.yaml_document(json.loads(results_json(record, checks)))
        case "xml":
            return structured.results_xml(json.loads(results_json(record, checks)))
    return results_json(record, checks)


@dataclass(frozen=True)
class Outputs:
    files: dict[str, Path] = field(default_factory=dict)
    """By format."""
    log_file: Path | None = None
    log_dir: Path | None = None
    folder: Path | None = None
    disable_logs: bool = False

    @classmethod
    def take(cls, flags: dict[str, Any]) -> "Outputs":
        files = {name: path for name in FORMATS if (path := flags.pop(f"{name}_file"))}
        logs = flags.pop("log_file"), flags.pop("log_dir")
        if not flags.pop("disable_logs"):
            return cls(files, *logs)
        if any(logs):
            warn("--log-file and --log-dir write nothing with --disable-logs.")
        return cls(files, disable_logs=True)

    @property
    def earlier_results(self) -> list[Path]:
        """Those of its places where an earlier run may have left its replies."""
        given = [*self.files.values(), *filter(None, [self.log_file])]
        logs = sorted(self.log_dir.glob("*.json")) if self.log_dir else []
        files = [path for path in (*given, *logs) if path.is_file() and is_earlier_output(path)]
        return [*files, *(run_directory_parts(self.folder) if self.folder else [])]

    def check(self, inputs: Iterable[Path]) -> None:
        """Before the run, not after it has been paid for."""
        inputs = list(inputs)
        paths = [*self.files.values(), *filter(None, [self.log_file])]
        for path in paths:
            check_output(path, inputs, _NOT_YES if path == self.files.get("yaml") else "")
        folders = [each for each in (self.log_dir, self.folder) if each]
        if self.log_dir:
            check_writable(self.log_dir / "log.json")
        if self.folder:
            logs = [] if self.disable_logs else ["logs/log.json"]
            for name in (*_IN_A_DIRECTORY, "artifacts/file", *logs):
                check_output(self.folder / name, inputs)
            # The same format may go to the same file twice.
            for name, form in _IN_A_DIRECTORY.items():
                own = (self.folder / name).resolve()
                if any(path.resolve() == own and path != self.files.get(form) for path in paths):
                    raise UsageError(f"{own} is named for two outputs")
        files = [path.resolve() for path in paths if path.is_file() or not path.exists()]
        places = [*files, *(folder.resolve() / "file" for folder in folders)]
        for path in files:
            if files.count(path) > 1 or any(path in place.parents for place in places):
                raise UsageError(f"{path} is named for two outputs")

    def steps(self, record: "Record", checks: "Checks") -> Iterator[Callable[[], None]]:
        """Each stands alone, so that one which fails need not cost the others."""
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
