"""A repository with its history up to one commit, and no object from after it."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import filelock

from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.text import slug
from liftbench.core.workspace import Checkout
from liftbench.sandboxes import Settings, files

_SECONDS = 1800
# Copying what the commit reaches leaves no branch, reflog, stash or loose object to overlook.
# Its tags stay, since builds take their version from them.
_COPY_HISTORY = """
copy_history() (
  source=$1 target=$3
  commit=$(git --git-dir="$source" rev-parse --verify "$2^{commit}")
  [ ${#commit} = 40 ] || export GIT_DEFAULT_HASH=sha256
  git init -q --bare --template= "$target"
  git --git-dir="$source" for-each-ref --merged "$commit" \
    --format='%(objectname) %(refname)' refs/tags >"$target/packed-refs"
  [ ! -f "$source/shallow" ] || cp "$source/shallow" "$target"
  export GIT_DIR="$target"
  echo "$source/objects" >"$target/objects/info/alternates"
  { echo "$commit"; cut -d' ' -f1 "$target/packed-refs"; } |
    git pack-objects -q --revs --window=0 "$target/objects/pack/pack" >/dev/null
  rm "$target/objects/info/alternates"
  git symbolic-ref HEAD refs/heads/main
  git update-ref refs/heads/main "$commit"
  git config core.bare false
  git config user.name agent
  git config user.email agent@localhost
)
"""
_FORGET = """
[ -d .git ] || exit 0
copy_history "$PWD/.git" HEAD "$PWD/.git-past"
for kept in info modules; do [ ! -d .git/$kept ] || mv .git/$kept .git-past; done
rm -f .git-past/info/refs
modes=$(git config core.fileMode || echo true)
rm -rf .git && mv .git-past .git
git config core.fileMode "$modes"
git reset -q
"""
_PLACE = """
rm -rf .git && tar -xof -
xargs -0 rm -f -- .git/nothing <.git/stale 2>/dev/null || true
rm .git/stale
git reset -q --hard
"""
# The commit has no parent, and says nothing of when or from what it was made. Other tasks' patches
# and bundles that were committed would show the code as it was, so they are left out.
_ONE_COMMIT = """
source=$1 commit=$2 target=$3 patch=$4 draft=$4.git
[ "$(git --git-dir="$source" rev-parse --show-object-format)" = sha1 ] || export GIT_DEFAULT_HASH=sha256
git init -q --bare --template= "$draft"
echo "$source/objects" >"$draft/objects/info/alternates"
export GIT_DIR="$draft" GIT_AUTHOR_NAME=agent GIT_AUTHOR_EMAIL=agent@localhost
export GIT_COMMITTER_NAME=agent GIT_COMMITTER_EMAIL=agent@localhost
export GIT_AUTHOR_DATE='1000000000 +0000' GIT_COMMITTER_DATE='1000000000 +0000'
git read-tree "$commit"
[ ! -s "$patch" ] || git apply --cached --reverse --whitespace=nowarn "$patch"
git rm -rqf --cached --ignore-unmatch -- .liftbench .ber dist 'packages/*/dist/*' '*.pyc' '*.js.map'
start=$(git commit-tree -m Start "$(git write-tree)")
unset GIT_DIR
copy_history "$draft" "$start" "$target"
"""
REMOVE_BUILD_OUTPUT = """
git clean -ffdxq -e node_modules -e .yarn -e '.pnp.*' -e .venv -e venv -e '*.egg-info' \
  -e '*.so' -e '*.node' -e _version.py "$@"
"""
"""Removes every file that git does not track, but for dependencies and what installing needs."""
_REMOVE_CACHES = r"""
find . -name node_modules -prune -exec sh -c 'cd "$1" && rm -rf .cache .vite .vitest' sh {} \;
"""


async def forget_the_future(sandbox: Sandbox) -> None:
    """Removes all commits after HEAD from a repository that came with an image."""
    command = Command(["sh", "-ec", _COPY_HISTORY + _FORGET], timeout=_SECONDS)
    files.require(await sandbox.run(command), "removing later commits")


async def export(checkout: Checkout, folder: Path, settings: Settings) -> None:
    """Make `folder` a clone at the commit."""
    await _copy(checkout, folder, settings)
    await _on_host(["git", "-C", folder, "reset", "-q", "--hard"], _plain_env(settings), checkout)


async def place(
    sandbox: Sandbox,
    checkout: Checkout,
    built_at: Checkout,
    settings: Settings,
    reverted_patch: str | None = None,
) -> None:
    """Swap the files of one commit for another's, and leave what was built beside them.

    With `reverted_patch`, that patch is undone, and nothing is left that shows the code before.
    """
    script = _PLACE if reverted_patch is None else _PLACE + REMOVE_BUILD_OUTPUT + _REMOVE_CACHES
    with settings.scratch.folder() as folder:
        source = await _copy(checkout, folder / "work", settings, reverted_patch)
        env = _plain_env(settings)
        compare = ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=D"]
        argv = ["git", f"--git-dir={source}", *compare, built_at.commit, checkout.commit]
        (folder / "work/.git/stale").write_bytes(await _on_host(argv, env, checkout))
        packed = await _on_host(["tar", "-C", folder / "work", "-cf", "-", ".git"], env, checkout)
    outcome = await sandbox.run(Command(["sh", "-ec", script], packed, _SECONDS))
    files.require(outcome, f"checking out {checkout.commit[:12]}")


async def _copy(
    checkout: Checkout, folder: Path, settings: Settings, reverted_patch: str | None = None
) -> Path:
    source = await _git_folder(checkout, settings)
    script = _COPY_HISTORY + ('copy_history "$@"' if reverted_patch is None else _ONE_COMMIT)
    argv: list[str | Path] = ["sh", "-ec", script, "sh", source, checkout.commit, folder / ".git"]
    if reverted_patch is not None:
        argv.append(patch := folder.with_name("reverted.patch"))
        patch.write_bytes(reverted_patch.encode(errors="surrogateescape"))
    await _on_host(argv, _plain_env(settings), checkout)
    return source


async def _git_folder(checkout: Checkout, settings: Settings) -> Path:
    """The git folder of the checkout's repository.

    A remote repository is cloned once, with the user's own git settings.
    """
    env = {name: value for name, value in settings.environ.items() if name != "GIT_DIR"}
    env["GIT_TERMINAL_PROMPT"] = "0"
    if Path(checkout.source).is_dir():
        argv = ["git", "-C", checkout.source, "rev-parse", "--git-common-dir"]
        found = os.fsdecode(await _on_host(argv, env, checkout)).rstrip("\n")
        return Path(checkout.source, found).resolve()
    address = re.sub(r"(?<=://)[^/]*@", "", checkout.source)  # No password is kept with it.
    clone = settings.home / "repositories" / slug(address.partition("://")[2])
    clone.parent.mkdir(parents=True, exist_ok=True)
    git = ["git", f"--git-dir={clone}"]
    async with filelock.AsyncFileLock(clone.with_suffix(".lock")):
        if not clone.exists():
            settings.say(f"Cloning {checkout.source}")
            partial = clone.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            cloning = ["git", "clone", "-q", "--bare", "--", checkout.source]
            await _on_host([*cloning, partial], env, checkout)
            forget = ["git", f"--git-dir={partial}", "config", "remote.origin.url", address]
            await _on_host(forget, env, checkout)
            partial.rename(clone)
        try:
            await _on_host([*git, "cat-file", "-e", checkout.commit], env, checkout)
        except TrialError:  # It is on no branch, or newer than the clone.
            kept = f"{checkout.commit}:refs/tasks/{checkout.commit}"
            await _on_host([*git, "fetch", "-q", "--", checkout.source, kept], env, checkout)
    return clone


def _plain_env(settings: Settings) -> dict[str, str]:
    """An environment in which git has none of the user's filters, hooks or line-end settings."""
    path = settings.environ.get("PATH", os.defpath)
    return {"PATH": path, "GIT_CONFIG_NOSYSTEM": "1", "COPYFILE_DISABLE": "1"}


async def _on_host(argv: Sequence[str | Path], env: Mapping[str, str], checkout: Checkout) -> bytes:
    what = f"cannot get {checkout.commit[:12]} from {checkout.source}"
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, env=env, stdin=nothing, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise TrialError("sandbox_error", f"{what}: {argv[0]}: {error.strerror}") from None
    try:
        stdout, stderr = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()  # Otherwise its pipes would be closed after the event loop.
        raise
    if process.returncode:
        why = stderr.decode(errors="replace")[-500:].strip()
        raise TrialError("sandbox_error", f"{what}: {why}")
    return stdout
