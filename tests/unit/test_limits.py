"""docs/limits.md gives the code's limits, and input past them costs little."""

import pkgutil
import re
import subprocess
import sys

import pytest
from support.project import REPOSITORY, SUPPORT

# How each row begins, and its constant.
ROWS = {
    "A file that people write": "core.reading:MAX_TEXT_BYTES",
    "Nesting in YAML": "core.bounded_yaml:MAX_DEPTH",
    "Values in a YAML file": "core.bounded_yaml:MAX_VALUES",
    "Text in a YAML file": "core.bounded_yaml:MAX_CHARACTERS",
    "Files reached": "config.layers:MAX_PARENTS",
    "A line of": "tasks.rows:MAX_LINE_CHARACTERS",
    "Columns": "tasks.rows:MAX_COLUMNS",
    "Rows": "tasks.rows:MAX_ROWS",
    "A JSON or gzipped": "tasks.rows:MAX_WHOLE_BYTES",
    "A downloaded": "tasks.remote:MAX_DOWNLOAD_BYTES",
    "An image": "tasks.attachments:MAX_IMAGE_BYTES",
    "A benchmark's": "sandboxes.files:MAX_WORKSPACE_BYTES",
    "A patch": "core.patch:MAX_PATCH_BYTES",
    "A task's `proof.json`": "features.repository.proofs:MAX_BYTES",
    "A scenario's": "features.tokens.config:MAX_FIXTURE_BYTES",
    "A file for `tokens": "features.tokens.study:MAX_BYTES",
    "A results file": "reports.reading:MAX_BYTES",
    "A JSON file of a published": "reports.reading:MAX_SITE_FILE_BYTES",
    "Arms": "config.arms:MAX_SETUPS",
    "Tasks of a run": "config.experiment:MAX_TASKS",
    "Trials": "config.experiment:MAX_TRIALS",
    "Steps": "config.workflows:MAX_STEPS",
    "Tools and groups": "features.ablation.arms:MAX_PARTS",
    "Scenarios": "features.tokens.config:MAX_SCENARIOS",
    "Services": "benchmarks.task_folders.compose_schema:MAX_SERVICES",
    "A message": "servers.stdio:MAX_MESSAGE_BYTES",
    "Tools of a server": "servers.session:MAX_TOOLS",
    "A request": "gateway.call:MAX_REQUEST_BYTES",
    "A model's unstreamed": "gateway.exchange:MAX_REPLY_BYTES",
    "One event": "gateway.exchange:MAX_EVENT_BYTES",
    "JSON to render": "responses.renderings:MAX_CHARACTERS",
    "Nesting of JSON": "responses.values:MAX_DEPTH",
    "A text whose": "features.tokens.counting:MAX_CHARACTERS",
    "The reports": "graders.runners.running:MAX_REPORT_BYTES",
}
UNITS = {"MB": 2**20, "GB": 2**30}


def test_the_page_gives_the_constants():
    page = (REPOSITORY / "docs/limits.md").read_text()
    stated = re.findall(r"^\| (.+?) \| ([\d,]+) ?(\w*) \|", page, re.MULTILINE)
    for (what, number, unit), (start, name) in zip(stated, ROWS.items(), strict=True):
        assert what.startswith(start)
        limit = pkgutil.resolve_name(f"liftbench.{name}")
        assert int(number.replace(",", "")) * UNITS.get(unit, 1) == limit, what


@pytest.mark.heavy
def test_under_a_cap_on_memory_and_time(project):
    argv = [sys.executable, SUPPORT / "capped.py"]
    done = subprocess.run(argv, cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = [line.split(" -> ") for line in done.stdout.splitlines()]
    assert len(outcomes) > 40
    assert [(wanted, got) for wanted, got in outcomes if wanted not in got] == []
    assert {got for wanted, got in outcomes if wanted == "read"} == {"read"}
