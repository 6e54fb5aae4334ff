"""liftbench publish. tests/e2e/test_html.py looks at a site in a browser."""

import base64
import json
import re
import zlib
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support.made_up import made_up_run, store_run

from liftbench import LiftbenchError
from liftbench.features.publishing.site import PublishedSite, badge
from liftbench.reports.html.history import entry_of
from liftbench.reports.report import Report

EFORGE = {
    "timestamp": "2026-03-28T03-05-38",
    "dataset": "princeton-nlp/SWE-bench_Lite",
    "num_instances": 2,
    "num_resolved": 1,
    "eforge_version": "0.3",
    "notes": "Première",
    "instances": [
        {"instance_id": "a__a-1", "status": "resolved", "duration_seconds": None},
        {"instance_id": "a__a-2", "status": "unresolved", "failure_reason": "builder_failed"},
    ],
}


def everything_in(folder):
    """With the packed details opened, which a search of the files would miss."""
    text = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    packs = re.findall(r'id="pack-\d+">(.*?)<', text)
    return text + "".join(zlib.decompress(base64.b64decode(pack)).decode() for pack in packs)


def test_content_stays_out_unless_asked_for_and_a_run_has_one_entry(project):
    run = made_up_run({"base": "fe", "with": "pp"})
    trials = [replace(t, detail="the detail", extracted="the extract") for t in run.trials]
    store_run(
        project, replace(run, trials=tuple(trials)), [{"type": "prompt", "text": "the prompt"}]
    )
    site, content = (
        project.folder / "public",
        ("the prompt", "reply to", "the detail", "the extract"),
    )

    first = project.cli("publish", "latest", "--site", site, "--trajectories", "--notes", "First")
    assert "Added run made-up" in first.stdout
    assert all(words in everything_in(site) for words in content)
    assert "/home/someone" not in everything_in(site)

    again = project.cli("publish", "made-up", "--site", site)
    assert "Replaced run made-up" in again.stdout and "now has 1 run." in again.stdout
    assert [words for words in content if words in everything_in(site)] == []
    assert json.loads((site / "runs/made-up.json").read_text())["notes"] == "First"
    names = sorted(str(path.relative_to(site)) for path in site.rglob("*.*"))
    assert names == ["badge.svg", "index.html", "runs/made-up.html", "runs/made-up.json"]


def test_eforges_history_is_imported_once_and_its_files_are_kept(project):
    history = json.dumps([EFORGE], indent=2, ensure_ascii=False).replace("\n", "\r\n")
    kept = project.write("docs/_data/runs.json", history.encode("utf-8-sig"))
    project.write("docs/index.md", front := '---\ntitle: "eforge SWE-bench Results"\n---\n')
    run = made_up_run({"eforge": "pppf"}, benchmark="swe-bench-lite")
    facts = {**run.metadata, "dataset": "SWE-bench/SWE-bench_Lite"}
    store_run(project, replace(run, started=2e9, metadata=facts))

    assert "Imported 1 run" in project.cli("publish", "latest").stdout
    site = project.folder / "docs"
    index = (site / "index.html").read_text()
    assert "eforge: 50%, 75%." in index and "Première" in index
    assert "builder failed" in (site / "runs/2026-03-28T03-05-38.html").read_text()
    assert (site / "eforge.md").read_text() == front and not (site / "index.md").exists()
    assert kept.read_bytes() == history.encode("utf-8-sig")
    assert PublishedSite(site).import_eforge() == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("index.html", "<p>Mine", "index.html is not liftbench's"),
        ("README.md", "# Manual", "Choose a folder of its own"),
        ("runs/x.json", '{\n"id": ', "x.json:2: not JSON, or cut short"),
        ("runs/x.json", {"id": "x"}, "x.json: started: Field required"),
        ("_data/runs.json", "[" * 100_000, "runs.json: not JSON"),
        ("_data/runs.json", {}, "runs.json: as a whole: Input should be a valid list"),
        ("_data/runs.json", [EFORGE | {"timestamp": "../x"}], r"runs.json: \[0\].timestamp"),
        ("_data/runs.json", [EFORGE | {"num_resolved": 2}], "but its instances say 1 of 2"),
    ],
    ids=range(8),
)
def test_a_folder_that_is_not_understood_is_refused(project, name, content, message):
    project.write(f"docs/{name}", content)
    with pytest.raises(LiftbenchError, match=message) as caught:
        PublishedSite(project.folder / "docs").import_eforge()
    assert caught.value.exit_code == 2


@pytest.mark.parametrize(
    ("outcomes", "changes", "message"),
    [
        ({"a": "f" * 12, "<b>": "p" * 12}, {}, "<b> helps: +100 points"),
        ({"a": "p" * 12, "b": "f" * 12}, {}, "b hurts: -100 points"),
        ({"a": "pf", "b": "pp"}, {}, "b: inconclusive"),
        ({"a": "f" * 12, "b": "p" * 12, "c": "f" * 12}, {}, "of 2 arms, 1 better, 0 worse"),
        ({"a": "f" * 12, "b": "p" * 12}, {"stopped": "budget"}, "incomplete"),
        ({"a": "f" * 12, "b": "p" * 12}, {"planned": 50}, "incomplete"),
        ({"a": "pppf"}, {}, "75% passed"),
        ({"a": "peee"}, {}, "no verdict"),
    ],
)
def test_the_badge_claims_no_more_than_the_verdict(outcomes, changes, message):
    entry = entry_of(Report(replace(made_up_run(outcomes), **changes)))
    assert ElementTree.fromstring(badge(entry)).findtext("{*}title") == f"sums: {message}"
