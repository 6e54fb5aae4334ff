"""The built wheel, installed without extras outside the checkout, and other hosts than this one."""

import json
import os
import resource
import shlex
import subprocess
import sys
import zipfile

import pytest
from click.testing import CliRunner
from support.model import call, steps
from support.project import BIN, REPOSITORY, download_settings, sloppy

import liftbench
from liftbench.cli import liftbench as commands
from liftbench.cli.process import allow_many_files
from liftbench.core import errors


def output_of(*argv, cwd, env, code=0):
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


@pytest.mark.slow
def test_the_wheel_runs_an_experiment_without_extras(project, model, tmp_path):
    uv, python = BIN / "uv", tmp_path / "env/bin/python"
    # In CI the user's own cache has every package already.
    cache = output_of(uv, "cache", "dir", cwd=tmp_path, env=None).strip()
    env = {**project.env, **download_settings(), "UV_CACHE_DIR": cache}
    build = ["build", "--wheel", "-p", sys.executable, "-o", "dist", REPOSITORY]
    output_of(uv, *build, cwd=tmp_path, env=env)
    (wheel,) = tmp_path.glob("dist/*.whl")
    source = REPOSITORY / "src"
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {name for name in files if "__pycache__" not in name}

    output_of(uv, "venv", "-p", sys.executable, "env", cwd=tmp_path, env=env)
    pins = REPOSITORY / "constraints.txt"
    output_of(uv, "pip", "install", "-p", python, "-c", pins, wheel, cwd=tmp_path, env=env)

    def run(*argv, code=0):
        env = {**project.env, "PATH": os.pathsep.join([str(python.parent), os.defpath])}
        return output_of(*argv, cwd=project.folder, env=env, code=code)

    model.script = steps(call("add", a=40, b=2), "42")
    project.experiment(sloppy())
    run("liftbench", "run", "-o", "out.json", "--output-html", "out.html")
    (trial,) = json.loads((project.folder / "out.json").read_bytes())["trials"]
    assert (trial["status"], model.requests[1].results) == ("passed", ["42"])
    assert "<style" in (project.folder / "out.html").read_text()

    refusal = run("liftbench", "run", "--notify", "json://127.0.0.1:1", code=2)
    assert len(model.requests) == 2
    program, *args = shlex.split(refusal.partition("Run: ")[2])
    output_of(BIN / program, *args, cwd=project.folder, env=env)
    assert list(tmp_path.glob("env/lib/*/site-packages/apprise"))


@pytest.mark.parametrize(
    ("origin", "words"),
    [
        ({"url": "https://a.test/l.whl"}, "-m pip install 'liftbench[x] @ https://a.test/l.whl'"),
        ({"url": "ssh://git@a.test/l", "vcs_info": {"vcs": "git", "commit_id": "c0"}}, "@ git+ssh://git@a.test/l@c0'"),
        ({"url": "file:///gone/l.whl"}, "In liftbench's folder, run: pip install '.[x]'"),
    ],
)  # fmt: skip
def test_a_missing_extra_comes_from_where_liftbench_came(tmp_path, monkeypatch, origin, words):
    record = tmp_path / "liftbench-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: liftbench\nVersion: 1\n")
    (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    assert str(errors.missing_extra("x", "This")).endswith(words)


def test_windows_is_sent_to_wsl(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(errors, "sys", type("Windows", (), {"platform": "win32"}))
        result = CliRunner().invoke(commands, ["run"])
        with pytest.raises(liftbench.LiftbenchError, match="WSL 2"):
            liftbench.run(None)
    assert result.exit_code == 2 and "WSL 2" in result.stderr


def test_a_low_limit_on_open_files_is_raised():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
        allow_many_files()
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (min(10_240, before[1]), before[1])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
