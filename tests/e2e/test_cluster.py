"""Runs on a real Dask cluster, whose workers cannot see the client's files."""

import asyncio
import json
import re
import signal
import threading
from collections import Counter

import psutil
import pytest
from support.cluster import DaskCluster, stored
from support.model import call
from support.project import A_DOLLAR_A_CALL, free_port, wait_until

from liftbench.features.cluster import file_transfer
from liftbench.features.cluster.placement import Placement
from liftbench.features.cluster.worker_setup import WorkerSetup

KEY = "sk-model-key-0123456789"
SERVER = {"command": "python", "args": ["sloppy_server.py"], "shared": True}


class Solver:
    """Two calls a trial. Without the server it gets odd tasks wrong. It can hold second calls."""

    def __init__(self):
        self.goes_on = threading.Event()
        self.goes_on.set()
        self.held = []

    def __call__(self, request):
        number = int(re.search(r"question (\d+)", request.prompt)[1])
        if not request.results:
            is_right = number % 2 == 0 or any("add" in name for name in request.tools)
            return call("shell", command=f"cat start.txt > {'right' if is_right else 'wrong'}.txt")
        if not self.goes_on.is_set():
            self.held.append(request)
            self.goes_on.wait(120)
        return f"done with {KEY}"

    def hold(self):
        self.held.clear()
        self.goes_on.clear()


def comparable(result):
    keys = ("task", "arm", "status", "reason", "score", "reply", "cost_usd", "tokens", "tool_usage")
    verdicts = [{**each, "time_ratio": None} for each in result.json["comparisons"]]
    return [[trial[key] for key in keys] for trial in result.trials()], verdicts


def errors(project, field):
    rows = stored(project, "SELECT record FROM trials WHERE status = 'error' ORDER BY id")
    return [(trial["reason"], trial[field]) for trial in (json.loads(row) for (row,) in rows)]


@pytest.mark.slow
def test_a_cluster_gives_a_local_runs_results(project, model, bubblewrap, tmp_path):
    model.script = solver = Solver()
    project.env["OPENAI_COMPATIBLE_API_KEY"] = KEY
    project.write("start/start.txt", "42")
    script = "grep -q 42 right.txt"
    project.benchmark(6, workspace="start", evaluation_type="script", evaluation_script=script)
    arms = {"baseline": {}, "with": {"mcp_servers": {"s": SERVER}}}
    keys = {"arms": arms, "sandbox": "local", "prices": A_DOLLAR_A_CALL, "max_concurrent": 2}
    project.experiment(**keys)
    local = project.run()
    assert Counter(trial["status"] for trial in local.trials()) == {"passed": 9, "failed": 3}

    with DaskCluster(project, tmp_path / "cluster") as cluster:
        doomed, survivor = cluster.add_worker("a"), cluster.add_worker("b")
        project.experiment(**keys, infrastructure=cluster.keys(workers=2))

        # One worker is killed while it has two trials that have each paid for a call.
        model.requests.clear()
        solver.hold()
        client = project.start("run", "-o", "out.json", "--budget", "100")
        wait_until(lambda: len(solver.held) == 4 or client.poll() is not None, 180)
        listening = [c for c in psutil.Process(client.pid).net_connections() if not c.raddr]
        doomed.kill()
        wait_until(lambda: len(errors(project, "turns")) == 2)
        solver.goes_on.set()
        result = project.finish(client, 0)
        assert comparable(result) == comparable(local)
        assert "Cluster: 2 workers" in result.stderr and not listening
        assert "Lost worker tls://127.0.0.1" in result.text and "Spent: $26" in result.stdout
        assert errors(project, "cost_usd") == [("worker_lost", 1)] * 2
        assert {each.headers["authorization"] for each in model.requests} == {f"Bearer {KEY}"}
        assert len(set(stored(project, "SELECT fingerprint FROM trials"))) == 12

        # Ctrl-C stops the trials on the worker, and keeps what they had done.
        project.experiment(**keys, infrastructure=cluster.keys())
        solver.hold()
        client = project.start("run", "-o", "out.json", "--budget", "7")
        wait_until(lambda: len(solver.held) == 2 or client.poll() is not None, 180)
        client.send_signal(signal.SIGINT)
        project.finish(client, 130)
        solver.goes_on.set()
        assert errors(project, "turns")[2:] == [("interrupted", 1)] * 2
        wait_until(lambda: len(psutil.Process(survivor.pid).children(recursive=True)) == 1)

        # A worker knows of the $2 spent only by asking. Each of its trials may overshoot by a call.
        model.requests.clear()
        result = project.run("--resume", "--budget", "7", code=3)
        assert "the budget ran out" in result.text and 5 <= len(model.requests) <= 6

        assert "liftbench" in cluster.logs() and KEY not in cluster.logs()
    assert KEY.encode() not in project.stored_bytes()
    project.experiment(**keys)
    finished = project.run("--resume")
    assert comparable(finished) == comparable(local) and " 1 resumed" in finished.stderr


def test_trials_go_where_their_image_is():
    async def place(wanted):
        seats, placed = Placement(), []
        seats.add("a", 2, [])
        seats.add("b", 2, ["old"])

        async def trial(image):
            placed.append((image, worker := await seats.take(image)))
            await asyncio.sleep(0)
            seats.leave(worker)

        await asyncio.gather(*map(trial, wanted))
        return placed

    placed = asyncio.run(place([*"xxxx", *["old"] * 4, *"yyyyzzzz"]))
    homes = dict(placed)
    assert len(placed) == 16 and len(set(placed)) == 4 and homes["old"] == "b"
    # No worker is left idle for the sake of an image.
    assert Counter(asyncio.run(place("xxxx"))) == {("x", "a"): 2, ("x", "b"): 2}
    assert Counter(asyncio.run(place([None] * 2))) == {(None, "a"): 1, (None, "b"): 1}


def test_a_worker_gets_the_files_and_keys_that_it_needs_and_no_others(
    project, load, monkeypatch, tmp_path
):
    for name in (
        "server/main.py",
        "server/util.py",
        "extra/notes.txt",
        ".venv/pyvenv.cfg",
        "key.pem",
    ):
        project.write(name, "")
    project.write("image/Dockerfile", "FROM scratch")
    project.write(
        ".env", f"OPENAI_COMPATIBLE_API_KEY={KEY}\nOTHER_TOKEN=not-for-workers\nREGION=eu"
    )
    project.benchmark(50, dockerfile="image", workspace="true")
    args = [f"{project.folder}/server/main.py", "--root=.", "/usr/share"]
    dask = {"address": "tls://example.com:1", "tls_key": "key.pem", "env_keys_to_export": "REGION"}
    project.experiment(
        {"command": "python", "args": args}, infrastructure={"mode": "dask", "dask": dask}
    )
    setup = WorkerSetup(experiment := load())
    parcel, root = setup.pack(experiment, is_first=False), tmp_path / "worker"
    file_transfer.extract(setup.files, root)
    file_transfer.extract(file_transfer.archive(parcel.needs), root)
    told = file_transfer.unpack(parcel.packed, root)

    server = told.arms[0].servers[0]
    assert server.folder.is_relative_to(root / "setup")
    assert server.args == (f"{server.folder}/server/main.py", "--root=.", "/usr/share")
    sent = {path.name for path in server.folder.iterdir()}
    assert {"server", "extra"} <= sent
    assert not sent & {".env", ".venv", "key.pem", "bench.yaml", "liftbench.yaml"}
    build = told.tasks[0].workspace.build
    assert build.is_relative_to(root / "tasks") and (build / "Dockerfile").exists()
    assert told.execution.environ == {"OPENAI_COMPATIBLE_API_KEY": KEY, "REGION": "eu"}
    assert told.execution.secrets == {KEY} and len(told.tasks) <= 5


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"mode": "dask"}, "mode is dask, so it needs a block named 'dask'"),
        ({"mode": "cloudflare"}, "infrastructure.mode must be 'local', 'dask'"),
        ({"mode": "dask", "dask": {"address": "tcp://example.com:8786"}}, "beyond loopback it must be tls://"),
        ({"mode": "dask", "dask": {"address": "example.com"}}, "expected an address such as"),
        ({"mode": "dask", "dask": {"address": "tls://h:1", "tls_cert": "gone.pem"}}, "there is no"),
        ({"mode": "dask", "dask": {"address": "tcp://localhost:1", "tls_cert": "bench.yaml"}}, "begin with tls://"),
        ({"mode": "azure", "azure": {"location": "x"}}, "resource_group is missing"),
        ({"mode": "aws", "aws": {"regoin": "x"}}, "did you mean 'region'?"),
        ({"mode": "gcp", "gcp": {"region": "a", "zone": "b-c"}}, "the zone b-c is not in a"),
    ],
)  # fmt: skip
def test_a_bad_block_is_refused(project, refusal, block, message):
    project.experiment(infrastructure=block)
    assert re.search(r"liftbench.yaml:\d+", said := refusal()) and message in said


def test_tls_needs_its_files(project):
    address = f"tls://127.0.0.1:{free_port()}"
    project.experiment(infrastructure={"mode": "dask", "dask": {"address": address}})
    assert "needs tls_ca_file and tls_cert" in project.run(code=2).stderr
