"""`init --repo`: detects a repository's language, test runner and forge, and writes its project."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from liftbench.core.errors import UsageError, suggest
from liftbench.core.yaml_values import yaml_value
from liftbench.features.repository.forges.forge import split_remote
from liftbench.features.repository.harvest.git import usual_remote
from liftbench.features.repository.languages import GO, NODE, RUST, LanguageSetup, python
from liftbench.features.repository.project import BERBENCH_FOLDER, OUR_FOLDER
from liftbench.graders.runners.invocations import runner_of_package
from liftbench.graders.runners.runner import json_object

_NEXT = """\
Next:
  liftbench task harvest    make and validate tasks from merged changes
  liftbench task mutate     make more by putting faults into the code
  liftbench task list       see what there is"""
_MAX_READ_BYTES = 2**20
_MAX_TEST_FILES_READ = 20
_SUFFIXES = {
    "Python": (".py",),
    "Node": (".js", ".jsx", ".ts", ".tsx", ".mjs", ".cjs", ".mts", ".vue", ".svelte"),
    "Go": (".go",),
    "Rust": (".rs",),
}
_MANIFESTS = {
    "Python": ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "manage.py"),
    "Node": ("package.json",),
    "Go": ("go.mod",),
    "Rust": ("Cargo.toml",),
}
_PYTHON_SETTINGS = re.compile(
    r"pyproject\.toml|setup\.(?:py|cfg)|tox\.ini|noxfile\.py|Makefile|.*requirements.*\.(?:txt|in)"
)
_OTHER_FORGES = re.compile(r"bitbucket|codeberg|gitea|forgejo|sr\.ht$|azure\.com$")


@dataclass(frozen=True)
class TestSetup:
    """The language and test runner that were detected in a repository."""

    language: LanguageSetup
    runner: str | None
    command: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Remote:
    name: str
    provider: str | None = None
    host: str = ""
    owner: str = ""
    repo: str = ""
    is_guess: bool = False

    def keys(self) -> list[tuple[str, str]]:
        values = (self.provider, self.host, self.owner, self.repo, self.name)
        names = ("provider", "host", "owner", "repo", "remote")
        return [(name, value) for name, value in zip(names, values, strict=True) if value]

    def describe(self) -> str:
        if not self.provider:
            return f"{self.name} is not on GitHub or GitLab, so prompts come from git alone"
        check = "; a guess, so check source.provider" if self.is_guess else ""
        return f"{self.name}, {self.host}/{self.owner}/{self.repo} ({self.provider}{check})"


def start(folder: Path, remote_name: str | None, image: str | None) -> list[str]:
    """Writes the project's config.yaml and Dockerfile if missing. Returns what to tell the user."""
    if image is not None and not re.fullmatch(r"\w[\w./:@-]*", image):
        raise UsageError(f"--image: {image!r} is not the name of an image")
    root = Path(git(folder, "rev-parse", "--show-toplevel"))
    config, dockerfile = root / OUR_FOLDER / "config.yaml", root / OUR_FOLDER / "Dockerfile"
    if (root / BERBENCH_FOLDER).is_dir() and not config.exists():
        found = f"{root / BERBENCH_FOLDER} works in place"
        if remote_name or image:
            raise UsageError(f"{found}, so --remote and --image have nothing to set; edit it")
        return [f"{found}, so nothing was written.", _NEXT]
    for path, option, value in ((config, "--remote", remote_name), (dockerfile, "--image", image)):
        if value and path.exists():
            raise UsageError(f"{path} exists, so {option} has nothing to set; edit or delete it")
    if config.exists() and dockerfile.exists():
        return [f"Kept {config}.", f"Kept {dockerfile}.", _NEXT]
    remote, setup = find_remote(root, remote_name), detect(root)
    return [
        f"Remote: {remote.describe() if remote else 'none, so prompts come from git alone'}",
        f"Language: {setup.language.name}. Test runner: {setup.runner or 'unknown'}.",
        *setup.notes,
        _write(config, _config(remote, setup)),
        _write(dockerfile, setup.language.dockerfile(image)),
        _NEXT,
    ]


def _write(path: Path, content: str) -> str:
    if path.exists() or path.is_symlink():
        return f"Kept {path}."
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(content)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None
    return f"Wrote {path}."


def _config(remote: Remote | None, setup: TestSetup) -> str:
    source = [f"  {key}: {yaml_value(value)}" for key, value in (remote.keys() if remote else [])]
    lines = [
        "# Where pull requests and their issues are looked up. provider is github or gitlab.",
        *(["source:", *source] if source else ["source: {}"]),
        "",
        "# The environment in Docker.",
        f"dockerfile: {OUR_FOLDER}/Dockerfile",
        "",
        "environment:",
        "  # The environment for `--sandbox local`. `liftbench task preset` prints its steps.",
        "  # before_setup and after_setup add shell steps to them, and setup replaces them.",
        f"  preset: {setup.language.name.lower()}",
        "",
        "verify:",
        *([f"  runner: {setup.runner}"] if setup.runner else []),
    ]
    if setup.command:
        lines += [
            "  # {tests} is what a change touches.",
            f"  command: {yaml_value(setup.command)}",
        ]
    return "\n".join(lines) + "\n"


def detect(root: Path) -> TestSetup:
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = [path for path in listed.split("\0") if "node_modules/" not in path]
    sizes = {name: sum(path.endswith(ends) for path in paths) for name, ends in _SUFFIXES.items()}
    declared = [name for name, files in _MANIFESTS.items() if set(files).intersection(paths)]
    # Only a Python project is recognised without a manifest.
    if not declared and not 0 < sizes["Python"] == max(sizes.values()):
        raise UsageError(
            f"{root} has no pyproject.toml, package.json, go.mod or Cargo.toml at its top. "
            "For other projects, write .liftbench/config.yaml as in docs/repository.md"
        )
    name = max(declared, key=sizes.__getitem__, default="Python")
    if name == "Python":
        setup = _python(root, paths)
    elif name == "Node":
        setup = _node(root)
    else:
        setup = TestSetup(GO, "go") if name == "Go" else TestSetup(RUST, "cargo")
    notes = [f"It also has {other}, which is not set up." for other in declared if other != name]
    return replace(setup, notes=(*setup.notes, *notes))


def _read(path: Path) -> str:
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            return file.read(_MAX_READ_BYTES).decode("utf-8-sig", "replace")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None


def _python(root: Path, paths: Sequence[str]) -> TestSetup:
    settings = "".join(_read(root / path) for path in paths if _PYTHON_SETTINGS.fullmatch(path))
    if "django" in _read(root / "tests/runtests.py"):
        return TestSetup(python(), "django", "python tests/runtests.py {tests}")
    if "pytest" in settings or any(re.search(r"(?:conftest\.py|pytest\.ini)$", p) for p in paths):
        return TestSetup(python("pytest"), "pytest")
    if "manage.py" in paths:
        return TestSetup(python(), "django")
    if script := next((path for path in paths if re.fullmatch(r"[\w.-]+/manage\.py", path)), None):
        return TestSetup(
            python(), "django", f"python {shlex.quote(script)} test --noinput {{tests}}"
        )
    tests = [path for path in paths if re.search(r"(?:^|/)test[^/]*\.py$", path)]
    text = "\n".join(_read(root / path) for path in tests[:_MAX_TEST_FILES_READ])
    if "TestCase" in text and not re.search(r"^def test|\bpytest\b", text, re.MULTILINE):
        return TestSetup(python(), "unittest")
    return TestSetup(python("pytest"), "pytest")


def _node(root: Path) -> TestSetup:
    if not (manifest := json_object(text := _read(root / "package.json"))) and text.strip() != "{}":
        raise UsageError(f"{root / 'package.json'} is not a JSON object")
    if found := runner_of_package(manifest):
        return TestSetup(NODE, *found)
    note = "Only an exit code will be known, unless verify.command writes JUnit XML to {report}."
    return TestSetup(NODE, None, "npm test", (note,))


def git(folder: Path, *args: str) -> str:
    try:
        done = subprocess.run(["git", *args], cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError("init --repo needs git, which is not on PATH") from None
    if done.returncode:
        why = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise UsageError(f"{folder}: {why.removeprefix('fatal: ')}")
    return done.stdout.decode(errors="surrogateescape").removesuffix("\n")


def find_remote(root: Path, name: str | None) -> Remote | None:
    names = git(root, "remote").splitlines()
    if name and name not in names:
        hint = suggest(name, names) if names else "it has none"
        raise UsageError(f"--remote: {root} has no remote '{name}'; {hint}")
    name = name or usual_remote(names)
    return _parsed(name, git(root, "remote", "get-url", "--", name), root) if name else None


def _parsed(name: str, url: str, root: Path) -> Remote:
    address, path = split_remote(url) or ("", "")
    host, (owner, _, repo) = address.partition("://")[2], path.rpartition("/")
    if not host or _OTHER_FORGES.search(host):
        return Remote(name)
    # Strips an ssh alias for a second account, such as github.com-work.
    host = re.sub(r"^(git(?:hub|lab)\.com)-[\w-]+$", r"\1", host)
    named = next((each for each in ("github", "gitlab") if each in host), None)
    looks_like_gitlab = "/" in owner or (root / ".gitlab-ci.yml").exists()
    provider = named or ("gitlab" if looks_like_gitlab else "github")
    return Remote(name, provider, host, owner, repo, is_guess=not named)
