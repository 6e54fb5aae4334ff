"""The Action, the plugin, `skill install`, the install script and the npm launcher."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support.clis import DRIVERS, share_download, turns
from support.model import Say, call
from support.project import BIN, REPOSITORY, require

import liftbench

PLUGIN = REPOSITORY / "src/liftbench/plugin"
SKILLS = {f"liftbench-{name}" for name in ("run", "config", "swe-lite", "harvest")}
ACTION = YAML(typ="safe").load(REPOSITORY / "action.yml")

# Installing for real takes a minute. This records what pip is asked for.
PYTHON = """#!/bin/sh
case $3 in
venv) mkdir "$4/bin"; cp "$0" "$4/bin/python";;
pip)
  echo "$@" >> "$HOME/asked"
  [ ! -e "$HOME/offline" ] || exit 1
  printf '#!/bin/sh\\nprintf "<%%s>" "$@"; [ "$1" = --version ] || exit 7' > "${0%/*}/liftbench"
  chmod +x "${0%/*}/liftbench";;
esac
"""


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def shell(project, *argv, code=0, **env):
    done = subprocess.run(
        argv, cwd=project.folder, env=project.env | env, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def act(project, code, **inputs):
    """The Action's last step as a runner starts it. Returns its log, summary and outputs."""
    defaults = {name: each.get("default", "") for name, each in ACTION["inputs"].items()}
    given = {name.replace("_", "-"): value for name, value in inputs.items()}
    assert set(given) <= set(defaults)
    summary, outputs = project.write("summary", ""), project.write("outputs", "")
    done = shell(
        project,
        *("bash", "-eo", "pipefail", "-c", ACTION["runs"]["steps"][-1]["run"]),
        code=code,
        LIFTBENCH_INPUTS=json.dumps(defaults | given),
        LIFTBENCH_PYTHON=str(BIN / "python"),
        GITHUB_ACTION_PATH=str(REPOSITORY),
        GITHUB_STEP_SUMMARY=str(summary),
        GITHUB_OUTPUT=str(outputs),
    )
    assert not done.stderr
    pairs = (line.split("=", 1) for line in outputs.read_text().splitlines())
    return done.stdout, summary.read_text(), dict(pairs)


def test_the_action_writes_the_summary_and_fails_on_a_gate(project, model):
    project.experiment(api_key_env="OPENAI_API_KEY")
    model.script = lambda request: Say("13")
    log, summary, outputs = act(
        project,
        1,
        fail_under="0.5",
        output_dir="my $(results)",
        extra_args="--prompt '$(touch made) {problem_statement}'\n-v",
        openai_api_key="dummy-provider-key",
    )
    folder = project.folder / "my $(results)"
    assert outputs == {"results-path": str(folder), "exit-code": "1"}
    assert summary.startswith("**A gate failed.") and "passed 0 of 1" in summary
    assert summary.endswith((folder / "report.md").read_text())
    assert {"results.json", "report.html", "junit.xml"} <= names_in(folder)
    (request,) = model.requests
    assert request.prompt.startswith("$(touch made) ") and not (project.folder / "made").exists()
    assert request.headers["authorization"] == "Bearer dummy-provider-key"
    assert "dummy-provider-key" not in log + summary
    assert re.fullmatch(r"::stop-commands::(\w+)\n.*passed.*\n::\1::\n::error .*", log, re.DOTALL)

    log, summary, outputs = act(project, 2, config="missing.yaml", output_dir="my $(results)")
    assert "there is no experiment file missing.yaml" in log
    assert "nothing was spent" in summary and "passed" not in summary
    assert "No closing quotation" in act(project, 2, extra_args="--prompt 'open")[0]


def test_actionlint_accepts_the_action_and_the_workflows(project):
    require(actionlint := shutil.which("actionlint"), "actionlint")
    # It reads an action only through a workflow that uses it from the same repository.
    (project.folder / ".git").mkdir()
    shutil.copy(REPOSITORY / "action.yml", project.folder)
    shutil.copytree(REPOSITORY / ".github", project.folder / ".github")
    example = (REPOSITORY / "examples/ci/github.yml").read_text()
    example = example.replace(f"OWNER/liftbench@v{liftbench.__version__}", "./")
    project.write(".github/workflows/example.yml", example)
    shell(project, actionlint)
    project.write(".github/workflows/example.yml", example.replace("fail-on:", "fail:"))
    assert 'input "fail" is not defined' in shell(project, actionlint, code=1).stdout


def test_no_input_is_part_of_a_script_and_the_versions_agree():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]
    for manifest in (REPOSITORY / "package.json", PLUGIN / ".claude-plugin/plugin.json"):
        assert json.loads(manifest.read_text())["version"] == liftbench.__version__


def test_claude_code_loads_the_plugins_skills(project, model, bubblewrap):
    share_download(project, "claude-code")
    DRIVERS["claude-code"].experiment(project, sandbox="local", options={"plugins": [str(PLUGIN)]})
    model.script = turns(call("Skill", skill="liftbench:liftbench-run"), Say("42"))
    assert project.run().trial["status"] == "passed"
    assert set(re.findall(r"liftbench:(liftbench-[a-z-]+)", model.requests[0].text)) == SKILLS
    assert "# Run an experiment" in model.requests[-1].text


def test_skill_install_keeps_what_the_user_edited(project):
    project.cli("skill", "install")
    folder = project.folder / ".claude/skills"
    assert names_in(folder) == SKILLS
    edited = project.write(folder / "liftbench-run/SKILL.md", "mine")
    shutil.rmtree(folder / "liftbench-config")
    assert "liftbench-run/SKILL.md was edited" in project.cli("skill", "install", code=2).stderr
    assert edited.read_text() == "mine" and not (folder / "liftbench-config").exists()
    project.cli("skill", "install", "--force")
    assert edited.read_text() == (PLUGIN / "skills/liftbench-run/SKILL.md").read_text()
    project.cli("skill", "install", "--user", "--agent", "Codex")
    assert names_in(Path(project.env["HOME"], ".agents/skills")) == SKILLS
    assert "cannot be written" in project.cli("skill", "install", "--dir", edited, code=2).stderr


@pytest.fixture
def asked(project, tmp_path):
    python = project.write("python", PYTHON)
    python.chmod(0o755)
    project.env["LIFTBENCH_PYTHON"] = str(python)
    return tmp_path / "home/asked"


def test_the_script_never_installs_a_bare_name_and_keeps_a_working_install(project, asked):
    script, home = REPOSITORY / "install.sh", asked.parent
    for source in ("liftbench", "liftbench==0.1.0", "--index-url=x", "liftbench.whl", "", "."):
        assert shell(project, "sh", script, source, code=2).stderr.startswith("Error: the")
    assert "name the source" in shell(project, "sh", "-c", f"sh < '{script}'", code=2).stderr
    assert "3.11 or later" in shell(project, "sh", script, code=2, LIFTBENCH_PYTHON="false").stderr
    assert not asked.exists()

    wheel = project.write("my wheels/liftbench-1-py3-none-any.whl", "")
    for source, requirement in (
        ([], f"{REPOSITORY}[a,b]"),
        (["my wheels/liftbench-1-py3-none-any.whl"], f"{wheel}[a,b]"),
        (["git+file:///copy@v1"], "liftbench[a,b] @ git+file:///copy@v1"),
    ):
        shell(project, "sh", script, *source, LIFTBENCH_EXTRAS="a, b")
        assert asked.read_text().endswith(f" {requirement}\n")
    (home / "offline").touch()
    shell(project, "sh", script, code=2)
    assert len(names_in(home / ".local/lib/liftbench")) == 1
    shell(project, home / ".local/bin/liftbench", "--version")

    theirs = project.write("other/bin/liftbench", "theirs")
    refused = shell(project, "sh", script, code=2, LIFTBENCH_PREFIX="other")
    assert "not installed by this script" in refused.stderr and theirs.read_text() == "theirs"


def test_the_launcher_installs_once_and_hands_on_arguments_and_the_exit_code(project, asked):
    link = project.folder / "linked-by-npm"
    link.symlink_to(
        REPOSITORY / json.loads((REPOSITORY / "package.json").read_text())["bin"]["liftbench"]
    )
    for _ in range(2):
        assert shell(project, link, "run", "two words", code=7).stdout == "<run><two words>"
    assert asked.read_text().count(f" {REPOSITORY}\n") == 1
