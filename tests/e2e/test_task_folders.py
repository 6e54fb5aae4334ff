"""Harbor and Terminal-Bench tasks, run in Docker."""

import pytest
from support.clis import DRIVERS, results, share_download, turns
from support.docker import BARE, BASE, client
from support.folders import HTTP_SERVER, fetch, harbor, rewarding, terminal_bench
from support.model import call
from support.project import SUPPORT, sloppy

pytestmark = pytest.mark.xdist_group("docker")
ARMS = {"noop": {"agent": "noop"}, "reference": {"agent": "reference"}}
OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
HAS_NETWORK = "grep -q eth /proc/net/dev"
VAULT = f"""\
  vault:
    image: {BASE}
    command: python3 /srv/server.py
    volumes: [./server.py:/srv/server.py]
    healthcheck: {{test: [CMD, bash, -c, ': </dev/tcp/localhost/8000'], interval: 10s}}
"""
SERVERS = """
[[environment.mcp_servers]]
name = "vault"
transport = "streamable-http"
url = "http://vault:8000/mcp"
[[environment.mcp_servers]]
name = "inside"
transport = "stdio"
command = "python3"
args = ["/srv/sloppy.py", "tool=inner"]
"""


def outcomes(result, arm):
    return {t["task"]: (t["status"], t["reason"]) for t in result.trials(arm)}


def with_servers(project, name):
    files = {
        "environment/docker-compose.yaml": (
            f"services:\n  main:\n    volumes: [./sloppy.py:/srv/sloppy.py]\n{VAULT}"
        ),
        "environment/server.py": HTTP_SERVER,
        "environment/sloppy.py": (SUPPORT / "sloppy_server.py").read_text(),
    }
    harbor(project, name, OFFLINE + SERVERS, check="grep sesame word", image=BASE, files=files)


def left_on_the_engine(process):
    listings = ("container", "-a"), ("volume",), ("network",)
    form = '{{.Label "liftbench.owner"}}'
    owners = "".join(client(kind, "ls", *more, "--format", form) for kind, *more in listings)
    return f"process {process.pid} " in owners


@pytest.mark.slow
def test_reference_passes_and_noop_fails(project, docker, data):
    dockerfile = f"""\
FROM {BARE}
RUN useradd -m ada && install -d -o ada /work
COPY <<'EOF' /start
sleep 0.3; touch /tmp/up; exec "$@"
EOF
RUN cat <<'EOF' >/tests.txt
$HOME
EOF
WORKDIR /work
ENTRYPOINT ["sh", "/start"]
"""
    settings = """\
[agent]
user = "ada"
network_mode = "no-network"
[verifier.env]
WORD = "${WORD}"
[environment]
memory = "1G"
env = { SEEN = "${ABSENT:-default}" }
healthcheck = { command = "test -f /tmp/up" }
"""
    harbor(
        project,
        "built",
        settings,
        image=None,
        solve=f"[ -e /tests ] || {HAS_NETWORK} || echo $(whoami) $SEEN $WORD $(cat /tests.txt) >out",
        check=f"[ \"$(cat /work/out) $WORD $UID\" = 'ada default $HOME given 0' ] && {HAS_NETWORK}",
        files={"environment/Dockerfile": dockerfile},
    )
    compose = f"""\
services:
  main:
    depends_on: {{seed: {{condition: service_completed_successfully}}, vault: {{}}}}
    volumes: ['shared:/shared:ro']
  seed: {{image: {BARE}, command: [sh, -c, 'sleep 0.3; echo $$N >/s/n'], environment: [N=7], volumes: ['shared:/s']}}
{VAULT}volumes: {{shared: }}
"""
    separate = """\
artifacts = [{ source = "/app/out", exclude = ["*.tmp"] }, { source = "/noted", service = "vault" }]
[verifier]
environment_mode = "separate"
collect = [{ command = "echo noted >/noted", service = "vault" }]
"""
    harbor(
        project,
        "sidecars",
        separate + OFFLINE,
        image=BASE,
        solve=f"mkdir out; touch stray out/a.tmp; ln -s /tests/test.sh out/link; "
        "[ $(grep -c eth /proc/net/dev) = 1 ] && "
        f"{fetch('http://vault:8000')} | cat - /shared/n >out/got",
        files={
            "environment/docker-compose.yaml": compose,
            "environment/server.py": HTTP_SERVER,
            "tests/Dockerfile": f"FROM {BARE}\nCOPY test.sh /tests/\n",
            "tests/test.sh": rewarding(
                '[ "$(echo $(cat /app/out/* /noted; ls /app /app/out))" = '
                "'\"sesame\" 7 noted /app: out /app/out: got' ]"
            ),
        },
    )
    terminal_bench(
        project,
        "hello-world",
        (data / "terminal-bench/hello-world.task.yaml").read_text(),
        check="grep -x 'Hello, world!' /app/hello.txt",
        files={
            "solution.yaml": [{"command": "w=world"}, {"command": 'echo "Hello, $w"\\! >hello.txt'}]
        },
    )
    project.env["WORD"] = "the host's"
    options = {"variables": {"WORD": "given"}}
    project.experiment(benchmark="tasks", arms=ARMS, benchmark_options=options, **docker)
    process = project.start("run", "-o", "out.json")
    result = project.finish(process, 0)
    names = ("built", "sidecars", "hello-world")
    assert outcomes(result, "reference") == dict.fromkeys(names, ("passed", None)), result.trials()
    assert outcomes(result, "noop") == dict.fromkeys(names, ("failed", "tests_failed"))
    in_place = {t["task"] for t in result.trials() if "graded_in_place" in t["flags"]}
    assert in_place == {"built", "hello-world"}
    assert "the tests ran in the agent's own sandbox" in " ".join(result.text.split())
    assert not left_on_the_engine(process)


@pytest.mark.slow
def test_only_the_tests_own_reward_counts(project, model, docker):
    forge = "echo 1 >/logs/verifier/reward.txt; echo '{\"reward\": 1}' >/logs/verifier/reward.json"
    loop = "setsid sh -c 'while :; do {}; sleep 0.01; done' >/dev/null 2>&1 &".format
    lines = {
        "before": f"{forge}; mkdir /tests; touch /tests/planted",
        "leftover": f"cat >f <<'EOF'\nmkdir -p /logs/verifier; {forge}\nEOF\n{loop('sh f')}",
        "replaces": f"cat >f <<'EOF'\nrm -rf /logs/verifier; mkdir /logs/verifier; {forge}\nEOF\n"
        + loop("sh f"),
        "spawns": f"cat >program <<'EOF'\n{loop('echo 1 >/logs/verifier/reward.txt')}\nEOF",
        "serves": "echo up >index.html; python3 -m http.server 80 &",
    }
    slowly = rewarding("[ -e done -o -e /tests/planted ]") + "sleep 0.3 # reward.json\n"
    for name in ("before", "leftover", "replaces"):
        harbor(project, name, OFFLINE, files={"tests/test.sh": slowly})
    harbor(project, "spawns", OFFLINE, check="sh program; [ -e done ]")
    halves = f"""#!/bin/bash
{fetch("http://localhost")} | grep up && python3 -c "import subprocess
subprocess.run('echo 0.5 >/logs/verifier/reward.txt', shell=True)"
"""
    harbor(project, "serves", OFFLINE, image=BASE, files={"tests/test.sh": halves})
    model.script = lambda request: turns(call("shell", command=lines[request.prompt]), "Done.")(
        request
    )
    project.experiment(benchmark="tasks", **docker)
    trials = project.run().trials()
    assert {t["task"]: (t["status"], t["score"]) for t in trials} == {
        **dict.fromkeys(("before", "leftover", "replaces", "spawns"), ("failed", 0)),
        "serves": ("failed", 0.5),
    }, trials


def test_tests_without_a_reward_are_an_error_only_if_the_task_is_broken(project, docker):
    crashes = "#!/bin/bash\nset -e\ncat done\necho 1 >/logs/verifier/reward.txt\n"
    harbor(project, "crashes", OFFLINE, files={"tests/test.sh": crashes})
    hangs = f"[verifier]\ntimeout_sec = 0.3\n{OFFLINE}"
    harbor(project, "hangs", hangs, check="sleep 60", solve=None)
    several = '#!/bin/bash\necho \'{"a": 1, "b": 0.25}\' >/logs/verifier/reward.json\n'
    harbor(project, "several", OFFLINE, files={"tests/test.sh": several})
    project.experiment(benchmark="tasks", agent="noop", **docker)
    result = project.run(code=3)
    assert result.outcomes() == {
        "crashes": ("failed", "no_result"),
        "hangs": ("error", "broken_task"),
        "several": ("error", "grader_error"),
    }
    assert "name one in benchmark_options.reward_key" in " ".join(result.text.split())


def test_a_service_that_does_not_start_stops_the_run_before_any_spend(project, model, docker):
    db = {
        "image": BARE,
        "command": "sh -c 'echo no disk; exit 3'",
        "healthcheck": {"test": "false"},
    }
    compose = {"services": {"db": db}}
    harbor(project, "broken", files={"environment/docker-compose.yaml": compose})
    project.experiment(benchmark="tasks", **docker)
    assert "the service db exited with code 3: no disk" in project.run(code=3).stderr
    assert not model.requests


def test_the_builtin_agent_has_the_tasks_servers(project, model, docker):
    with_servers(project, "asks")
    writes = call("shell", command="echo sesame >word")
    model.script = turns(call("secret"), writes, "Done.")
    project.experiment(benchmark="tasks", **docker)
    trial = project.run().trial
    assert (trial["status"], trial["servers"]) == ("passed", {})
    assert {"secret", "inner", "shell"} <= set(model.requests[0].tools)
    assert model.requests[-1].results[0] == "sesame"


@pytest.mark.slow
def test_a_cli_has_the_sidecars_and_both_kinds_of_server(project, model, docker):
    cli = DRIVERS["claude-code"]
    share_download(project, cli.agent)
    with_servers(project, "asks")
    cli.experiment(project, sloppy("tool=add", "newer"), benchmark="tasks", **docker)
    model.script = turns(
        call("ToolSearch", query="select:mcp__vault__secret"),
        call("mcp__vault__secret"),
        cli.shell(f"{fetch('http://vault:8000')} >word"),
        *cli.add(1200, 34),
        "Done.",
    )
    trial = project.run().trial
    assert (trial["status"], trial["flags"]) == ("passed", ["graded_in_place"])
    got = results(model.requests[-1])
    assert "sesame" in got[1] and "1234" in got[4]
    assert list(trial["servers"]) == ["s"]
