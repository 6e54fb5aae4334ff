"""From a real git history, and stand-ins for its forge, to task folders."""

import base64
import json
import os
import shutil
import time

import pytest
from support.forges import Forge, PullRequest, Repo
from support.model import fault

from liftbench.features.repository.forges.forge import HostedRepository, find_site
from liftbench.features.repository.forges.tokens import forge_access
from liftbench.features.repository.harvest.paths import Roles, compile_globs
from liftbench.features.repository.harvest.prompts import closed_issues
from liftbench.features.repository.project import load_project
from liftbench.features.repository.project_schema import SourceKeys
from liftbench.features.repository.task_files import read_task, write_validation

TOKEN = "dummy-token-0123456789"
ISSUE = ("Totals are a cent short", "Half a cent is lost.\r\n<!-- Describe the bug. -->")
FIX = {
    "shop.py": "def total(price):\n    return round_half_up(price * 100)\n",
    "tests/test_shop.py": "def test_total():\n    assert total(0.005) == 1\n",
}


def work(name):
    return {f"{name}.py": name, f"tests/test_{name}.py": name}


@pytest.fixture
def repo(project):
    repo = Repo(project.folder)
    repo.commit("Start", {"shop.py": "def total(price):\n    return int(price * 100)\n"})
    return repo


@pytest.fixture
def forge():
    with Forge() as server:
        yield server


@pytest.fixture
def github(project, repo, forge):
    repo.git("remote", "add", "origin", f"http://me:{TOKEN}@{forge.host}/acme/shop.git")
    project.write(".liftbench/config.yaml", {"source": {"provider": "github"}})
    return forge


@pytest.fixture
def gitlab(project, repo, forge):
    source = {"provider": "gitlab", "host": forge.url, "owner": "acme/team", "repo": "shop"}
    project.write(".liftbench/config.yaml", {"source": source})
    return forge


@pytest.fixture
def scan(project):
    def scan(*args):
        found = json.loads(project.cli("task", "scan", "--json", *args).stdout)
        return {each["id"]: each for each in found["candidates"] + found["rejected"]}

    return scan


@pytest.fixture
def create(project):
    def create(*args):
        result = project.cli("task", "create", *args)
        name = result.stdout.split()[2]
        return read_task(load_project(project.folder, or_defaults=True).tasks_folder / name), result

    return create


def test_every_style_of_landing_is_one_change(repo, scan, create):
    repo.git("switch", "-qc", "topic")
    repo.commit("Add the source (#90)", {"a.py": "a"})
    repo.commit("Add its test\n\nFixes #3\nSigned-off-by: A", {"tests/test_a.py": "a"})
    repo.git("switch", "-q", "main")
    before_merge = repo.commit("Squashed (#2)", work("b"))
    repo.merge("topic", "Merge pull request #1 from someone/topic\n\nSupport a")
    before_rebase = repo.commit("Pushed", work("c"))
    repo.commit("Rebased source", {"d.py": "d"}, written=repo.now - 99)
    rebased = repo.commit("Rebased test", {"tests/test_d.py": "d"}, later=0, written=repo.now - 99)
    found = scan("--no-api")
    assert [(name, each["style"]) for name, each in found.items()][:4] == [
        ("1", "merge"),
        ("2", "squash"),
        (rebased[:12], "rebase"),
        (before_rebase[:12], "commit"),
    ]
    assert (found["1"]["base_commit"], found["1"]["issues"]) == (before_merge, ["#3"])
    assert found[rebased[:12]]["base_commit"] == before_rebase
    assert list(scan("--limit", "1")) == [rebased[:12]]
    assert scan("--since", "2030-01-01") == {}
    task, result = create("1", "--no-api")
    assert task.prompt == "Support a\n\nAdd the source\n\nAdd its test\n"
    assert b"b.py" not in task.reference_patch
    assert "only a description of the fix, from the commit message" in result.stderr


def test_changes_on_a_lasting_branch_are_found_one_by_one(repo, scan):
    repo.git("switch", "-qc", "stable")
    repo.commit("First (#1)", work("a"))
    repo.git("switch", "-qc", "topic")
    repo.commit("Second", work("b"))
    repo.merge("topic", "Second (#2)", into="stable")
    repo.git("switch", "-q", "main")
    repo.commit("Third (#3)", work("c"))
    repo.merge("main", "Catch up (#4)", into="stable")
    repo.merge("stable", "Merge pull request #5 from acme/stable")
    assert [name for name, each in scan().items() if "score" in each] == ["3", "2", "1"]


def test_each_rejected_change_has_its_reason(project, repo, scan):
    repo.commit("Source (#1)", {"a.py": "a"})
    repo.commit("Tests (#2)", {"tests/test_a.py": "a", "CHANGES.md": "a"})
    repo.commit("Docs (#3)", {"docs/a.rst": "a"})
    repo.commit("Removal (#4)", {"a.py": None, "tests/test_a.py": None})
    repo.commit("Nothing \x1b[2J (#5)", {})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.head()},vendor")
    repo.commit("Submodule (#6)", {"tests/test_b.py": "b"})
    assert [each["reason"] for each in scan().values()] == [
        *("submodule", "no_code", "tests_removed", "no_code"),
        *("only_tests", "no_tests", "first_commit"),
    ]
    shown = project.cli("challenge", "scan").stdout
    assert "7 changes: 0 candidates, 7 rejected" in shown and "\x1b" not in shown
    assert "changes no tests" in project.cli("task", "create", "1", code=2).stderr
    assert "tests but no source" in project.cli("task", "create", "#2", code=2).stderr
    assert "may be unmerged" in project.cli("task", "create", "99", code=2).stderr


def test_patches_are_exact_whatever_the_files_and_the_settings(project, repo, create):
    moved = "line\n\n" * 20
    odd = ['tests/a b\t"ü\n*.py', os.fsdecode(b"caf\xe9.py"), ":(top)-x.py"]
    base = repo.commit("More", {"old.py": moved, "link": "x", "dir": "x", "gap.py": "a\n\nb\n"})
    (project.folder / "link").unlink()
    (project.folder / "link").symlink_to("shop.py")
    repo.git("add", "link")
    repo.git("rm", "-q", "dir")
    files = {"old.py": None, "tests/new.py": moved, "dir/x.py": "x", "gap.py": "a\n\nc\n"}
    files |= dict.fromkeys(odd, b"diff --git a/x b/x\r\n\xe9")
    files |= {"tests/logo.png": b"\0\xff" * 99, "tests/test_b.py": "open('samples/one.json')"}
    fix = repo.commit("Odd (#1)", {**files, "samples/one.json": "{}"})
    fix_paths = ["old.py", "link", "dir", "gap.py", *odd[1:]]
    diff = ("--literal-pathspecs", "diff", "--binary", "--no-renames", base, fix)
    expected = repo.git(*diff, "--", *fix_paths)
    settings = (
        "[diff]\nnoprefix\nsuppressBlankEmpty\nexternal=false\n[core]\nabbrev=20\nquotePath=no\n"
    )
    project.write("../home/.gitconfig", settings + "[color]\nui=always\n[log]\nshowSignature\n")
    repo.git("config", "diff.suppressBlankEmpty", "true")
    project.write(".git/info/attributes", "* -diff\n")
    project.env |= {"GIT_DIFF_OPTS": "-u0", "GIT_DIR": "elsewhere"}

    def state():
        return {p: p.read_bytes() for p in project.folder.rglob("*") if p.is_file()}

    before = state()
    task, _ = create("1")
    assert {p: data for p, data in state().items() if ".liftbench" not in p.parts} == before
    assert task.reference_patch == expected
    assert task.protected_paths == ("samples/one.json", "tests/")
    repo.git("read-tree", base)
    for patch in (task.tests_patch, task.reference_patch):
        repo.git("apply", "--cached", stdin=patch)
    assert repo.git("write-tree") == repo.git("rev-parse", f"{fix}^{{tree}}")


def test_noise_and_submodules_are_in_neither_patch(project, repo, create):
    patterns = {"test_patterns": ["check/**"], "noise_patterns": ["NEWS"]}
    project.write(".ber/bench/config.yaml", {"harvest": patterns})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.head()},vendor")
    repo.commit("Fix (#1)", {"a.py": "a", "check/a": "a", "NEWS": "a", ".ber/answer": "a"})
    task, result = create("1")
    assert task.file.parts[-3:] == ("challenges", "1", "challenge.yaml")
    assert (task.tests_patch + task.reference_patch).count(b"diff --git") == 2
    assert "the submodule vendor is in neither patch" in result.stderr


def test_clones_that_lack_something_say_so(project, repo, scan, tmp_path):
    for number in (1, 2, 3):
        repo.commit(f"Fix (#{number})", {name: text * number for name, text in FIX.items()})
    repo.git("config", "uploadpack.allowFilter", "true")
    for name, option in (("shallow", "--depth=2"), ("partial", "--filter=blob:none")):
        repo.git("clone", "-q", option, repo.folder.as_uri(), tmp_path / name)
    project.folder = tmp_path / "shallow" / "tests"
    assert [each.get("reason") for each in scan().values()] == [None, "shallow"]
    project.cli("task", "create", "3")
    for number in (1, 2):
        assert "git fetch --unshallow" in project.cli("task", "create", number, code=2).stderr
    project.folder = tmp_path / "partial"
    assert scan()["2"]["source_lines"] is None
    assert "partial clone" in project.cli("task", "create", "2", code=2).stderr


def test_no_repository_no_commits_and_sha256(project, create):
    assert "not inside a git repository" in project.cli("task", "scan", code=2).stderr
    repo = Repo(project.folder, "--object-format=sha256")
    assert "no commits yet" in project.cli("task", "scan", code=2).stderr
    repo.commit("Start", {})
    fix = repo.commit("Fix", FIX)
    assert create("HEAD")[0].fix_commit == fix
    assert "exists already" in project.cli("task", "create", fix, code=2).stderr
    assert "neither a pull" in project.cli("task", "create", "--", "--all", code=2).stderr


def test_the_prompt_is_the_issue_without_the_way_to_the_fix(project, repo, github, create):
    fix = repo.commit("Round halves up (#7)", FIX)
    body = "<!-- Such as: fixes #1 -->\nFixes #5 and closes #6. See #4."
    github.pulls = {7: PullRequest(fix, body=body), 6: PullRequest(fix, title="Another try")}
    leaks = (
        f"\nSee {github.url}/acme/shop/pull/7, #7, {fix[:9]}: `return round_half_up(price * 100)`"
    )
    github.issues = {1: ("No", ""), 4: ("No", ""), 5: (ISSUE[0], ISSUE[1] + leaks)}
    github.authorization = f"Bearer {TOKEN}"
    project.env |= {"GH_ENTERPRISE_TOKEN": TOKEN, "GH_HOST": github.host}
    task, result = create(f"{github.url}/acme/shop/pull/7/files")
    assert task.prompt == (
        "# Totals are a cent short\n\nHalf a cent is lost.\n\n"
        "See [redacted], [redacted], [redacted]: `[redacted]`\n"
    )
    assert (task.prompt_source, task.issues) == ("issue", (f"{github.url}/acme/shop/issues/5",))
    assert task.pull_request == f"{github.url}/acme/shop/pull/7"
    assert TOKEN not in result.text + task.file.read_text()
    shutil.rmtree(task.folder)
    github.pulls[7] = PullRequest(fix, closes=[4])
    assert create("7")[0].prompt == "# No\n"


@pytest.mark.parametrize("provider", ["github", "gitlab"])
def test_a_forge_knows_the_commits_of_a_rebase(request, repo, scan, create, provider):
    forge = request.getfixturevalue(provider)
    base = repo.commit("Earlier", work("a"))
    subjects = ["One", "Two", "Three"]
    for subject, files in zip(subjects, [{"b.py": "b"}, {"c.py": "c"}, FIX], strict=True):
        fix = repo.commit(subject, files)
    forge.pulls = {1: PullRequest("0" * 40), 2: PullRequest(base, subjects=["Earlier"])}
    forge.pulls[7] = PullRequest(fix, body="Closes #5", subjects=subjects)
    forge.issues = {5: ISSUE}
    found = scan()["7"]
    assert (found["style"], found["base_commit"], found["issues"]) == ("rebase", base, ["#5"])
    task, _ = create("7")
    assert (task.base_commit, task.fix_commit, task.prompt_source) == (base, fix, "issue")
    assert create(base)[0].pull_request.endswith("/2")
    forge.requests.clear()
    assert "7" not in scan("--no-api") and not forge.requests


def test_gitlab_says_which_issues_a_merge_request_closes(project, repo, gitlab, create):
    fix = repo.commit("Fix (#5)\n\nSee merge request acme/team/shop!7", FIX)
    gitlab.pulls = {7: PullRequest(fix, closes=[3, 4, 5])}
    gitlab.issues = {3: ("A", None), 4: ("B", "b"), 5: ("C", "c")}
    gitlab.authorization = f"Bearer {TOKEN}"
    project.env |= {"GITLAB_TOKEN": TOKEN, "GITLAB_HOST": gitlab.url}
    task, _ = create(f"{gitlab.url}/acme/team/shop/-/merge_requests/7")
    assert task.prompt == "# A\n\n# B\n\nb\n\n# C\n\nc\n"


def test_without_an_issue_the_prompt_is_called_what_it_is(project, repo, github, create):
    github.pulls = {7: PullRequest(repo.commit("Fix (#7)", FIX), body="Use rounding.\n- [x] Tests")}
    task, result = create("7")
    assert (task.prompt, task.prompt_source) == (
        "# Round halves up\n\nUse rounding.\n",
        "pull_request",
    )
    assert "only a description of the fix, from the pull request (no issue is" in result.stderr
    shutil.rmtree(task.folder)
    strict = {"source": {"provider": "github"}, "harvest": {"prompt_source": "issue"}}
    project.write(".liftbench/config.yaml", strict)
    assert "7 has no prompt" in project.cli("task", "create", "7", code=2).stderr


def test_pull_requests_that_cannot_be_used(project, repo, github):
    github.pulls = {1: PullRequest(repo.head(), merged=False), 2: PullRequest("1" * 40)}
    for target, message in {
        "1": "is open and not merged",
        "2": "not in this clone; run `git fetch`",
        "3": "has no pull request 3; if it is private, set GH_ENTERPRISE_TOKEN and GH_HOST=",
        f"{github.url}/other/shop/pull/2": "but this repository is acme/shop",
        f"{github.url}/acme/shop/issues/2": "not the address of a pull request",
    }.items():
        assert message in project.cli("task", "create", target, code=2).stderr
    assert not (project.folder / ".liftbench/tasks").exists()


def test_a_token_goes_only_to_its_own_host(project, repo, github):
    project.env |= dict.fromkeys(["GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN"], TOKEN)
    project.cli("task", "create", "7", code=2)
    assert {sent for _, sent in github.requests} == {None}
    github.authorization = "Bearer another"
    assert "if it is private, set" in project.cli("task", "scan").stderr
    project.env["GH_HOST"] = github.host
    with Forge() as other:
        github.faults = [(302, {"Location": f"{other.url}/x"}, "")]
        assert "not followed" in project.cli("task", "create", "7", code=2).stderr
        assert not other.requests
    refusal = project.cli("task", "create", "7", code=2).text
    assert "refuses the token (401)" in refusal and TOKEN not in refusal


@pytest.mark.parametrize(
    ("provider", "url", "variables", "is_sent"),
    [
        ("github", "https://github.com", {"GITHUB_TOKEN": TOKEN}, True),
        ("github", "http://github.com", {"GITHUB_TOKEN": TOKEN}, False),
        ("github", "https://github.com", {"GH_ENTERPRISE_TOKEN": TOKEN, "GH_HOST": "git.example"}, False),
        ("github", "https://git.example", {"GITHUB_TOKEN": TOKEN, "GITHUB_SERVER_URL": "https://git.example"}, True),
        ("gitlab", "https://gitlab.com", {"GITLAB_TOKEN": TOKEN}, True),
        ("gitlab", "https://gitlab.example", {"GITLAB_TOKEN": TOKEN}, False),
        ("gitlab", "https://gitlab.com", {"GITLAB_TOKEN": TOKEN, "GITLAB_HOST": "gitlab.example"}, False),
    ],
)  # fmt: skip
def test_whose_token_it_is(monkeypatch, tmp_path, provider, url, variables, is_sent):
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), **variables})
    assert bool(forge_access(HostedRepository(provider, url, "a/b")).authorization) == is_sent


def test_short_rate_limits_are_waited_out_and_long_ones_explained(project, repo, github, create):
    github.pulls = {7: PullRequest(repo.commit("Fix (#7)", FIX))}
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
    github.faults = [(403, spent, {"message": "API rate limit exceeded"})] * 2
    assert "reached its rate limit" in project.cli("task", "create", "7", code=2).stderr
    result = project.cli("task", "scan")
    assert "from git alone" in result.stderr and "1 candidate," in result.stdout
    github.faults = [(200, {}, "<html>Log in</html>")]
    assert "as its API would" in project.cli("task", "create", "7", code=2).stderr
    renamed = {"Location": f"{github.url}/api/v3/repos/acme/shop/pulls/7"}
    github.faults = [(429, {"Retry-After": 0}, ""), (301, renamed, "")]
    assert "limits the rate of requests; waiting" in create("7")[1].stderr


@pytest.mark.parametrize(
    ("tracker", "message", "key"),
    [
        ({"kind": "jira", "url": "/jira/browse/{id}"}, "SHOP-12: round UTF-8 prices", "SHOP-12"),
        ({"kind": "trac", "url": "/trac/ticket/{id}"}, "Fixed #12 -- Rounded. Refs #11.", "12"),
        ({"kind": "trac", "url": "/trac", "ref_patterns": [r"T(\d+)"]}, "Round (T12)", "12"),
    ],
)
def test_tickets(project, repo, forge, create, tracker, message, key):
    tracker = {**tracker, "url": forge.url + tracker["url"]}
    project.write(".liftbench/config.yaml", {"harvest": {"issue_tracker": tracker}})
    project.env |= {"JIRA_API_TOKEN": TOKEN, "JIRA_EMAIL": "me", "JIRA_HOST": forge.host}
    forge.issues = {key: ("Größe", 'Two\r\n"lines"'), "11": ("No", "")}
    assert create(repo.commit(message, FIX))[0].prompt == '# Größe\n\nTwo\n"lines"\n'
    basic = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    assert [sent for _, sent in forge.requests] == [basic if tracker["kind"] == "jira" else None]


def test_lint_and_list(project, repo, create):
    repo.git("remote", "add", "origin", "git@git.example:acme/shop.git")
    repo.commit("Fix (#7)", FIX)
    task, _ = create("7", "--no-api")
    innocent = f"Not #77, &#7;, acme/shopping or deadbeef. {FIX['tests/test_shop.py']}"
    leaky = f"See https://github.com/a/b/pull/1.\nPR 7 in acme/shop\ng{task.base_commit[:7]} git.example\n"
    task.prompt_file.write_text(innocent + leaky)
    shown = project.cli("task", "lint", code=1).stdout
    assert "prompt.md:4: the pull request's number: PR 7" in shown and "5 leaks" in shown
    project.cli("task", "lint", "7", "--fix")
    redacted = "See [redacted].\n[redacted] in [redacted]\n[redacted] [redacted]\n"
    assert task.prompt_file.read_text() == innocent + redacted
    assert "0 leaks" in project.cli("task", "lint").stdout
    assert "has no task '8'" in project.cli("task", "lint", "8", code=2).stderr
    write_validation(task, {"at": "2030-01-01"})
    project.write(".liftbench/tasks/broken/task.yaml", "source: {}")
    listed = project.cli("task", "list")
    assert "commit message  Not #77" in listed.stdout and "broken  unreadable" in listed.stdout
    assert "source.base_commit is missing" in listed.stderr


def test_names_that_an_agent_could_only_guess(project, repo, create):
    repo.commit("Elsewhere", {"other.py": "old_helper = 1"})
    source = "def new_tax(dry_run, rate_table):\n    unused_name = old_helper  # in_comment\n"
    test = "new_tax(dry_run=old_helper)\nrate_table = 1\nimport taxes\nin_comment()\n"
    repo.commit("Add a --dry-run (#7)", {"taxes.py": source, "tests/test_tax.py": test})
    task, result = create("7")
    assert "the hidden tests use new_tax, taxes, which neither" in result.stderr
    task.prompt_file.write_text("Add `taxes.new_tax(dry_run)`.")
    assert "hidden tests" not in project.cli("task", "lint").stderr


def test_a_model_writes_the_prompt_only_where_there_is_no_issue(
    project, repo, github, model, create
):
    github.pulls = {7: PullRequest(repo.commit("Fix (#7)", FIX))}
    github.pulls[8] = PullRequest(repo.commit("More (#8)", work("a")), body="Fixes #5")
    github.issues = {5: ISSUE}
    flags = ("--write-prompt", "-m", "openai-compatible/m", "--base-url", model.url)
    assert create("8", *flags)[0].prompt_source == "issue" and not model.requests
    model.script = lambda request: fault(400)
    assert "wrote no prompt" in project.cli("task", "create", "7", *flags, code=3).stderr
    model.script = lambda request: "# Cents\n\nWrite `return round_half_up(price * 100)`, as in #7."
    task, result = create("7", *flags)
    assert task.prompt == "# Cents\n\nWrite `[redacted]`, as in [redacted].\n"
    assert task.prompt_source == "model" and "model-written" in result.stdout
    assert "total(0.005)" in model.requests[-1].prompt
    assert "go together" in project.cli("task", "create", "7", "-m", "m", code=2).stderr


@pytest.mark.parametrize(
    ("role", "paths"),
    [
        ("test", "tests/data/a.md pkg/a_test.go pkg/testdata/x lib/a.spec.ts a/__snapshots__/b conftest.py"),
        ("test", "src/test/java/A.java testing/a.py pkg/test/test_a.py test/helper.py"),
        ("source", "src/click/testing.py django/test/client.py numpy/testing/a.py latest.py pkg/prompt.md"),
        ("aside", "CHANGES.rst docs/conf.py .github/workflows/test.yml pkg/README.md uv.lock"),
    ],
)  # fmt: skip
def test_roles_of_files(project, repo, load, role, paths):
    project.write("tests/test_a.py", "")
    roles = Roles(load_project(or_defaults=True))
    assert [path for path in paths.split() if roles[path] != role] == []


def test_globs():
    globs = compile_globs(["tests/**", "**/*_test.go", "*.{snap,[ch]}", "./top", "a(+["])
    assert all(map(globs.fullmatch, ["tests/a/b", "a_test.go", "x/a.snap", "a.c", "top/x", "a(+["]))
    assert not any(map(globs.fullmatch, ["x/tests/a", "a_test.got", "x/top", "tests"]))


@pytest.mark.parametrize(
    ("remote", "source", "site"),
    [
        ("git@github.com:a/b.js.git", {}, ("github", "https://github.com", "a/b.js")),
        ("ssh://git@gitlab.example:2222/a/b/c.git", {}, ("gitlab", "https://gitlab.example", "a/b/c")),
        ("https://x:secret@git.example:8443/a/b/", {"host": "git.example"}, (None, "https://git.example:8443", "a/b")),
        ("https://x.example/gitlab/a/b", {"host": "x.example/gitlab"}, ("gitlab", "https://x.example/gitlab", "a/b")),
        ("work:a/b", {"host": "github.com", "owner": "c"}, ("github", "https://github.com", "c/b")),
        ("/srv/git/a/b", {}, None),
    ],
)  # fmt: skip
def test_remotes(remote, source, site):
    assert find_site(SourceKeys(**source), remote) == (site and HostedRepository(*site))


def test_only_closing_references_count():
    text = (
        "Fixes: #1, #2 and c/d#3. See #4. prefix #5. **Resolves** GH-6\n"
        "closes https://github.com/a/b/issues/7, fixes https://x.example/a/b/issues/8"
    )
    found = closed_issues(text, HostedRepository("github", "https://github.com", "a/b"))
    assert found == [("a/b", 1), ("a/b", 2), ("c/d", 3), ("a/b", 6), ("a/b", 7)]
