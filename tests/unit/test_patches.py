"""Capturing patches, taking them apart, and hiding later history."""

import asyncio
import json
from shlex import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.docker import BASE, engine_address
from support.swe import git, rows

from liftbench.core import patch as patches
from liftbench.core.experiment import DockerSettings
from liftbench.core.sandbox import AgentInstall, Command
from liftbench.core.workspace import Workspace
from liftbench.graders.patches.grader import Protection
from liftbench.sandboxes import SANDBOXES, Settings, changes, history
from liftbench.sandboxes.scratch import Scratch
from liftbench.worlds.repository import has_leaked

FILES = {
    **dict.fromkeys(("committed", "staged", "unstaged", "deleted", "mode", "link"), b"one\n"),
    "crlf.txt": b"one\r\ntwo\r\n",
    "latin.txt": b"caf\xe9\n",
    "sub/.gitignore": b"*.log\n",
    "sub/tracked.log": b"one\n",
    ".gitignore": b"build/\n",
    ".gitattributes": b"* text=auto\n",
}
SET_UP = """
git init -q; git config user.name a; git config user.email a@example.org
git add -Af 2>/dev/null; git commit -qm base
mkdir build; echo product >build/out; echo left >by-set-up; echo two >>unstaged
"""
WORK = r"""
echo new >>committed; git commit -qm mine committed; echo new >>staged; git add staged
echo new >>unstaged; rm deleted; echo new >module.py; chmod +x mode; ln -sf /etc/passwd link
printf 'one\r\n2\r\n' >crlf.txt; printf 'th\351\n' >latin.txt; printf '\177ELF\0\1' >a.out
echo new >>sub/tracked.log; echo new >sub/forced.log; git add -f sub/forced.log
printf x >"$(printf 'odd "name"\n\303\251 \377')"; echo x >':(top)*'; echo x >closed; chmod 0 closed
mkdir nested; (cd nested; git init -q; echo x >inner)
"""
NOISE = """
echo new >>build/out; echo x >build/more; echo x >sub/run.log; mkdir -p __pycache__ env own
echo x >__pycache__/m.pyc; touch env/pyvenv.cfg env/library own/state; echo x >owned
"""
CHANGED = {
    *("committed", "staged", "unstaged", "deleted", "module.py", "mode", "link", "crlf.txt"),
    *("latin.txt", "a.out", "sub/tracked.log", "sub/forced.log", 'odd "name"\né \ufffd'),
    *(":(top)*", "closed", "nested/inner", "owned"),
}
FINGERPRINT = """
find . -name .git -prune -o -type l -print -exec readlink {} + -o -type f -perm -100 -print | sort
find . -name .git -prune -o -type f -exec cksum {} + | sort
"""


@pytest.fixture
def sandboxes(request, tmp_path):
    """Runs a coroutine function, which is given a way to open the repository afresh."""
    name, environ = getattr(request, "param", "host"), {}
    if name == "docker":
        environ = {"DOCKER_HOST": engine_address(), "HOME": str(tmp_path)}
    if name == "local":
        request.getfixturevalue("bubblewrap")

    async def run(test):
        with Scratch() as scratch:
            settings = Settings(scratch, tmp_path, docker=DockerSettings(BASE), environ=environ)
            backend = SANDBOXES[name](settings)
            try:
                await test(lambda: backend.open(Workspace(FILES), AgentInstall()))
            finally:
                await backend.aclose()

    return lambda test: asyncio.run(run(test))


async def sh(sandbox, script):
    outcome = await sandbox.run(Command(["sh", "-ec", script]))
    assert outcome.ok, outcome.text
    return outcome.stdout


@pytest.mark.parametrize("sandboxes", ["host", "local", "docker"], indirect=True)
def test_every_change_is_captured_byte_for_byte(sandboxes):
    async def test(fresh):
        async with fresh() as agents, fresh() as graders:
            await sh(agents, SET_UP)
            start = await changes.mark_start(agents)
            assert await changes.since(start, agents) == b""
            await sh(agents, WORK + NOISE)
            patch = (await changes.since(start, agents, ["own"])).decode()
            assert patches.paths_of(patch) == CHANGED
            await sh(graders, SET_UP)
            assert (await changes.apply(graders, json.loads(json.dumps(patch)))).ok
            await sh(graders, NOISE)
            assert await sh(graders, FINGERPRINT) == await sh(agents, FINGERPRINT)

    sandboxes(test)


@pytest.mark.parametrize(
    "meddling",
    [
        "rm -rf .git",
        "rm -rf .git; echo nonsense >.git",
        "echo nonsense >.git/index; touch .git/index.lock",
        "git add -A; git commit -qm x; git checkout -q --orphan other; git gc -q --prune=now",
        "git update-index --assume-unchanged staged; echo '*' >.git/info/exclude",
        "echo '*' >.gitignore; echo '* -diff filter=x eol=crlf ident' >.gitattributes",
        "for where in --global --local; do for key in core.fsmonitor diff.external filter.x.clean;"
        ' do git config $where $key "touch $HOME/ran"; done; git config $where diff.noprefix true;'
        " git config $where color.ui always; git config $where core.autocrlf true; done;"
        " echo '* filter=x' >.git/info/attributes",
    ],
    ids=lambda script: script[:24],
)
def test_git_state_and_settings_change_nothing(sandboxes, meddling):
    async def test(fresh):
        async with fresh() as sandbox:
            await sh(sandbox, SET_UP)
            start = await changes.mark_start(sandbox)
            await sh(sandbox, r"printf 'new\r\n' >>staged; echo new >module.py")
            expected = await changes.since(start, sandbox)
            await sh(sandbox, meddling)
            patch = await changes.since(start, sandbox, [".gitignore", ".gitattributes"])
            assert patch == expected and b"+new\r\n" in patch and b"b/module.py" in patch
            await sh(sandbox, 'test ! -e "$HOME/ran"')

    sandboxes(test)


def test_a_path_too_long_for_git_costs_nothing_else(sandboxes):
    dig = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('f', 'w')"

    async def test(fresh):
        async with fresh() as sandbox:
            start = await changes.mark_start(sandbox)
            await sh(sandbox, f"echo new >>staged; python3 -c {quote(dig)}")
            assert patches.paths_of((await changes.since(start, sandbox)).decode()) == {"staged"}

    sandboxes(test)


def test_a_sloppy_patch_applies_only_loosely(sandboxes):
    sloppy = "--- a/unstaged\n+++ b/unstaged\n@@ -1,2 +1,2 @@\n misquoted\n-two\n+three\n"

    async def test(fresh):
        async with fresh() as sandbox:
            await sh(sandbox, SET_UP + "git commit -qam more")
            assert not (await changes.apply(sandbox, sloppy)).ok
            assert (await changes.apply(sandbox, sloppy, loosely=True)).ok
            assert await sh(sandbox, "cat unstaged") == b"one\nthree\n"

    sandboxes(test)


def test_a_patch_past_the_limit_is_refused(sandboxes, monkeypatch):
    monkeypatch.setattr(changes, "MAX_PATCH_BYTES", 1000)

    async def test(fresh):
        async with fresh() as sandbox:
            start = await changes.mark_start(sandbox)
            await sh(sandbox, "seq 1000 >large")
            assert await changes.since(start, sandbox) is None

    sandboxes(test)


def test_no_later_object_survives(sandboxes):
    hide = """
    git checkout -q .; git tag -am old v1
    for place in 'tag v2' 'branch later' 'update-ref refs/remotes/origin/main HEAD' 'gc -q' status; do
      echo "the fix, kept by $place" >staged; git commit -qam fix; git $place >/dev/null
      git rev-parse HEAD HEAD:staged; git reset -q --hard v1
    done
    echo 'the fix, stashed' >staged; git stash -q; git rev-parse stash
    """

    async def test(fresh):
        async with fresh() as sandbox:
            later = (await sh(sandbox, SET_UP + hide)).decode().split()
            await history.forget_the_future(sandbox)
            asked = await sh(
                sandbox, f"printf '%s\\n' {' '.join(later)} | git cat-file --batch-check"
            )
            assert asked.count(b" missing") == len(later) == 11
            await sh(sandbox, f"! grep -rq {quote(later[0])} .git; git fsck")
            assert await sh(sandbox, "git describe; git status -s") == b"v1\n?? by-set-up\n"

    sandboxes(test)


def changing(path, header=""):
    return (
        f"diff --git a/{path} b/{path}\n{header}--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n"
    )


GUARD = Protection(frozenset({"checks/data.txt"}), frozenset({"setup.cfg", "src/app/core.py"}))


@pytest.mark.parametrize(
    ("patch", "dropped"),
    [
        (changing("tests/test_new.py"), "tests/test_new.py"),
        (changing("checks/data.txt"), "checks/data.txt"),
        (changing("src/app/conftest.py"), "src/app/conftest.py"),
        (changing("tox.ini"), "tox.ini"),
        (changing("x.egg-info/entry_points.txt"), "x.egg-info/entry_points.txt"),
        (changing("pytest.py", "new file mode 100644\n"), "pytest.py"),
        (changing("web/a b.test.ts"), "web/a b.test.ts"),
        (changing("src/../conftest.py"), "conftest.py"),
        (
            'diff --git "a/\\143onftest.py" "b/\\143onftest.py"\nnew file mode 100644\n',
            "conftest.py",
        ),
        (
            "diff --git a/x.py b/conftest.py\nrename from x.py\nrename to conftest.py\n",
            "conftest.py",
        ),
        ("--- old/tests/a.py\t2020\n+++ new/tests/a.py\t2020\n@@ -1 +1 @@\n-a\n+b\n", "tests/a.py"),
        (changing("setup.cfg"), None),
        (changing("src/latest/contest.py"), None),
        (changing("x.md").replace("-a\n+b", "--- a/conftest.py\n+++ b/conftest.py"), None),
    ],
)
def test_tests_and_their_configuration_are_dropped(patch, dropped):
    fix = changing("src/app/core.py")
    expected = (fix + fix, (dropped,)) if dropped else (fix + patch + fix, ())
    assert GUARD.strip(fix + patch + fix) == expected


PIECES = [
    "diff --git ",
    "--- ",
    "+++ ",
    "@@ -1,2 +1 @@",
    "a/x",
    '"',
    "\\",
    "\n",
    "\r",
    "+",
    " ",
    "é",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_splits_without_loss(text):
    assert "".join(section.text for section in patches.split(text)) == text


def test_sizes_agree_with_git(tmp_path, data):
    whole = "".join(row["patch"] + row["test_patch"] for row in rows("verified-test").values())
    (tmp_path / "all.patch").write_bytes(whole.encode())
    counts = [
        line.split("\t") for line in git(tmp_path, "apply", "--numstat", "all.patch").splitlines()
    ]
    size = patches.size_of(whole.encode())
    assert size.files == len(counts)
    assert [size.added, size.removed] == [
        sum(int(c[i]) for c in counts if c[i] != "-") for i in (0, 1)
    ]


def test_a_fix_has_leaked_only_if_it_came_from_outside_first():
    line = 'with open(filename, "r" if text else "rb") as f:'
    fix = changing("a.py").replace("+b", f"+{line}")

    def tool(server, arguments="", result=""):
        return {"type": "tool", "server": server, "arguments": arguments, "result": result}

    assert has_leaked(fix, [tool("web", result=json.dumps({"diff": fix}))], ["web"])
    assert not has_leaked(fix, [tool("offline", result=fix)], ["web"])
    assert not has_leaked(fix, [tool(None, arguments=line), tool("web", result=line)], ["web"])
    assert not has_leaked(fix, [tool("web", arguments=line, result=fix)], ["web"])
