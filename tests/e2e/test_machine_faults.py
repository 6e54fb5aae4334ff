"""A machine that is short of memory or disk makes errors and fewer trials at once, not failures."""

import asyncio
import subprocess
from types import SimpleNamespace

import pytest
from support.docker import client
from support.sandboxes import Opener
from support.swe import shell_arms

from liftbench.core.errors import TrialError
from liftbench.sandboxes.docker.supervisor import Supervisor
from liftbench.sandboxes.process import DiskWatch

FAILED_WRITE = "echo a >/dev/full || cat /etc/passwd >/dev/full"


def test_trials_at_once_fit_the_engines_memory(project, docker):
    total_mb = int(client("info", "--format={{.MemTotal}}")) // 2**20
    project.benchmark(2, workspace=True)
    arms = shell_arms(clock="date +%s%N; sleep 0.5; date +%s%N")
    project.experiment(memory_mb=total_mb * 2 // 3, **arms, **docker)
    result = project.run()
    first, second = sorted(list(map(int, trial["reply"].split())) for trial in result.trials())
    assert first[1] < second[0]
    assert "Running 1 at once instead of 4: Docker has" in " ".join(result.text.split())


@pytest.mark.parametrize(
    ("files", "is_own_limit"),
    [
        ({"memory.events": "oom 1\noom_kill 1\n"}, True),
        ({"memory.events": "oom 0\noom_kill 1\n"}, False),
        ({"memory/memory.max_usage_in_bytes": "1000\n"}, True),
        ({"memory/memory.max_usage_in_bytes": "400\n"}, False),
    ],
)
def test_a_kill_below_the_containers_own_limit_is_an_error(tmp_path, files, is_own_limit):
    (tmp_path / "memory").mkdir()
    if "memory.events" not in files:
        files |= {
            "memory/memory.oom_control": "oom_kill 1\n",
            "memory/memory.limit_in_bytes": "1000\n",
        }
    for name, content in files.items():
        (tmp_path / name).write_text(content)

    class OnTheseFiles(Supervisor):
        async def ask(self, script):
            script = script.replace("/sys/fs/cgroup", str(tmp_path))
            return subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout

    looking = OnTheseFiles(SimpleNamespace(name="")).look(1)
    if is_own_limit:
        assert asyncio.run(looking).memory_kills == 1
    else:
        with pytest.raises(TrialError, match="machine ran out of memory"):
            asyncio.run(looking)


@pytest.mark.parametrize("name", ["local", "docker"])
def test_a_write_that_failed_on_a_tight_disk_is_an_error(request, tmp_path, monkeypatch, name):
    request.getfixturevalue("bubblewrap" if name == "local" else "docker")
    with Opener(name, tmp_path) as opener:
        box = opener()
        monkeypatch.setattr("liftbench.sandboxes.process._TIGHT_BYTES", 0)
        assert "No space left on device" in box.sh(FAILED_WRITE).text
        monkeypatch.setattr("liftbench.sandboxes.process._TIGHT_BYTES", 2**60)
        monkeypatch.setattr("liftbench.sandboxes.process._BYTES_BETWEEN_LOOKS", 2**60)
        assert box.sh("true").ok
        with pytest.raises(TrialError, match="is full"):
            box.sh(FAILED_WRITE)


@pytest.mark.parametrize(
    ("free_mb", "was_full"), [((1000, 990), False), ((1000, 400, 1000), True), ((50, 50), True)]
)
def test_the_message_counts_only_if_the_disk_could_have_filled(free_mb, was_full):
    watch = DiskWatch()
    for each in free_mb:
        watch.note_space(each * 2**20, 2**40)
    watch.note_output(b"No space left on device")
    assert watch.was_briefly_full == was_full
