"""What `init --repo` writes: a project's first config.yaml and Dockerfile."""

import json
import re
import textwrap
from pathlib import Path

from liftbench.core.errors import UsageError
from liftbench.features.repository.project import BERBENCH_FOLDER, OUR_FOLDER
from liftbench.features.repository.starter.detection import Stack, detect
from liftbench.features.repository.starter.remotes import Remote, find_remote, repository_root

_NEXT = """\
Next:
  liftbench task harvest    make and validate tasks from merged changes
  liftbench task list       see what it found"""


def start(folder: Path, remote_name: str | None, image: str | None) -> list[str]:
    """Write the files that are missing. Returns the lines to tell the user."""
    if image is not None and not re.fullmatch(r"\w[\w./:@-]*", image):
        raise UsageError(f"--image: {image!r} is not the name of an image")
    root = repository_root(folder)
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
    remote, stack = find_remote(root, remote_name), detect(root)
    return [
        f"Remote: {remote.describe() if remote else 'none, so prompts come from git alone'}",
        f"Language: {stack.language.name}. Test runner: {stack.runner or 'unknown'}.",
        *stack.notes,
        _write(config, _config(remote, stack)),
        _write(dockerfile, stack.language.dockerfile(image)),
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


def _config(remote: Remote | None, stack: Stack) -> str:
    source = [f"  {key}: {_scalar(value)}" for key, value in (remote.keys() if remote else [])]
    lines = [
        "# Where pull requests and their issues are looked up. provider is github or gitlab.",
        *(["source:", *source] if source else ["source: {}"]),
        "",
        "# The environment in Docker.",
        f"dockerfile: {OUR_FOLDER}/Dockerfile",
        "",
        "environment:",
        "  # The environment for `--sandbox local`. These steps run once, with network, in a",
        "  # checkout of some past commit. $PREFIX is a new Python venv, first on PATH.",
        "  setup:",
    ]
    for step in stack.language.local_steps:
        lines += [f"    # {step.purpose}", "    - |", textwrap.indent(step.script, " " * 6)]
    lines += [
        "  # Commits in which these files are equal share an environment.",
        "  dependency_files:",
        *(f"    - {_scalar(glob)}" for glob in stack.language.dependency_files),
        "",
        "verify:",
        *([f"  runner: {stack.runner}"] if stack.runner else []),
    ]
    if stack.command:
        lines += ["  # {tests} is what a change touches.", f"  command: {_scalar(stack.command)}"]
    return "\n".join(lines) + "\n"


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"(?!(?:true|false|null)$)[a-z][\w./-]*", text, re.IGNORECASE)
    return text if is_plain else json.dumps(text, ensure_ascii=False)
