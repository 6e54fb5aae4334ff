"""Where a built-in benchmark's rows may come from, and the keys that choose among them."""

import json
import subprocess
import threading
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from liftbench import LiftbenchError

ROW = json.dumps({"question": "Six sevens?", "answer": "#### 42"})


def test_part_of_a_repository_is_fetched_once(project, load, refusal):
    folder = project.write("forge/makers/sums/data/test.jsonl", ROW).parent.parent
    project.write("forge/makers/sums/large/unwanted.bin", "x")
    script = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(script, shell=True, cwd=folder, check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()
    source = f"github:makers/sums@{commit}"
    project.experiment(benchmark="gsm8k", dataset=f"{source}/data/test.jsonl", git_url="forge")
    first = load()
    assert (first.design.revision, len(first.tasks), first.warnings) == (commit, 1, ())
    assert not list(project.state.rglob("unwanted.bin"))
    assert "has no moved.jsonl" in refusal(dataset=f"{source}/moved.jsonl")
    assert "whole commit id" in refusal(dataset="github:makers/sums@main")
    assert "whole commit id" in refusal(dataset=f"{source}/../../x.jsonl")
    folder.rename(folder.with_name("gone"))
    assert load().tasks == first.tasks
    with pytest.raises(LiftbenchError, match=r"(?s)cannot get .*To work offline"):
        load(dataset=f"{source}/other.jsonl")


def test_a_file_at_an_address_must_match_its_checksum(project, load, refusal):
    served = project.write("served/test.jsonl", ROW).parent
    digest = sha256(ROW.encode()).hexdigest()
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/test.jsonl"
        project.experiment(benchmark="gsm8k", dataset=f"{url}#sha256={digest}")
        try:
            first = load()
            assert f"its SHA-256 is {digest}" in refusal(dataset=f"{url}#sha256={'0' * 64}")
            assert "#sha256=" in refusal(dataset=url)
            with pytest.raises(LiftbenchError, match="HTTP 404"):
                load(dataset=f"{url}.moved#sha256={digest}")
        finally:
            server.shutdown()
    assert load().tasks == first.tasks
    assert first.design.revision == f"sha256:{digest}"
