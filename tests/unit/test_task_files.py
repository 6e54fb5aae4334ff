"""A project's config.yaml and its task folders, in our layout and both of BERBench's."""

import dataclasses
import json

import pytest

from liftbench.core.errors import UsageError
from liftbench.features.repository.project import Defaults, find_project, load_project
from liftbench.features.repository.task_files import (
    RepositoryTask,
    load_task,
    read_task,
    task_ids,
    write_task,
    write_validation,
)

BASE = "0012345" + "6" * 33
HEADER = "apiVersion: bench.ber.run/v1alpha1\n"
MINIMAL = f"source:\n  base_commit: {BASE}\n"
CHALLENGE = f"""\
source:
  pull_request: https://github.com/acme/shop/pull/7
  issue: https://tickets.example/ticket/3
  base_commit: {BASE}
environment:
  image: shop
  build_args: {{PYTHON: 3.10}}
  setup: [make data]
timeout: 1h30m
verify:
  reward: exit_code
  guard: {{protect: [tests/], apply_patch: tests.patch}}
  script: [pytest -q]
harvest: {{at: 2026-08-01T10:43:20Z, prompt_source: pr_description, fix_commit: abcdef0, raw: {{issue: raw/i}}}}
validated: {{base_fail: true, gold_pass: true, tests_ran: 4}}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repo")

    def write(name, content):
        path = tmp_path / "repo" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def folder(write):
    for name in ("prompt.md", "issue.md", "tests.patch", "reference.patch", "gold.patch"):
        path = write(f".liftbench/tasks/7/{name}", name)
    return path.parent


def test_the_project_lies_over_the_users_settings(write):
    write(
        "../home/.config/ber/bench/config.yaml",
        "defaults: {attempts: 5, concurrency: 3, resources: {pids: 99}}\nagent: {allow_hosts: [a.example]}",
    )
    write(
        ".liftbench/config.yaml",
        "defaults: {attempts: 2, cell_timeout: 1m30s, resources: {memory: 4GiB}}\n"
        "agent: {allow_hosts: B.example}\nsource: {provider: '', host: git.example}\n"
        "environment: {setup: pip install ., dependency_files: ['*.toml']}\n"
        "verify: {runner: pytest, command: 'pytest {tests}'}\n",
    )
    project = load_project(write("src/deep/file", "").parent)
    assert project.defaults == Defaults(2, 3, 90, None, 4096, 99)
    assert project.allow_hosts == ("a.example", "b.example")
    assert (project.setup, project.dependency_files) == (("pip install .",), ("*.toml",))
    assert (project.runner, project.verify_command) == ("pytest", "pytest {tests}")
    assert project.dockerfile == project.root / ".liftbench/Dockerfile"
    assert project.warnings == ()


@pytest.mark.parametrize(
    ("config", "folders"),
    [
        ("# Nothing is set.\n", ("challenges", "experiments")),
        (HEADER + "kind: Project\n", ("tasks", "evaluations")),
    ],
)
def test_berbench_projects_work_in_place(write, config, folders):
    write(".ber/bench/config.yaml", config)
    project = load_project()
    assert (project.tasks_folder.name, project.evaluations_folder.name) == folders
    assert project.dockerfile == project.root / "Dockerfile.berbench"


def test_what_has_no_effect_is_named(write):
    write(".ber/bench/config.yaml", HEADER + "results: ~/r\ndocker:\n  image_mode: shared\n")
    write(".ber/bench/challenges/1/issue.md", "")
    warnings = "\n".join(load_project().warnings)
    for part in (
        ":2: results has",
        ":4: docker.image_mode",
        "challenges is",
    ):
        assert part in warnings


def test_the_search_stops_at_the_repository(write):
    write("../.liftbench/config.yaml", "")
    assert find_project() is None
    with pytest.raises(UsageError, match="init --repo"):
        load_project()
    assert task_ids(load_project(or_defaults=True)) == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("defaults:\n  cell_timeout: 20", ":2: defaults.cell_timeout must be a duration"),
        ("defaults:\n  cell_timeout: 1d2h", "must be a duration"),
        ("defaults: {resources: {memory: 512}}", "at least 64MiB"),
        ("harvest:\n  test_pattern: x", ":2: unknown key 'test_pattern'; did you mean 'test_patterns'"),
        ("harvest: {issue_tracker: {kind: jira, url: 'https://j/{id}', ref_patterns: 'A-1'}}", "one (group)"),
        ("harvest: {issue_tracker: {kind: jira, urll: x}}", "did you mean 'url'"),
        ("kind: Task", ":1: kind must be 'Project'"),
        ("apiVersion: v2", ":1: apiVersion must be"),
    ],
)  # fmt: skip
def test_a_bad_config_is_refused_with_its_place(write, config, message):
    write(".liftbench/config.yaml", config)
    with pytest.raises(UsageError) as caught:
        load_project()
    assert message in str(caught.value)


def test_a_challenge_reads_as_a_task(folder):
    (folder / "challenge.yaml").write_text(CHALLENGE)
    task = read_task(folder)
    assert (task.id, task.base_commit, task.fix_commit) == ("7", BASE, "abcdef0")
    assert (task.prompt, task.reference_patch) == ("issue.md", b"gold.patch")
    assert (task.verify_command, task.protected_paths) == ("pytest -q", ("tests/",))
    assert (task.timeout_seconds, task.build_args) == (5400, {"PYTHON": "3.10"})
    assert task.prompt_source == "pull_request"
    assert task.validation == {"base_failed": True, "reference_passed": True, "tests_ran": 4}
    assert ":6: environment.image has no effect" in task.warnings[0]
    write_validation(task, {"base_failed": False})
    assert task.file.read_text().endswith("raw/i}}\nvalidated:\n  base_fail: false\n")


@pytest.mark.parametrize("generation", ["liftbench", "g1", "g2"])
def test_a_written_task_reads_back(tmp_path, generation):
    task = RepositoryTask(
        id="7",
        folder=tmp_path / "tasks" / "7",
        base_commit=BASE,
        fix_commit="1234e56",
        prompt="Größe\n",
        prompt_source="model",
        tests_patch=b"a\r\n\xff",
        reference_patch=b"b",
        protected_paths=("tests/a b.py", "no"),
    )
    assert dataclasses.replace(write_task(task, generation), prompt_name="prompt.md") == task
    assert [each.name for each in task.folder.parent.iterdir()] == ["7"]
    with pytest.raises(UsageError, match="exists already"):
        write_task(task, generation)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (MINIMAL + "# mine", MINIMAL + "# mine\n@"),
        (MINIMAL + "...\n", MINIMAL + "@...\n"),
        ("validation:\n  old: [1,\n    2]\n\n# mine\n" + MINIMAL, "@\n# mine\n" + MINIMAL),
        ("\ufeff# é\n" + MINIMAL + "validation:\n  a: 1", "\ufeff# é\n" + MINIMAL + "@"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_proof_is_rewritten(folder, before, after, newline):
    (folder / "task.yaml").write_text(before, "utf-8", newline=newline)
    write_validation(read_task(folder), {"fingerprint": "1e5", "tests": ("a",)})
    expected = after.replace("@", "validation:\n  fingerprint: '1e5'\n  tests:\n    - a\n")
    assert (folder / "task.yaml").read_bytes() == expected.replace("\n", newline).encode()
    assert read_task(folder).validation == {"fingerprint": "1e5", "tests": ["a"]}
    write_validation(read_task(folder), {})
    assert read_task(folder).validation == {}


def test_a_proof_goes_into_json_too(folder):
    (folder / "task.yaml").write_text(json.dumps({"source": {"base_commit": BASE}}))
    write_validation(read_task(folder), {"base_failed": True})
    task = read_task(folder)
    assert (task.base_commit, task.validation) == (BASE, {"base_failed": True})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("task.yaml", "source: {base_commit: main}", "task.yaml:1: source.base_commit must be a commit's hash"),
        ("task.yaml", MINIMAL + "prompt: gone.md", "there is no file gone.md"),
        ("task.yaml", MINIMAL + "prompt: ../../config.yaml", "outside the task's folder"),
        ("task.yaml", MINIMAL + "verify: {comand: x}", "task.yaml:3: unknown key 'comand'; did you mean"),
        ("prompt.md", b"a\n\xe9", "prompt.md:2: not UTF-8"),
        ("prompt.md", " \n", "prompt.md: it is empty"),
    ],
)  # fmt: skip
def test_a_bad_task_is_refused_with_its_place(write, folder, name, content, message):
    write(".liftbench/config.yaml", "")
    write(folder / "task.yaml", MINIMAL)
    write(folder / name, content)
    with pytest.raises(UsageError) as caught:
        load_task(load_project(), "7")
    assert message in str(caught.value)
