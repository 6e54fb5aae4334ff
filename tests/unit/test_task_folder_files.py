"""What is read from task folders, what is refused, and how results are parsed. None needs Docker."""

import shutil
import subprocess

import pytest
from support.folders import TB_COMPOSE, harbor, terminal_bench

from liftbench.benchmarks.task_folders.harbor_verifier import Rewards, parse_reward
from liftbench.benchmarks.task_folders.terminal_bench import PARSERS
from liftbench.benchmarks.task_folders.verifier import Script
from liftbench.core.stack import Health, Volume
from liftbench.runner.identity import task_key
from liftbench.sandboxes.docker import heredocs

COMPOSE = "environment/docker-compose.yaml"


def services(text):
    return {COMPOSE: f"services: {{{text}}}"}


def mcp(keys):
    return f"[environment]\nmcp_servers = [{{ name = 's', {keys} }}]"


# A task's name to its task.toml, its other files, and what is said of it.
UNUSABLE = {
    "syntax": ("[agent", {}, "task.toml: not valid TOML"),
    "type": ("agent.timeout_sec = 'long'", {}, "task.toml: agent.timeout_sec must be a valid number"),
    "size": ("[environment]\nmemory = 'much'", {}, "memory must be a size such as 512M"),
    "no-toml": ("", {"task.toml": None}, "there is no task.toml"),
    "no-prompt": ("", {"instruction.md": "# canary\n"}, "instruction.md: it is empty"),
    "utf-16": ("", {"instruction.md": "é".encode("utf-16")}, "not UTF-8 text"),
    "no-tests": ("", {"tests/test.sh": None}, "there is no tests"),
    "crlf": ("", {"tests/test.sh": "#!/bin/bash\r\n"}, "tests/test.sh: it has Windows line ends"),
    "steps": ("steps = [{ name = 'a' }]", {}, "does not support tasks of several steps"),
    "windows": ("[environment]\nos = 'Windows'", {}, "does not support Windows"),
    "skills": ("[environment]\nskills_dir = '/s'", {}, "does not support skills_dir"),
    "history": ("", {"trajectory.json": "{}"}, "starting from a trajectory"),
    "allowlist": ("agent = { network_mode = 'allowlist', allowed_hosts = ['a.b'] }", {}, "allowlist"),
    "key": ("verifier.env.K = '${HOME}'", {}, "it needs $HOME; give it in benchmark_options"),
    "far-server": (mcp("url = 'http://example.com/sse'"), {}, "not plain HTTP to a service"),
    "no-command": (mcp("transport = 'stdio'"), {}, "the MCP server s needs a command"),
    "artifact": ("artifacts = [{ source = '/a', service = 'db' }]", {}, "no service named db"),
    "yaml": ("", {COMPOSE: "services:\n\tmain:"}, "docker-compose.yaml:2: not valid YAML"),
    "privileged": ("", services("main: {privileged: true}"), "services.main.privileged must be"),
    "capability": ("", services("main: {cap_add: [ALL]}"), "support `services.main.cap_add`"),
    "host-files": ("", services("main: {volumes: ['/etc:/x']}"), "outside the task's folder (/etc)"),
    "host-network": ("", services("main: {network_mode: host}"), "network_mode must be 'none'"),
    "variable": ("", services("main: {command: echo $PATH}"), "it needs $PATH"),
    "imageless": ("", services("db: {}"), "db has neither an image nor a build"),
    "circle": ("", services("main: {links: [a]}, a: {image: a, links: [main]}"), "each other"),
    "apart": ("", services("a: {image: a, networks: [b]}"), "services on different networks"),
    "buildkit": (
        "",
        services("a: {build: a}") | {"environment/a/Dockerfile": "FROM a\nRUN --mount=type=cache x"},
        "`RUN --mount` as it is used here, which needs BuildKit",
    ),
}  # fmt: skip


def test_every_unusable_task_is_named(project, load, refusal):
    for name, (toml, files, _) in UNUSABLE.items():
        harbor(project, name, toml, files=files)
    project.write("tasks/stray/notes.md", "")
    harbor(project, "linked", files={"tests/test.sh": None})
    (project.folder / "tasks/linked/tests").symlink_to(project.folder)
    terminal_bench(project, "same", "instruction: a\nrun_tests_in_same_shell: true")
    harbor(project, "sound", "[agent]\ntimeout_secs = 5")
    expected = {name: cause for name, (_, _, cause) in UNUSABLE.items()} | {
        "stray": "there is no task.toml or task.yaml",
        "linked": "tests lies outside the task's folder",
        "same": "run_tests_in_same_shell",
    }
    project.experiment(benchmark="tasks", sample_size=1)
    first, *lines, last = refusal().splitlines()
    assert first == f"{len(expected)} tasks cannot be run:" and "skip_unusable" in last
    for name, said in (line.strip().split(": ", 1) for line in lines):
        assert expected[name] in said
    assert [task.id for task in load(task_ids=["sound"]).tasks] == ["sound"]

    project.experiment(benchmark="tasks", benchmark_options={"skip_unusable": True})
    experiment = load()
    skipped, unknown, *_ = experiment.warnings
    assert len(experiment.tasks) == 1 and all(f" {name}: " in skipped for name in expected)
    assert unknown == "In sound: task.toml has the unknown key `agent.timeout_secs`."
    assert refusal(task_ids=["steps", "sound"]).startswith("1 task cannot be run")


def test_published_descriptions(project, load, refusal, data):
    project.experiment(benchmark="terminalbench", dataset=str(data / "terminal-bench"))
    assert refusal().count("it is a task's description alone") == 5
    for path in (data / "terminal-bench").glob("*.task.yaml"):
        terminal_bench(project, path.name.partition(".")[0], path.read_text())
    project.experiment(benchmark="terminalbench", dataset="tasks")
    tasks = {task.id: task for task in load().tasks}
    hello = tasks["hello-world"]
    assert len(tasks) == 5 and hello.prompt.startswith("Create a file called /app/hello.txt.")
    assert (hello.timeout_seconds, hello.grader.tests.seconds, hello.reference) == (900, 180, None)
    options = {"timeout_multiplier": 2, "agent_network": False}
    project.experiment(benchmark="tasks", filter_tags=["system"], benchmark_options=options)
    (task,) = load().tasks
    assert (task.id, task.timeout_seconds, task.allowed_hosts) == ("fix-permissions", 1800, ())
    assert (task.workspace.stack.online, task.grader.online) == (False, True)


def test_a_dataset_in_a_repository_and_as_windows_saves_it(project, load):
    harbor(project, "a", "task.name = 'org/named'\nmetadata.difficulty = 'hard'")
    project.experiment(benchmark="tasks/a", filter_difficulty=["hard"])
    (clean,) = load().tasks
    assert (clean.id, clean.prompt) == ("named", "a")
    repository = project.folder / "forge/org/sets"
    folder = shutil.copytree(project.folder / "tasks/a", repository / "one/cache/0123")
    for path in (folder / "task.toml", folder / "instruction.md"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    script = (
        "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git rev-parse @"
    )
    commit = subprocess.check_output(script, shell=True, cwd=repository, text=True).strip()
    project.experiment(benchmark="harbor", dataset=f"github:org/sets@{commit}/one", git_url="forge")
    assert task_key(load().tasks[0]) == task_key(clean)

    project.write("tasks/a/tests/expected", "1")
    project.experiment(benchmark="tasks")
    assert task_key(load().tasks[0]) != task_key(clean)


def test_compose_files(project, load):
    more = """\
    links: ['db:sql']
    entrypoint: []
    deploy: {resources: {limits: {memory: 1.5G}}}
  db:
    image: ${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}
    container_name: data
    command: sh -c 'echo $$A ${B:-${C:-c}}'
    env_file: db.env
    environment: {ON: true, PORT: 5432, HOME: }
    ports: ['5432:5432']
    volumes: [/data, '${T_BENCH_TASK_LOGS_PATH}:/out']
    healthcheck: {test: ready, interval: 1m30s, retries: 5}
"""
    files = {"docker-compose.yaml": TB_COMPOSE + more, "db.env": "A='a b'"}
    terminal_bench(project, "a", "instruction: a", files=files)
    project.experiment(benchmark="tasks")
    client, db = load().tasks[0].workspace.stack.services
    assert (client.after, client.entrypoint, client.memory_mb) == (("db",), (), 1536)
    assert (db.image, db.build, db.aliases) == (None, client.build, ("data", "sql"))
    assert db.command == ("sh", "-c", "echo $A c")
    assert dict(db.env) == {"A": "a b", "ON": "true", "PORT": "5432"}
    assert db.health == Health(("/bin/sh", "-c", "ready"), interval=90, retries=5)
    assert db.volumes == (Volume("db-data", "/data"), Volume(client.volumes[0].name, "/out"))


@pytest.mark.parametrize(
    ("log", "results"),
    [
        ("PASSED t.py::a", {}),
        ("PASSED t.py::z\n== Short test summary info ==\n", {}),
        (
            "= short test summary info =\nPASSED t.py::A::a\nSKIPPED [1] t.py:3: why\n"
            "XPASS t.py::b\nFAILED t.py::c[x - y] - assert 0\nPASSED t.py::d\nERROR t.py::d\n= 1 =",
            {"A::a": 1, "[1] t.py:3: why": 1, "b": 0, "c[x - y]": 0, "d": 0},
        ),
    ],
)
def test_pytest_summaries(log, results):
    assert PARSERS["pytest"](log) == results


def test_rewards(project, load):
    for name, content in {
        "reward.txt": (b"", b"nan", b"1e999", b"yes"),
        "reward.json": (b"1", b"{}", b'{"a": "1"}', b'{"a": NaN}', b"\xff"),
    }.items():
        for each in content:
            with pytest.raises(ValueError):
                parse_reward(name, each)
    harbor(project, "a")
    options = {"reward_key": "b", "reward_range": [-1, 3]}
    project.experiment(benchmark="tasks", benchmark_options=options)
    grader = load().tasks[0].grader
    assert grader.files == ("reward.txt",)
    grades = [
        grader.judge(parse_reward("reward.json", b'{"reward": 3, "b": 0}')),
        grader.judge(parse_reward("reward.txt", b" 3\r\n")),
    ]
    assert [(grade.passed, grade.score) for grade in grades] == [(False, 0.25), (True, 1)]


def test_heredocs():
    text, files = heredocs.rewrite(
        'SHELL ["bash", "-c"]\nRUN <<-EOF\n\ta\n\tEOF\nRUN echo $((1<<N)) && \\\n  b\n'
        "RUN a && \\\n  cat <<'X' >f\n$y\nX\nCOPY --chown=1 <<\"X\" /f\n$y\nX\n"
    )
    assert text.splitlines()[1:] == [
        r'RUN ["bash", "-c", "a\n"]',
        "RUN echo $((1<<N)) && \\",
        "  b",
        r"""RUN ["bash", "-c", "a && \\\n  cat <<'X' >f\n$y\nX\n"]""",
        "COPY --chown=1 .liftbench-heredocs/0 /f",
    ]
    assert list(files.values()) == [b"$y\n"]
    assert heredocs.needs_buildkit("COPY <<X /f\n$y\nX") == "COPY <<"


def test_a_verifier_waits_its_turn_for_a_sandbox_as_other_tests_do():
    assert Rewards(Script(("true",)), None, online=False).needs.sandbox
