"""Captures what changed in a workspace as a patch, and applies one.

The agent may have done anything to git's state and settings, so neither is used. The starting
tree is kept on the host, and git compares the files with it in a new repository of our own.
All of that runs inside the sandbox.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from liftbench.core.patch import MAX_PATCH_BYTES, FileDiff, split
from liftbench.core.sandbox import Command, Outcome, Sandbox
from liftbench.sandboxes import files

MAX_TREE_BYTES = 2 * 2**30
_SECONDS = 900
_MAX_PATH_BYTES = 3900
_CACHES = ("__pycache__/", "*.py[co]", "node_modules/", ".hypothesis/", ".tox/", ".nox/")
_MARKS_A_CACHE = (b"/CACHEDIR.TAG", b"/pyvenv.cfg")

_OWN_REPOSITORY = """
own=$(mktemp -d) && trap 'rm -rf "$own"' EXIT
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_CONFIG_COUNT GIT_CONFIG_PARAMETERS GIT_DIFF_OPTS
own_git() {
  HOME=$own XDG_CONFIG_HOME=$own GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 \
    GIT_ATTR_NOSYSTEM=1 git -c core.compression=1 -c core.ignoreCase=false "$@"
}
own_git init -q --template= "$own" && mkdir "$own/.git/info"
echo '* -text -eol -filter -ident -working-tree-encoding !diff' >"$own/.git/info/attributes"
here() { own_git --git-dir="$own/.git" --work-tree=. "$@"; }
"""
"""Defines `here`: git on the workspace's bytes, ignoring the repository's settings."""

_RULES = """
find . -name .git -prune -o -name .gitignore -type f -exec sh -ec '
  to=$1; shift
  for file; do mkdir -p "$to/${file%/*}"; cp "$file" "$to/$file"; done' sh "$own" {} +
printf '%s\\n' "$@" | cat - .git/info/exclude >"$own/.git/info/exclude" 2>/dev/null || true
cd "$own" && find . -name .gitignore -o -path ./.git/info/exclude | tar -cf - -T -
"""
# Three lists, each ended by an empty name: all files, those that the rules ignore, those tracked.
_LIST = """
tar -xof - -C "$own"
find . -type d ! -perm -500 -exec chmod u+rx {} \\; -o -type f ! -perm -400 -exec chmod u+r {} \\; \
  2>/dev/null || true
find . -name .git -prune -o \\( -type f -o -type l \\) -print0 >"$own/.git/files" || true
cat "$own/.git/files"; printf '\\0'
(cd "$own" && own_git check-ignore --no-index -z --stdin <.git/files || [ $? = 1 ]); printf '\\0'
[ ! -f .git/index ] || { cp .git/index "$own/.git" && here ls-files -z; } 2>/dev/null || true
"""
_SNAPSHOT = """
if [ -d .git/objects ] && ! grep -qsi sha256 .git/config; then
  echo "$PWD/.git/objects" >"$own/.git/objects/info/alternates"
fi
here update-index --add -z --stdin
here write-tree | tee "$own/.git/start" |
  here pack-objects -q --revs --window=0 "$own/.git/objects/pack/pack" >/dev/null
tar -C "$own" -cf - .git/start .git/objects/pack
"""
_DIFF = """
tar -xof - -C "$own"
here update-index --add -z --stdin <"$own/files"
[ "$1" = text ] || echo '* -diff' >>"$own/.git/info/attributes"
here diff-index --cached --patch --binary --no-renames "$(cat "$own/.git/start")"
"""
_APPLY = """
patch=$own/model.patch && cat >"$patch"
here apply --whitespace=nowarn "$patch" 2>/dev/null || git apply --verbose "$patch" && exit
"""
_APPLY_LOOSELY = """
for way in 'git apply --verbose --3way' 'git apply --verbose --reject' \
  'patch --batch --forward --fuzz=5 -p1 -i'; do
  git checkout -- . || true; git clean -fdq || true
  $way "$patch" && exit
done
git apply --check --reverse "$patch"
"""


@dataclass(frozen=True)
class StartingState:
    """A workspace as it was when set-up ended."""

    rules: bytes
    """The ignore files at that time. Ignore files that the agent writes later hide nothing."""
    watched: frozenset[bytes]
    unwatched: frozenset[bytes]
    """The files that were there but ignored, such as the products of a build."""
    snapshot: bytes


async def mark_start(sandbox: Sandbox) -> StartingState:
    async def step(script: str, stdin: bytes = b"", args: Sequence[str] = ()) -> bytes:
        outcome = await _run(sandbox, script, stdin, args)
        files.require(outcome, "recording the workspace's files with git")
        return outcome.stdout

    rules = await step(_RULES, args=_CACHES)
    watched, unwatched = _classify(await step(_LIST, rules))
    return StartingState(rules, watched, unwatched, await step(_SNAPSHOT, _joined(watched)))


async def since(
    start: StartingState, sandbox: Sandbox, exclude: Sequence[str] = (), include: Iterable[str] = ()
) -> bytes | None:
    """The changes as a UTF-8 patch. None if it is too large, or the workspace is unreadable.

    New files in `include` count even if they are ignored.
    """
    listing = await _run(sandbox, _LIST, start.rules)
    if not _succeeded(listing):
        return None
    watched, unwatched = _classify(listing.stdout)
    watched |= unwatched & {path.encode(errors="surrogateescape") for path in include}
    own = tuple(f"{PurePosixPath(path)}/".encode() for path in exclude)
    names = (watched - start.unwatched) | (unwatched & start.watched)
    names = frozenset(n for n in names if n in start.watched or not (n + b"/").startswith(own))
    given = files.archive({"files": _joined(names)}, after=start.snapshot)

    async def diff(form: str) -> list[FileDiff] | None:
        outcome = await _run(sandbox, _DIFF, given, [form], MAX_PATCH_BYTES)
        return split(outcome.stdout.decode("latin-1")) if _succeeded(outcome) else None

    sections = await diff("text")
    if sections and not all(map(_is_utf8, sections)):
        # A predictions file is JSON, which can carry other encodings only as binary changes.
        binary = await diff("binary")
        pairs = zip(sections, binary or [], strict=bool(binary))
        sections = binary and [text if _is_utf8(text) else other for text, other in pairs]
    if sections is None:
        return None
    kept = (s for s in sections if not any(f"{p}/".encode().startswith(own) for p in s.paths))
    return "".join(section.text for section in kept).encode("latin-1")


def _succeeded(outcome: Outcome) -> bool:
    """Whether a step of capturing the patch succeeded. Raises if the disk was full.

    The same steps worked at the start, so any other failure is the agent's doing.
    """
    if b"No space left on device" in outcome.stderr:
        files.require(outcome, "capturing the patch")
    return outcome.ok


async def _run(
    sandbox: Sandbox,
    script: str,
    stdin: bytes,
    args: Sequence[str] = (),
    max_output: int = MAX_TREE_BYTES,
) -> Outcome:
    argv = ["sh", "-ec", _OWN_REPOSITORY + script, "sh", *args]
    return await sandbox.run(Command(argv, stdin, _SECONDS, max_output=max_output))


def _classify(listing: bytes) -> tuple[frozenset[bytes], frozenset[bytes]]:
    """The files that belong in a patch, and the rest."""
    names = iter(listing.split(b"\0"))
    lists = (iter(names.__next__, b"") for _ in range(3))
    present, ignored, tracked = (
        {name.removeprefix(b"./") for name in each if len(name) < _MAX_PATH_BYTES} for each in lists
    )
    marks = (name for name in present if name.endswith(_MARKS_A_CACHE))
    caches = tuple(name.rpartition(b"/")[0] + b"/" for name in marks)
    ignored |= {name for name in present if name.startswith(caches)}
    ignored -= tracked
    return frozenset(present - ignored), frozenset(ignored)


def _joined(names: Iterable[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in sorted(names))


def _is_utf8(section: FileDiff) -> bool:
    data = section.text.encode("latin-1")
    return data.decode(errors="ignore").encode() == data


async def apply(sandbox: Sandbox, patch: str, *, loosely: bool = False) -> Outcome:
    """Tries to apply a patch byte for byte, then as git would, then `loosely` as SWE-bench does."""
    script = _APPLY + (_APPLY_LOOSELY if loosely else "exit 1")
    return await _run(sandbox, script, patch.encode(errors="surrogateescape"))
