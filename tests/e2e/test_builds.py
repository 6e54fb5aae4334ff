"""Images are built without keeping passwords, and by a builder that suits the engine."""

import uuid
from hashlib import md5

import pytest
from support.docker import BARE, client, engine_address
from support.sandboxes import Opener

from liftbench.core.errors import TrialError
from liftbench.core.workspace import Checkout, Recipe, Workspace
from liftbench.sandboxes.docker.builders import classic_builder_fails
from liftbench.sandboxes.docker.engine import Engine

pytestmark = pytest.mark.xdist_group("docker")
CONTAINERD = [["driver-type", "io.containerd.snapshotter.v1"]]
INDEX = "http://me:dummy'index-word@index.invalid/simple"
LOGINS = {"PIP_INDEX_URL": INDEX, "HTTPS_PROXY": "me:dummy-proxy-word@proxy.invalid:3128"}
_RECORD = 'echo "$PIP_INDEX_URL $HTTPS_PROXY" | md5sum >>/seen'


@pytest.mark.parametrize(
    ("architecture", "store", "platform", "fails"),
    [
        ("aarch64", CONTAINERD, None, True),
        ("aarch64", None, "linux/amd64", False),
        ("x86_64", CONTAINERD, "linux/amd64", False),
        ("x86_64", CONTAINERD, "linux/arm64", True),
    ],
)
def test_where_the_classic_builder_fails(architecture, store, platform, fails):
    info = {"Architecture": architecture, "DriverStatus": store}
    assert classic_builder_fails(info, platform) == fails


@pytest.mark.parametrize("builder", ["classic", "buildkit"])
def test_builds_get_passwords_and_images_keep_none(tmp_path, monkeypatch, builder):
    if builder == "buildkit":
        real_info = Engine.info

        async def as_on_apple_silicon(engine):
            return await real_info(engine) | {"Architecture": "aarch64", "DriverStatus": CONTAINERD}

        monkeypatch.setattr(Engine, "info", as_on_apple_silicon)
    (tmp_path / "image").mkdir()
    (tmp_path / "image/Dockerfile").write_text(
        f"""FROM {BARE}
ARG PIP_INDEX_URL
ARG HTTPS_PROXY
ARG ftp_proxy
RUN : {uuid.uuid4()} \\
  # A comment inside a step.
  && {_RECORD}
RUN ["sh", "-c", "{_RECORD.replace('"', "")}"]
"""
    )
    # Debian's own client has BuildKit built in.
    environ = {"DOCKER_HOST": engine_address(), "PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    with Opener("docker", tmp_path, environ=environ | LOGINS) as opener:
        box = opener(Workspace(build=tmp_path / "image"), install=(_RECORD,))
        expected = md5(f"{' '.join(LOGINS.values())}\n".encode()).hexdigest() + "  -\n"
        assert box.sh("cat /seen").text == expected * 3
        image = client("inspect", "--format={{.Image}}", box.inner.name).strip()
        with pytest.raises(TrialError, match=r"cannot use http://\[secret\]@index"):
            opener(install=('echo "cannot use $PIP_INDEX_URL"; false',))
    history = client("history", "--no-trunc", image)
    assert "-word" not in history + client("inspect", image)
    assert ("buildkit" in history) == (builder == "buildkit")


def test_a_script_too_long_for_one_line_of_a_dockerfile_is_run(tmp_path):
    script = "#!/bin/sh\n" + "# padding\n" * 7000 + "echo ran >/seen\n"
    (tmp_path / "Dockerfile").write_text(f"FROM {BARE}\nRUN <<EOF\n{script}EOF\n")
    recipe = Recipe(Checkout("unused", "0" * 40), published=str(tmp_path / "Dockerfile"))
    with Opener("docker", tmp_path) as opener:
        assert opener(Workspace(recipe=recipe)).sh("cat /seen").text == "ran\n"
