"""Every file that liftbench can write about a run, for tests that search them for secrets."""

import base64
import re
import zlib


def everything_in(*folders):
    """Names and contents, with what a page holds compressed."""
    paths = [path for folder in folders for path in folder.rglob("*")]
    found = [*map(bytes, paths), *(path.read_bytes() for path in paths if path.is_file())]
    pages = b"".join(path.read_bytes() for path in paths if path.suffix == ".html")
    packs = re.findall(rb'id="pack-\d+">(.*?)<', pages)
    assert packs or not pages
    return b"\n".join([*found, *(zlib.decompress(base64.b64decode(each)) for each in packs)])


def export_everything(project, command, *run):
    formats = ("json", "yaml", "xml", "markdown", "html", "junit", "csv")
    for name in formats:
        project.write(f"made/report.{name}", command("report", *run, "--format", name).stdout)
    logs = ("-l", "made/events.jsonl", "--log-dir", "made/logs")
    command("report", *run, "--output-dir", "made/run", *logs)
    command("trajectories", *run, "-o", "made/atif")
    command("publish", *(run or ["latest"]), "--site", "made/site", "--trajectories")
    return everything_in(project.folder / "made")
