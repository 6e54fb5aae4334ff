"""The fault campaign's short version, and the moments that it would meet only by chance."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from itertools import accumulate
from types import SimpleNamespace

import pytest
from faults.__main__ import SHORT
from support.docker import BARE, client
from support.model import call
from support.project import A_DOLLAR_A_CALL, REPOSITORY, processes_with, wait_until
from support.sandboxes import Opener

from liftbench.core.errors import TrialError
from liftbench.sandboxes.docker.container import GROUP_LABEL, PROCESS_LABEL, new_name, process_table
from liftbench.sandboxes.process import needing_room, started

# The second call is the one that a budget refuses.
ASKS_TWICE = """
import os, urllib.request as u
body = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
for _ in range(2):
    u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
print(42)
"""


@pytest.mark.slow
def test_short_campaign(bubblewrap):
    done = subprocess.run(
        [sys.executable, "-m", "faults", "--short"],
        env={"PATH": os.environ["PATH"], "PYTHONPATH": str(REPOSITORY / "tests")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"faults {sum(map(len, SHORT.values()))}, " in done.stdout


@pytest.mark.parametrize("stop", [None, "interrupted", "budget"])
def test_agents_take_turns_and_a_stopped_run_starts_no_more(project, model, tmp_path, stop):
    log, go = tmp_path / "log", threading.Event()
    log.touch()
    project.write("ask.py", ASKS_TWICE)
    work = f'echo start >>{log}; python3 -S "$0"; echo end >>{log}'
    model.script = lambda request: go.wait() and "42"
    project.benchmark(4, workspace=True)
    project.experiment(
        sandbox="host",
        agent="mine",
        agents={"mine": {"command": ["sh", "-c", work, "ask.py"]}},
        max_concurrent=2,
        prices=A_DOLLAR_A_CALL,
        **{"budget": 1} if stop == "budget" else {},
    )
    process = project.start("run", "-o", "out.json")
    try:
        wait_until(lambda: len(model.requests) == 2)
        # A third sandbox is there, and its agent is kept waiting.
        wait_until(lambda: len(list(tmp_path.glob("tmp/liftbench-run-*/*/work"))) == 3)
        if stop == "interrupted":
            os.kill(process.pid, signal.SIGINT)
        else:
            go.set()
    finally:
        result = project.finish(process, {None: 0, "interrupted": 130, "budget": 3}[stop])
        go.set()
    lines = log.read_text().split()
    at_work = accumulate(1 if line == "start" else -1 for line in lines)
    assert max(at_work) == 2 and lines.count("start") == (2 if stop else 4)
    assert result.json["metadata"]["stopped"] == stop


def test_work_outlives_a_kill_during_slow_grading(project, model, tmp_path):
    slow = tmp_path / "slow"
    model.script = lambda request: slow.touch() or call("shell", command="true")
    script = f"test -e {slow} && sleep 600; false"
    project.benchmark(workspace=True, evaluation_type="script", evaluation_script=script)
    project.experiment(sandbox="host", max_iterations=1)
    with project.start("run", "-o", "out.json") as process:
        try:
            wait_until(lambda: model.requests and b"not yet graded" in project.stored_bytes())
            time.sleep(0.2)  # The bytes come before their commit.
        finally:
            process.kill()
    slow.unlink()
    trial = project.run("--resume").trial
    assert (trial["status"], trial["reason"]) == ("failed", "max_iterations")
    assert len(model.requests) == 1


@pytest.mark.parametrize("ticks", range(1, 6))
def test_cancelling_a_start_ends_the_children_too(ticks):
    mark = str(uuid.uuid4())

    async def start():
        async with started(["sh", "-c", 'sh -c "sleep 20; :" "$0" & wait', mark], os.environ):
            await asyncio.sleep(20)

    async def cancel():
        task = asyncio.create_task(start())
        for _ in range(ticks):
            await asyncio.sleep(0)
        time.sleep(0.1)  # The child starts, while the loop stands still.
        task.cancel()
        await asyncio.wait([task], timeout=10)
        assert task.cancelled()

    asyncio.run(cancel())
    wait_until(lambda: not processes_with(mark), 5)


def test_disk_that_a_neighbour_filled_for_a_moment_spoils_a_command(tmp_path, monkeypatch):
    disk = SimpleNamespace(free=2**30, total=2**31)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: disk)

    async def commands():
        with pytest.raises(TrialError, match="is full"):
            async with needing_room(tmp_path):
                with pytest.raises(TrialError, match="is full"):
                    async with needing_room(tmp_path):
                        disk.free = 0
                disk.free = 2**30
        async with needing_room(tmp_path):
            pass

    asyncio.run(commands())


def test_what_was_only_half_made_on_the_engine_is_removed(tmp_path):
    with subprocess.Popen(["true"]) as dead:
        pass
    owners = {
        f"{process_table()} {dead.pid}": False,
        f"{process_table()} {os.getpid()}": True,
        f"another-machine {dead.pid}": True,
    }
    names = {f"liftbench-{uuid.uuid4().hex}": owner for owner in owners}
    with Opener("docker", tmp_path) as opener:
        try:
            for name, owner in names.items():
                labels = ["-l", f"{GROUP_LABEL}={name}", "-l", f"{PROCESS_LABEL}={owner}"]
                client("create", "--net=none", "--name", name, *labels, BARE, "true")
            unlabelled = client("volume", "create", new_name()).strip()
            opener.loop.run(opener.backend.check())
            assert unlabelled not in client("volume", "ls")
            listed = client("ps", "-a")
        finally:
            subprocess.run(["docker", "rm", "-f", *names], capture_output=True)
    assert {owner: name in listed for name, owner in names.items()} == owners
