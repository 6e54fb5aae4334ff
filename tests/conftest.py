import functools
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings
from support.model import ScriptedModel
from support.project import DATA, Project, require

import liftbench

pytest_plugins = [
    "support.docker",
    "support.results",
    "support.shop",
    "support.swe",
    "support.vocabulary",
]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "installed: starts the command anew, never as a fork")
    config.addinivalue_line("markers", "slow: takes 15 s or more, so it starts early")


def pytest_collection_modifyitems(items):
    """A long test that starts last keeps the run going while the other workers idle."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@functools.cache
def _bubblewrap_works():
    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return shutil.which("bwrap") and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.fixture
def bubblewrap():
    require(_bubblewrap_works(), "a working bubblewrap")


@pytest.fixture
def data():
    require(DATA.is_dir(), "the benchmark rows in ../shared/data")
    return DATA


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def project(request, tmp_path, model):
    # A sealed test has a process to itself, so no other would gain from its imports.
    installed = any(map(request.node.get_closest_marker, ("installed", "sealed")))
    return Project(tmp_path, model, installed=installed)


@pytest.fixture
def load(project, monkeypatch):
    """The public `load` in this process: much quicker than the command, for tables of files."""
    for name in set(os.environ) - {"SEALED"}:  # Without it, a sealed test would start itself again.
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.folder)
    return functools.partial(liftbench.load, "liftbench.yaml")


@pytest.fixture
def refusal(load):
    def message(**overrides):
        with pytest.raises(liftbench.LiftbenchError) as caught:
            load(**overrides)
        assert caught.value.exit_code == 2
        return str(caught.value)

    return message


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test marked `sealed` runs again in a process whose whole network is loopback."""
    if not pyfuncitem.get_closest_marker("sealed") or os.environ.get("SEALED"):
        return None
    require(_bubblewrap_works(), "a working bubblewrap")
    seal = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    done = subprocess.run(
        [*seal, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid],
        cwd=pyfuncitem.config.rootpath,
        env={"PATH": os.environ["PATH"], "SEALED": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI allows no skipped test."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
