"""What Docker adds to the contract in test_sandboxes.py: engines, images, servers and leftovers."""

import asyncio
import base64
import gzip
import io
import json
import os
import re
import shutil
import ssl
import subprocess
import tarfile
import threading
import uuid
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.docker import BARE, BASE, client, engine_address
from support.model import call, steps
from support.project import free_port, require, sloppy, wait_until
from support.sandboxes import Opener

from liftbench.core.errors import TrialError
from liftbench.core.experiment import DockerSettings, Limits
from liftbench.core.sandbox import AgentInstall, Command, Program, SharedFolder
from liftbench.core.task import Workspace
from liftbench.sandboxes.docker import shared_folders

# One at a time: builds side by side would starve the other tests of a small machine.
pytestmark = pytest.mark.xdist_group("docker")
LOGIN = base64.b64encode(b"me:dummy").decode()


@pytest.fixture
def opener(tmp_path):
    with Opener("docker", tmp_path) as opened:
        yield opened


def only_error(result):
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("Error")]
    assert result.stderr.rstrip().endswith(line)
    return line


def agent(project, docker, script, **keys):
    own = {"mine": {"command": ["sh", "-c", script]}}
    project.experiment(**{"agent": "mine", "agents": own, **docker, **keys})


def test_missing_engine(project, model):
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/none"
    project.benchmark(workspace=True)
    project.experiment(sandbox="docker")
    assert "no Docker engine answers at unix://" in only_error(project.run(code=3))
    assert not model.requests
    assert "Nothing to remove" in project.cli("cleanup").stdout


def test_contexts(project, docker):
    folder = Path(project.env["HOME"], ".docker")
    meta = folder / "contexts" / "meta" / sha256(b"ours").hexdigest()
    meta.mkdir(parents=True)
    endpoint = {"Endpoints": {"docker": {"Host": project.env.pop("DOCKER_HOST")}}}
    (meta / "meta.json").write_text(json.dumps(endpoint))
    (folder / "config.json").write_text('{"currentContext": "ours"}')
    assert project.cli("cleanup", "--dry-run").stderr == ""
    project.env["DOCKER_CONTEXT"] = "theirs"
    assert "no Docker context 'theirs'" in project.cli("cleanup", "--dry-run").stderr


def echoes_its_input(box):
    data = os.urandom(300_000)
    return box.sh("cat; exit 3", stdin=data).stdout == data and box.sh("true", stdin=data).ok


def test_engine_over_tls(tmp_path):
    require(shutil.which("openssl"), "openssl")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    shutil.copy(tmp_path / "cert.pem", tmp_path / "ca.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    path, port = engine_address().removeprefix("unix://"), free_port()

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def forward(reader, writer):
        back, onward = await asyncio.open_unix_connection(path)
        await asyncio.gather(copy(reader, onward), copy(back, writer), return_exceptions=True)

    environ = {"DOCKER_HOST": f"tcp://127.0.0.1:{port}", "DOCKER_TLS_VERIFY": "1"}
    with Opener(
        "docker", tmp_path, environ=environ | {"DOCKER_CERT_PATH": str(tmp_path)}
    ) as opener:
        front = opener.loop.run(asyncio.start_server(forward, "127.0.0.1", port, ssl=tls))
        box = opener()
        assert echoes_its_input(box)
        box.close()
        front.close()


def test_engine_over_ssh(tmp_path):
    stand_in = f"""#!/bin/sh
        echo "$*" > {tmp_path}/asked
        while [ "$1" != docker ]; do shift; done
        exec "$@" 2>/dev/null"""
    (tmp_path / "ssh").write_text(stand_in)
    (tmp_path / "ssh").chmod(0o755)
    host = "ssh://me@engine.invalid:2222" + engine_address().removeprefix("unix://")
    environ = {"DOCKER_HOST": host, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with Opener("docker", tmp_path, environ=environ) as opener:
        assert echoes_its_input(opener())
    assert "-l me -p 2222 -- engine.invalid docker" in (tmp_path / "asked").read_text()


def shell_layer():
    """This machine's `sh` and its libraries, and nothing else."""
    linked = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True).stdout
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as tar:
        for path in ["/bin/sh", *re.findall(r"/\S+", linked)]:
            tar.add(path)
    return buffer.getvalue()


@pytest.fixture
def registry(docker):
    """Holds `shell:latest`, for the user `me` with the password `dummy`."""
    blobs, kind = {}, "application/vnd.docker."

    def blob(data, media_type):
        blobs[digest := f"sha256:{sha256(data).hexdigest()}"] = data
        return {"mediaType": kind + media_type, "size": len(data), "digest": digest}

    layer, cpu = shell_layer(), client("version", "-f", "{{.Server.Arch}}").strip()
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}
    config = {"architecture": cpu, "os": "linux", "rootfs": rootfs, "config": {}}
    manifest = {
        "schemaVersion": 2,
        "mediaType": kind + "distribution.manifest.v2+json",
        "config": blob(json.dumps(config).encode(), "container.image.v1+json"),
        "layers": [blob(gzip.compress(layer), "image.rootfs.diff.tar.gzip")],
    }
    blob(blobs.setdefault("latest", json.dumps(manifest).encode()), "")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = blobs.get(self.path.rpartition("/")[2]) if "/shell/" in self.path else None
            is_known = self.headers["Authorization"] == f"Basic {LOGIN}"
            self.send_response(401 if not is_known else 200 if body else 404)
            body = body if body and is_known else b"{}"
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        yield address
        server.shutdown()
    subprocess.run(["docker", "rmi", f"{address}/shell"], capture_output=True)


def test_missing_image(project, docker, model, registry):
    project.benchmark(docker_image=f"{registry}/absent")
    project.experiment(**docker)
    assert f"cannot pull the image {registry}/absent" in only_error(project.run(code=3))
    assert not model.requests


@pytest.mark.parametrize("kept_by", ["file", "helper"])
def test_private_image_with_only_a_shell(docker, tmp_path, registry, kept_by):
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "dummy"}'""")
    helper.chmod(0o755)
    configs = {"file": {"auths": {registry: {"auth": LOGIN}}}, "helper": {"credsStore": "test"}}
    (tmp_path / "config.json").write_text(json.dumps(configs[kept_by]))
    environ = {
        "DOCKER_HOST": engine_address(),
        "DOCKER_CONFIG": str(tmp_path),
        "PATH": str(tmp_path),
    }
    workspace = Workspace({"a/b": b"given\n"}, image=f"{registry}/shell")
    with Opener("docker", tmp_path, environ=environ) as opener:

        async def many():
            return await asyncio.gather(*(opener.backend.platform(workspace) for _ in range(4)))

        assert {platform.libc for platform in opener.loop.run(many())} == {"glibc"}
        assert opener.said == [f"Pulling {registry}/shell"]
        box = opener(workspace)
        assert box.sh("read word < a/b; echo $word > ~/c && echo $word").text == "given\n"
        assert box.sh("while :; do :; done", timeout=0.5).limit == "timeout"


def test_one_build_for_many_trials(project, docker):
    project.write("image/Dockerfile", f"FROM {BARE}\nCOPY . /given\nCOPY answer /sandbox/work/\n")
    project.write("image/.dockerignore", "**/*.log\nold\n!old/kept")
    for name in ("answer", "deep/a.log", "old/dropped", "old/kept"):
        project.write(f"image/{name}", str(uuid.uuid4()))
    project.benchmark(4, dockerfile="image", evaluation_type="contains")
    agent(project, docker, "echo > answer && echo 42 $(cd /given; echo */*)")
    result = project.run()
    assert [trial["reply"] for trial in result.trials()] == ["42 old/kept"] * 4
    assert len(re.findall(r"Building the image of \S+image$", result.text, re.MULTILINE)) == 1


def test_failed_build_shows_why(project, docker, model):
    project.write("image/Dockerfile", f"FROM {BARE}\nRUN echo out of $(echo luck); false\n")
    project.benchmark(dockerfile="image")
    project.experiment(**docker)
    assert "out of luck" in project.run(code=3).stderr
    assert not model.requests


def test_out_of_memory(project, docker):
    agent(project, docker, "python3 -c 'b\"x\" * 10**9'", memory_mb=100)
    trial = project.run().trial
    assert trial["status"] == "failed" and "memory" in str([trial["reason"], trial["flags"]])


def test_more_than_the_engine_has(project, docker):
    agent(project, docker, "true", cpus=9999)
    assert "`cpus` is 9999" in only_error(project.run(code=3))
    agent(project, docker, "true", gpus=9999)
    assert "gpu" in only_error(project.run(code=3)).lower()


def test_limits_reach_the_engine(tmp_path):
    with Opener("docker", tmp_path, limits=Limits(memory_mb=100, cpus=0.5)) as opener:
        name = opener().inner.name
        (found,) = json.loads(client("inspect", "--type", "container", name))
    config = found["HostConfig"]
    assert (config["NanoCpus"], config["Memory"]) == (500_000_000, 100 * 2**20)
    assert {mount["Type"] for mount in found["Mounts"]} == {"volume"}
    assert name not in client("ps", "-a") + client("volume", "ls")


@pytest.mark.parametrize(
    ("lines", "chosen", "expected"),
    [
        ("", None, "agent"),
        ("USER daemon", None, "daemon"),
        ("ENV PATH=/root/.cargo/bin:$PATH", None, "root"),
        ("USER daemon", "root", "root"),
    ],
)
def test_user(tmp_path, lines, chosen, expected):
    (tmp_path / "image").mkdir()
    (tmp_path / "image" / "Dockerfile").write_text(f"FROM {BARE}\n{lines}")
    with Opener("docker", tmp_path, docker=DockerSettings(BASE, user=chosen)) as opener:
        box = opener(Workspace(build=tmp_path / "image"))
        assert box.sh("touch a ~/b /tmp/c && whoami").text == f"{expected}\n"


def test_sandbox_outlives_its_commands_but_not_its_container(opener):
    box = opener()
    box.sh("kill -9 -1")
    assert box.sh("f() { f | f & }; f; sleep 600", timeout=60).limit == "processes"
    assert box.sh("true").ok
    client("kill", box.inner.name)
    with pytest.raises(TrialError) as caught:
        box.sh("true")
    assert caught.value.cause == "sandbox_error"


def test_kit_after_a_copy_cut_short_and_by_two_runs_at_once(opener, tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit" / "file").write_bytes(bytes(2**24))
    kit = SharedFolder(f"test@{uuid.uuid4()}", tmp_path / "kit")
    volume = shared_folders.mount(kit)["Source"]
    client("run", "--rm", "--net=none", "-v", f"{volume}:/k", BARE, "mkdir", "/k/liftbench-half")
    backend = opener.backend

    async def both():
        copy = (kit, backend.images)
        await asyncio.gather(shared_folders.provide(*copy), shared_folders.provide(*copy))

    opener.loop.run(both())
    box = opener(shared_folders=(kit,))
    look = f"cd {box.inner.shared_folder_path(kit)}; wc -c < file; ls .. | wc -l"
    assert box.sh(look).text.split() == [str(2**24), "2"]
    box.close()
    client("volume", "rm", volume)


@pytest.mark.parametrize("network", [True, False])
def test_companion_has_its_own_network_and_files(opener, network):
    box = opener()
    box.sh("echo > /tmp/private; echo agent > shared")

    async def look():
        script = "echo server >> shared; echo > new; ls /tmp /sys/class/net; exit 4"
        async with box.inner.companion(Program(["sh", "-c", script], {}, network=network)) as it:
            return (await it.stdout.read()).split(), await it.wait()

    seen, code = box.wait(look())
    assert code == 4 and b"private" not in seen
    assert (
        set(seen) > set(box.sh("ls /tmp /sys/class/net").stdout.split()) - {b"private"}
    ) == network
    assert box.sh("echo >> new && cat shared").text == "agent\nserver\n"


@pytest.mark.installed
def test_server_is_built_from_its_folder(project, docker, model):
    for name in ("kept", ".env", ".git/HEAD", "node_modules/a", "env/pyvenv.cfg"):
        project.write(name, "")
    left_out = "bench.yaml .env .git node_modules env"
    look = f'cat built kept && touch beside && [ -z "$(ls -d {left_out} 2>/dev/null)" ]'
    project.benchmark(workspace=True)
    server = sloppy(install=["touch built"], setup_command=f"{look} && echo 42 > {{workdir}}/note")
    model.script = steps(call("view_file", path="note"), "42")
    project.experiment(server, **docker)
    assert project.run().trial["status"] == "passed"
    assert "42" in model.requests[-1].results[0]


def test_server_whose_install_fails(project, docker, model):
    project.benchmark(workspace=True)
    project.experiment(sloppy(image=BARE, install=["npm ci"]), **docker)
    assert "npm: not found" in project.run(code=3).stderr
    assert not model.requests


def test_npx_server_edits_the_workspace_without_network(project, docker, model):
    args = ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "{workdir}"]
    model.script = steps(call("write_file", path="/sandbox/work/note", content="42"), "done")
    script = {"evaluation_type": "script", "evaluation_script": "grep 42 note"}
    project.benchmark(docker_image=BARE, **script)
    project.experiment({"command": "npx", "args": args, "network": "none"}, **docker)
    result = project.run()
    assert result.trial["status"] == "passed"
    assert result.json["metadata"]["arms"]["with"]["servers"][0]["version"] == "2026.8.31"


def test_uvx_server_without_network(project, docker, model):
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    model.script = steps(call("convert_time", **zones), "42")
    project.benchmark(workspace=True)
    server = {"command": "uvx", "args": ["mcp-server-time@2026.10.19"], "network": "none"}
    project.experiment(server, **docker)
    result = project.run()
    assert "T21:00:00+09:00" in model.requests[-1].results[0]
    assert result.json["metadata"]["arms"]["with"]["servers"][0]["version"] == "2026.10.19"


def owned_by(run, *listing):
    label = f"label=liftbench.owner=process {run.pid} on {os.uname().nodename}"
    return client(*listing, "-q", "--filter", label).split()


@pytest.mark.parametrize("seconds", [0.02, 0.2, 2])
def test_cancelling_twice_leaves_nothing(tmp_path, seconds, monkeypatch):
    name = f"liftbench-{uuid.uuid4().hex}"
    monkeypatch.setattr("liftbench.sandboxes.docker.backend.new_name", lambda: name)

    async def trial(backend):
        async with (
            backend.open(Workspace(), AgentInstall()) as box,
            box.companion(Program(["sleep", "600"], {})),
        ):
            await box.run(Command(["sleep", "600"], reach=[free_port()]))

    async def interrupt(backend):
        await backend.platform(Workspace())
        task = asyncio.create_task(trial(backend))
        for pause in (seconds, 0.01):
            await asyncio.sleep(pause)
            task.cancel()
        await asyncio.wait([task])

    with Opener("docker", tmp_path) as opener:
        opener.loop.run(interrupt(opener.backend))
    its = ["-q", "--filter", f"label=liftbench.sandbox={name}"]
    assert client("ps", "-a", *its) + client("volume", "ls", *its) == ""


def test_killed_run_is_cleaned_up_and_a_live_one_spared(project, docker, opener):
    live, mark = opener(Workspace({"mine": b"safe"})), str(uuid.uuid4())
    agent(project, docker, f"trap '' TERM; sleep 600 # {mark}")
    with project.start("run") as run:
        wait_until(lambda: mark in subprocess.getoutput("ps axww"))
        (volume,) = owned_by(run, "volume", "ls")
        # Stands for a server that ignores the end of its input, and holds the volume.
        label = f"liftbench.sandbox={volume}"
        stubborn = client(
            "run", "-d", "--net=none", "-l", label, "-v", f"{volume}:/w", BARE, "sleep", "600"
        )
        assert volume not in project.cli("cleanup", "--dry-run").stdout
        run.kill()
    wait_until(lambda: not owned_by(run, "ps", "-a"), 20)
    listed = project.cli("cleanup", "--dry-run").stdout
    # A run of another test may have swept it by now.
    assert f"volume {volume}" in listed or volume not in client("volume", "ls")
    project.cli("cleanup", "-f")
    assert volume not in client("volume", "ls") and stubborn[:12] not in client("ps", "-a")
    assert live.inner.name not in listed and live.sh("cat mine").text == "safe"


@pytest.mark.installed
def test_cleanup_asks_first_and_needs_no_engine(project):
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/none"
    dead = Path(project.env["TMPDIR"], "liftbench-run-dead")
    dead.mkdir()
    (dead / "locked").touch()
    assert str(dead) in project.cli("cleanup", "--dry-run").stdout
    assert "give -f" in project.cli("cleanup", code=2).stderr and dead.exists()
    assert "Removed 1" in project.cli("cleanup", "-f").stdout and not dead.exists()
