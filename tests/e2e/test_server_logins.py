"""Logging in to a remote server: a client registered by hand, and where the tokens are kept."""

import subprocess
import sys

import pytest
from support.model import call, steps
from support.project import SUPPORT, free_port, is_listening, wait_until

# A backend for the real keyring library. A desktop's would need a session bus and its daemon.
KEYRING = """
from pathlib import Path
from keyring.backend import KeyringBackend

class InAFile(KeyringBackend):
    priority, path = 1, Path.home() / "keyring"
    def get_password(self, service, name):
        return self.path.read_text() if self.path.exists() else None
    def set_password(self, service, name, value):
        self.path.write_text(value)
"""


@pytest.mark.installed
def test_own_client_logs_in_once_and_its_tokens_move_to_the_keyring(project, model):
    port, callback_port = free_port(), free_port()
    fetch = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    browser = project.write("browser", f"#!{sys.executable}\n{fetch}\n")
    browser.chmod(0o755)
    project.env |= {
        "BROWSER": str(browser),
        "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
    }
    back = f"http://localhost:{callback_port}/back"
    client = {"client_id": "mine", "client_secret": "dummy-client-secret", "redirect_uri": back}
    project.experiment({"url": f"http://127.0.0.1:{port}/mcp", "oauth_client": client})
    model.script = steps(call("add", a=40, b=2), lambda results: results[0])
    argv = [sys.executable, SUPPORT / "oauth_server.py", str(port), "mine", back]
    with subprocess.Popen(argv, cwd=project.folder, env=project.env) as server:
        try:
            wait_until(lambda: is_listening(port))
            assert project.run().trial["status"] == "passed"
            assert b"dummy-access-token" in project.stored_bytes()
            project.write("backend/ring.py", KEYRING)
            project.env |= {"PYTHON_KEYRING_BACKEND": "ring.InAFile", "PYTHONPATH": "backend"}
            assert project.run().trial["status"] == "passed"
        finally:
            server.terminate()
    assert (project.folder / "logins.txt").read_text() == "login\n"
    kept = project.stored_bytes() + (project.folder / "out.json").read_bytes()
    assert b"dummy-access-token" not in kept and b"dummy-client-secret" not in kept
