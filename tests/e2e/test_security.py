"""docs/security.md, held with dummy secrets and a canary file in the test's own folder."""

import asyncio
import base64
import io
import json
import re
import shutil
import tarfile
from dataclasses import replace
from urllib.parse import quote

import pytest
from support.exports import everything_in, export_everything
from support.folders import harbor
from support.kinds import FORMAT1, PNG
from support.model import Say, call, fault, steps
from support.project import sloppy
from support.swe import git, small_row, write_rows

from liftbench.sandboxes import Settings, history
from liftbench.sandboxes.docker.archive import Archive
from liftbench.sandboxes.scratch import Scratch
from liftbench.servers.secrets import without_secrets

WORDS = "the canary's words"


@pytest.fixture
def canary(project):
    """A file of the user's. Its folder must end the test as it began."""
    path = project.write("../home/private/canary.txt", WORDS).resolve()
    yield path
    assert {each: each.read_text() for each in path.parent.iterdir()} == {path: WORDS}


def link(project, name, target):
    path = project.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
    return path


def test_a_planted_secret_is_in_no_stored_byte(project, model, command, bubblewrap):
    kinds = "provider variable header env flag url agent install pre body proxy database"
    planted = {kind: f"dummy-{kind}-value" for kind in kinds.split()}
    planted |= {"quoted": 'dummy-"é"/+value', "bare": "dummy_0aB1cD2eF3gH4iJ5kL6m"}
    said = " ".join([*planted.values(), quote(planted["quoted"], safe="")])
    project.write(".env", f"SITE_TOKEN={planted['variable']}\n")
    project.env["OPENAI_COMPATIBLE_API_KEY"] = planted["provider"]
    project.env["PIP_EXTRA_INDEX_URL"] = f"http://me:{planted['proxy']}@127.0.0.1/simple"
    server = sloppy(
        *("--token", planted["flag"], "${SITE_TOKEN}", planted["bare"]),
        *("--header", f"Authorization: Bearer {planted['header']}"),
        f"pg://me:{planted['url']}@db/x",
        env={"API_KEY": planted["env"], "DB_PASSWORD": planted["quoted"]},
        setup_command=f"true --token {planted['install']}",
    )
    tells = """tell='import json, os; print(json.dumps(dict(os.environ)))'
        python3 -c "$tell" | tee "$LIFTBENCH_HANDOVER/$AGENT_KEY.txt" /dev/stderr left.txt"""
    own_env = {
        "AGENT_KEY": planted["agent"],
        "OTHER_KEY": planted["quoted"],
        "DATABASE": f"pg://me:{planted['database']}@db/x",
    }
    step = {"name": "a", "agent": "tells", "options": {"pre": [f"true --key {planted['pre']}"]}}
    arms = {
        "served": {"mcp_servers": {"s": server}},
        "refused": {"options": {"extra_body": {"api_key": planted["body"]}}},
        "flow": {"agent": "flow", "env": own_env},
    }
    agents = {"tells": {"command": ["sh", "-c", tells]}, "flow": {"steps": [step]}}
    project.experiment(arms=arms, agents=agents, max_concurrent=1)
    meanwhile = {}

    def script(request):
        if not request.tools:
            return fault(400, said)
        if not request.results:
            calls = [("getenv", {"name": "API_KEY"}), (planted["env"], {said: said})]
            return Say(said, calls, thinking=said)
        for path in [*project.state.glob("live/*"), *project.state.glob("*-wal")]:
            meanwhile[path.suffix] = path.read_bytes()
        return f"{said} 42"

    model.script = script
    result = project.run("-vv", code=3)
    assert model.requests[0].headers["authorization"] == f"Bearer {planted['provider']}"
    assert sorted(meanwhile) == [".jsonl", ".sqlite-wal"]
    assert project.state.stat().st_mode & 0o777 == 0o700
    places = {
        **meanwhile,
        "terminal": result.text.encode(),
        "store": everything_in(project.state),
        "exports": export_everything(project, command),
    }
    for place, content in places.items():
        assert b"[secret]" in content, place
        assert set(re.findall(rb"dummy[-_].{0,12}", content)) == set(), place


def test_an_arm_may_have_the_name_of_a_password(project, command):
    server = sloppy("postgresql://postgres:postgres@db/x")
    project.experiment(arms={"baseline": {}, "postgres": {"mcp_servers": {"postgres": server}}})
    result = project.run()
    assert result.trials("postgres")[0]["servers"]["postgres"]["connected"]
    assert b":postgres@" not in export_everything(project, command)
    assert "postgres" in command("report", "out.json").stdout


@pytest.mark.parametrize(
    ("word", "is_secret"),
    [
        ("ghp_0aB1cD2eF3gH4iJ5kL6mN7", True),
        ("0123456789abcdef0123456789abcdef", True),
        ("0123456789abcdef0123456789abcdef01234567", False),  # A commit.
        ("3f2b8c1e-7a4d-4e0b-9c55-0d1e2f3a4b5c", False),
        ("claude-sonnet-4-5-20250929", False),
        ("internationalizationsettings", False),
        ("data/0aB1cD2eF3gH4iJ5kL6mN7.db", False),
    ],
)
def test_a_bare_argument_that_looks_like_a_token(word, is_secret):
    assert without_secrets([word]) == ["[secret]" if is_secret else word]


def test_a_forges_password_is_not_kept_with_its_clone(project, load, tmp_path):
    write_rows(project, small_row(project))
    forge = f"file://me:dummy-forge-value@localhost{project.folder}/forge"
    project.write("liftbench.yaml", {"dataset": "rows.jsonl", "git_url": forge, "agent": "noop"})
    experiment = load()
    assert "dummy-forge-value" in experiment.execution.secrets
    settings = Settings(Scratch(), project.state, environ=project.env)
    checkout = experiment.tasks[0].workspace.recipe.checkout
    asyncio.run(history.export(checkout, tmp_path / "work", settings))
    assert (tmp_path / "work/sums.py").exists() and list(
        project.state.glob("repositories/*/config")
    )
    git(forge_folder := project.folder / "forge/acme/sums", "commit", "--allow-empty", "-qm", "new")
    newer = replace(checkout, commit=git(forge_folder, "rev-parse", "HEAD").strip())
    asyncio.run(history.export(newer, tmp_path / "newer", settings))
    assert not re.search(b"dummy.forge", everything_in(project.state, tmp_path / "work"))


def test_a_tasks_variables_are_secrets_and_it_gets_no_others(project, load, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", "dummy-site-value")
    harbor(project, "a", "verifier.env.K = '${JUDGE_KEY}'")
    options = {"variables": {"JUDGE_KEY": "dummy-judge-value"}}
    project.experiment(benchmark="tasks", benchmark_options=options)
    experiment = load()
    assert "dummy-judge-value" in experiment.execution.secrets and "dummy" not in str(
        experiment.outputs.settings
    )

    project.write("rows.jsonl", json.dumps({"question": "${SITE_TOKEN}", "answer": 1}))
    project.benchmark(dataset="rows.jsonl")
    project.experiment()
    assert load().tasks[0].prompt == "${SITE_TOKEN}"


def test_what_leaves_a_trial_stays_in_its_folders(project, model, command, bubblewrap, canary):
    climb = "../" * 20 + str(canary.parent / "new")
    plant = f"""ln -s {canary} link.txt; ln -s {canary.parent} folder; ln -s {canary} "$HOME/link"
        ln -s {canary} "$LIFTBENCH_HANDOVER/link.txt"; ln -s {canary.parent} check.sh
        echo note >"$LIFTBENCH_HANDOVER/note.txt"; cat link.txt folder/* || true"""
    project.write("check.sh", "cat link.txt folder/*; echo new >folder/new; echo new >link.txt")
    project.benchmark(
        rows=[{"id": f"/{climb}", "question": "q"}],
        workspace=True,
        evaluation_type="script",
        evaluation_script="sh check.sh",
        evaluation_files=["check.sh"],
    )
    agents = {"flow": {"steps": [{"name": "a", "agent": "builtin"}]}}
    project.experiment(sloppy(), agent="flow", agents=agents)
    image = {"type": "image", "mimeType": f"image/{climb}", "data": PNG.partition(",")[2]}
    calls = [
        *call("returns", result={"content": [image]}).calls,
        *call("cat", path="/sandbox/work/link.txt").calls,
        *call("put", path="/sandbox/work/folder/new", content="new").calls,
        *call("shell", command="cat link.txt; echo new >link.txt").calls,
    ]
    model.script = steps(call("shell", command=plant), Say(calls=calls), "done")

    trial = project.run().trial
    assert trial["reason"] == "tests_failed" and len(trial["calls"]) == 1 + len(calls)
    assert list(trial["steps"][0]["handover"]) == ["note.txt"]
    seen = everything_in(project.state) + export_everything(project, command)
    assert WORDS.encode() not in seen and WORDS not in model.requests[-1].text
    names = [path.name for path in (project.state / "artifacts").iterdir()]
    assert names and all(re.fullmatch(r"[0-9a-f]{32}(\.\w+)?", name) for name in names)


def test_a_run_from_someone_else_reads_and_writes_nothing_else(project, command, canary):
    theirs = shutil.copytree(FORMAT1 / "run", project.folder / "theirs")
    climb = "../" * 20 + str(canary.parent / "new")
    _, *others = sorted(theirs.glob("artifacts/*"))
    for path in [*others, *theirs.glob("logs/*guess*")]:
        link(project, path, canary)
    results = json.loads((theirs / "results.json").read_bytes())
    results["metadata"] |= {"run": climb, "artifacts": str(canary.parent)}
    first, second, *_ = results["trials"]
    kept = next(path.name for path in theirs.glob("artifacts/*") if not path.is_symlink())
    handover = {climb: kept, str(canary): kept, "a": str(canary), "b": f"{kept}/{climb}"}
    first |= {"task": climb, "steps": [{"name": climb, "agent": "a", "handover": handover}]}
    size = dict.fromkeys(("bytes", "files", "added", "removed"), 1)
    second |= {"work": "../" * 20 + str(canary), "patch": size}
    project.write("theirs/results.json", results)

    seen = export_everything(project, command, "theirs")
    shown = command("report", "trial", f"{second['task']}/{second['arm']}", "theirs").stdout
    assert WORDS.encode() not in seen and WORDS not in shown

    link(project, "made/run/report.md", canary)
    again = ("report", "theirs", "--output-dir", "made/run")
    assert "not an earlier output" in command(*again, code=2).stderr
    link(project, "made/run/report.md", canary.with_name("new"))
    assert "a link leads" in command(*again, code=3).stderr
    link(project, "made/site/badge.svg", canary.with_name("new"))
    assert "by a link" in command("publish", "theirs", "--site", "made/site", code=2).stderr


@pytest.mark.parametrize(
    "config", [{"dataset": "${SITE_TOKEN}.jsonl"}, {"benchmark": "theirs/bench.yaml"}]
)
def test_predictions_from_someone_else_bring_no_settings(project, command, monkeypatch, config):
    monkeypatch.setenv("SITE_TOKEN", "dummy-site-value")
    project.write("theirs/config.json", config)
    project.write("theirs/a.jsonl", json.dumps({"instance_id": "a", "model_patch": ""}))
    said = command("grade", "theirs/a.jsonl", code=2).stderr
    assert "config.json names a variable, or a benchmark" in said and "dummy" not in said


def test_a_workspace_follows_links_only_beside_its_benchmark(project, load, refusal, canary):
    project.benchmark(workspace="start")
    project.experiment()
    link(project, "start/data.csv", project.write("shared/data.csv", "a,b"))
    assert load().tasks[0].workspace.files == {"data.csv": b"a,b"}
    for target in (canary, project.write(".env", "SITE_TOKEN=dummy-site-value")):
        link(project, "start/notes.txt", target)
        assert "notes.txt leads out of" in refusal()


def test_a_repository_task_has_no_link_out(project, command, canary):
    shutil.copytree(FORMAT1 / "task", project.folder / ".liftbench/tasks/1")
    project.write(".liftbench/config.yaml", "")
    git(project.folder, "init", "-q")
    link(project, ".liftbench/tasks/1/proof.json", canary.with_name("new"))
    said = command("task", "validate", "1", "--sandbox", "local", code=2).text
    assert "proof.json leads out of" in said


def published(project):
    """The folder `tasks`, as a dataset on a forge."""
    folder = shutil.copytree(project.folder / "tasks", project.folder / "forge/a/b", symlinks=True)
    for step in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "a"]):
        git(folder, *step)
    return f"github:a/b@{git(folder, 'rev-parse', 'HEAD').strip()}"


def test_a_downloaded_dataset_names_no_file_of_the_users(project, load, refusal, canary):
    photo = project.write("photo.png", base64.b64decode(PNG.partition(",")[2]))
    rows = json.dumps({"question": "q", "answer": "A", "options": ["a", "b"], "id": "1",
                       "question_type": "multiple-choice", "image_1": str(photo)})  # fmt: skip
    local = project.write("tasks/own/rows.jsonl", rows)
    link(project, "tasks/linked/rows.jsonl", canary)
    harbor(project, "harbor/a")
    link(project, "tasks/harbor/a/tests/python", canary)
    link(project, "tasks/stray/a", project.folder / "tasks/harbor/a")
    source = published(project)
    project.experiment(benchmark="mmmu", git_url="forge")
    assert load(dataset=local).tasks[0].images
    assert "lies outside the dataset" in refusal(dataset=f"{source}/own/rows.jsonl")
    assert "leads out of" in refusal(dataset=f"{source}/linked/rows.jsonl")
    assert "leads out of" in refusal(benchmark="gsm8k", dataset=f"{source}/harbor")
    assert "leads out of" in refusal(benchmark="harbor", dataset=f"{source}/stray")

    (task,) = load(benchmark="harbor", dataset=f"{source}/harbor").tasks
    ((tests, _),) = task.grader.tests.files
    with Archive(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.tree(tests.path, "tests", lambda path: False)
    assert WORDS.encode() not in packed.getvalue()
    packed.seek(0)
    with tarfile.open(fileobj=packed) as tar:
        assert tar.getmember("tests/python").issym()


def test_a_task_folder_gets_no_file_of_the_host(project, refusal, canary):
    compose = "environment/docker-compose.yaml"
    reaches = {
        "mount": {"volumes": [f"{canary.parent}:/x"]},
        "home": {"volumes": ["~/private:/x"]},
        "climb": {"volumes": ["../../../../home/private:/x"]},
        "linked": {"volumes": ["./link:/x"]},
        "variables": {"env_file": "link/canary.txt"},
        "context": {"build": "link"},
        "dockerfile": {"build": {"context": ".", "dockerfile": str(canary)}},
    }
    for name, service in reaches.items():
        harbor(project, name, files={compose: {"services": {"main": service}}})
        link(project, f"tasks/{name}/environment/link", canary.parent)
    for name in ("instruction.md", "task.toml", "solution/solve.sh", compose):
        harbor(project, folder := re.sub(r"\W", "-", name))
        link(project, f"tasks/{folder}/{name}", canary)
    volume = {"driver_opts": {"type": "none", "o": "bind", "device": str(canary.parent)}}
    harbor(project, "volume", files={compose: {"services": {"main": {}}, "volumes": {"v": volume}}})
    project.experiment(benchmark="tasks")
    first, *lines, _ = refusal().splitlines()
    assert first == "12 tasks cannot be run:"
    assert all("outside the task's folder" in line or "driver_opts" in line for line in lines)
