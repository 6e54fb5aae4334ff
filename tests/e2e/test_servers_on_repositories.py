"""On a repository task a server cannot fetch the fix, and its own files are no part of a patch."""

import socketserver
import threading

import pytest
from support.model import Say, call, steps
from support.project import sloppy
from support.shop import MEND, harvest
from support.swe import artifact, small_experiment

# It connects by name without knowing of a proxy, as Node's fetch does. Then it asks the proxy.
PROBE = """
import base64, os, socket, sys, urllib.parse
print(*(name for _, name in socket.if_nameindex() if name.startswith(("lo", "eth", "en"))))
for address in [("api.example.test", 443), ("localhost", int(os.environ["DB_PORT"]))]:
    with socket.create_connection(address) as link:
        link.sendall(b"hello\\n")
        print(link.recv(99).decode())
proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
for host in sys.argv[1:]:
    with socket.create_connection((proxy.hostname, proxy.port)) as link:
        link.sendall(f"CONNECT {host}:443 HTTP/1.1\\r\\nProxy-Authorization: Basic {login}\\r\\n\\r\\n".encode())
        print(link.recv(12).decode()[-3:])
"""
CLOSED = ["codeload.github.com", "files.pythonhosted.test", "pypi.company.test"]


class Outside(socketserver.StreamRequestHandler):
    """Stands for the machine's proxy, and so for every host, and for a database on loopback."""

    def handle(self):
        words = self.rfile.readline().decode().split()
        if words[0] == "CONNECT":
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.rfile.readline()
        self.wfile.write(f"from {words[1] if words[1:] else 'the database'}".encode())


@pytest.fixture
def outside():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Outside) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def probe_network(project, model, outside):
    project.write("probe.py", PROBE)
    project.env |= {"HTTPS_PROXY": f"http://127.0.0.1:{outside}", "NO_PROXY": "127.0.0.1"}
    model.script = steps(call("run", command=f"python3 probe.py {' '.join(CLOSED)}"), "done")
    trial = project.run().trial
    reached = "lo\nfrom api.example.test:443\nfrom the database\n"
    assert model.requests[-1].results == [reached + "403\n" * len(CLOSED)]
    assert trial["refused"] == CLOSED


def its_services(outside):
    return {"API_URL": "https://api.example.test/v1", "DB_PORT": outside}


def test_server_reaches_its_services_but_no_forge_or_index(project, model, shop, outside):
    harvest(project)
    project.experiment(sloppy(env=its_services(outside)), benchmark=".liftbench/tasks")
    probe_network(project, model, outside)
    model.script = steps(call("connect", port=model.server_port), "done")
    project.experiment(sloppy(network="host"), benchmark=".liftbench/tasks")
    project.run()
    assert model.requests[-1].results == ["connected"]


def test_server_in_docker_reaches_no_forge_or_index(project, model, docker, outside):
    server = sloppy(env=its_services(outside))
    keys = {"model": "openai-compatible/m", "base_url": model.url}
    small_experiment(project, docker, arms={"with": {"mcp_servers": {"s": server}}}, **keys)
    probe_network(project, model, outside)


def test_servers_own_files_stay_out_of_the_patch(project, model, shop):
    harvest(project)
    own = "mkdir -p .serena/memories indexer-cache; echo a | tee .serena/memories/a indexer-cache/b $NOTES"
    project.write(
        "own.sh", f"cd /sandbox/work; {own}; echo made >generated.py; echo made >.gitattributes"
    )
    calls = [
        ("run", {"command": "sh own.sh"}),
        ("run", {"command": f"cd /sandbox/work; {MEND}"}),
        ("put", {"path": "/sandbox/work/.asked-for", "content": "x\n"}),
    ]
    model.script = steps(Say(calls=calls), "done")
    server = sloppy(env={"NOTES": "{workdir}/memory.jsonl"})
    project.experiment(
        arms={"with": {"mcp_servers": {"indexer": server}}}, benchmark=".liftbench/tasks"
    )
    trial = project.run().trial
    patch = artifact(project, trial["work"]).decode()
    changed = [line[6:] for line in patch.splitlines() if line.startswith("+++ b/")]
    assert changed == [".asked-for", ".gitattributes", "generated.py", "shop.py"]
    assert trial["status"] == "passed"
