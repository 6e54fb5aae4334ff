"""Hides other copies of a task's project from the agent, since a later release holds the fix.

Copies lie in the system's packages, inside other packages such as pip, in `node_modules` and in
download caches. The search runs in the sandbox, so it finds exactly what the agent could read.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from shlex import join
from typing import Protocol, runtime_checkable

from liftbench.core.patch import FileDiff, split
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.shapes import parse
from liftbench.sandboxes import files, layout

_SECONDS = 600
_MAX_FILES = 30
_CODE = re.compile(r"\.(py|pyx|[cm]?[jt]sx?|go|rs|rb|php|pm|lua|java|kt|[ch]|[ch]pp|cc)$")
_BOILERPLATE = re.compile(r"(^|/)(setup\.py|conf\.py|conftest\.py|build\.rs|[^/]*\.config\.\w+)$")
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python[\d.]+/(?!.*-packages/)")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_SOURCE_FOLDERS = ("src", "lib")
_ARCHIVES = ("whl", "egg", "zip", "tar.gz", "tar.bz2", "tgz", "conda", "crate", "gem")
_CACHES = ("*/.cache/pip", "*/.npm/_cacache")
_BUILD_CACHES = (
    "*/go-build", "*/.cache/uv", "*/.cache/yarn", "*/pnpm/store", "*/node-compile-cache",
    "/tmp/jest*", "/tmp/tsx-*",
)  # fmt: skip
# The last two hold the agent's own program, which cannot run without its packages.
_NOT_SEARCHED = ("/proc", "/sys", "/dev", "*/.git", layout.SHARED_FOLDERS, layout.PREFIX)
_WITHOUT_CODE = ("/usr/share/man", "/usr/share/icons", "/usr/share/locale", "*/__pycache__")
_LEAST_SHARED_LINES, _LEAST_SHARED_PART = 3, 0.25
_COUNT_SHARED = (
    """lines=$(mktemp) && cat >"$lines" && grep -HcFx -f "$lines" -- "$@"; rm -f "$lines" """
)
_LINES_IN_HISTORY = """lines=$(mktemp) && cat >"$lines" &&
git log --follow -p --format= -- "$1" | cut -c2- | grep -aFx -f "$lines" | sort -u; rm -f "$lines"
"""
_IN_HISTORY = "git hash-object --no-filters --stdin-paths | git cat-file --batch-check"


@dataclass(frozen=True, order=True)
class InstalledCopy:
    path: str
    is_folder: bool


@runtime_checkable
class CanHideCopies(Protocol):
    async def hide(self, copies: Sequence[InstalledCopy]) -> None:
        """Makes the copies unreadable to all later commands."""


def bubblewrap_masks(copies: Iterable[InstalledCopy]) -> list[str]:
    masks = (
        ("--tmpfs", copy.path) if copy.is_folder else ("--dev-bind", "/dev/null", copy.path)
        for copy in copies
    )
    return [word for mask in masks for word in mask]


class InstalledCopies:
    """Finds and hides installed copies of a task's project. It searches once for each task."""

    def __init__(self) -> None:
        self._found: dict[Hashable, list[InstalledCopy]] = {}
        self._turns: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def hide(
        self, sandbox: Sandbox, task_id: str, fix: str, *, is_injected: bool = False
    ) -> None:
        """Hides the copies that may hold the fix, and deletes those in the workspace.

        Call it once the workspace's history holds no later commit. If the fault `is_injected`, the
        environment's builds and earlier releases have the fix too.
        """
        if not isinstance(sandbox, CanHideCopies):  # `sandbox: host` hides nothing.
            return
        async with self._turns[task_id]:
            if task_id not in self._found:
                self._found[task_id] = await _Search(sandbox, fix, is_injected).copies()
        found = self._found[task_id]
        inside = [each for each in found if each.path.startswith(f"{sandbox.workdir}/")]
        if inside:
            removal = Command(["rm", "-rf", "--", *(each.path for each in inside)], b"", _SECONDS)
            files.require(await sandbox.run(removal), "removing a copy of the project")
        if outside := [each for each in found if each not in inside]:
            await sandbox.hide(outside)


class _Search:
    """One search of a sandbox for copies of the code that a fix changes."""

    def __init__(self, sandbox: Sandbox, fix: str, is_injected: bool) -> None:
        self._sandbox, self._is_injected = sandbox, is_injected
        self._caches = (*_CACHES, *_BUILD_CACHES) if is_injected else _CACHES
        code = (s for s in split(fix) if _CODE.search(s.path) and not _BOILERPLATE.search(s.path))
        self._changes = list(code)[:_MAX_FILES]

    async def copies(self) -> list[InstalledCopy]:
        if not self._changes:
            return []
        packages = await self._node_packages()
        listed = await self._list_candidates(packages)
        caches = (path for path in listed if any(fnmatchcase(path, c) for c in self._caches))
        found = {InstalledCopy(path, True) for path in caches}
        for change in self._changes:
            found.update(await self._copies_of(change, listed))
        for name, version in packages.items():
            for path in (each for each in listed if each.endswith(f"/node_modules/{name}")):
                if self._is_injected or _version(await self._manifest(path)) >= version:
                    found.add(InstalledCopy(path, True))
        found.update(self._archives(listed, found))
        folders = tuple(f"{each.path}/" for each in found if each.is_folder)
        return sorted(each for each in found if not each.path.startswith(folders))

    async def _output(self, script: str, *arguments: str, stdin: str = "") -> str:
        """Runs a script in the sandbox and returns its stdout, whatever its exit code.

        A folder that cannot be read is no fault, as the agent cannot read it either.
        """
        argv = ["sh", "-c", f"{{ {script}\n}} 2>/dev/null; exit 0", "sh", *arguments]
        outcome = await self._sandbox.run(Command(argv, stdin.encode(errors="replace"), _SECONDS))
        files.require(outcome, "looking for installed copies of the project")
        return outcome.stdout.decode(errors="replace")

    async def _text(self, path: str) -> str:
        return await self._output('cat -- "$1"', path)

    async def _manifest(self, folder: str) -> dict[str, object]:
        return parse(await self._text(f"{folder}/package.json")) or {}

    async def _node_packages(self) -> dict[str, list[int]]:
        """The project's npm packages and versions. Compiled copies can be found only by name."""
        scripts = (each.path for each in self._changes if re.search(r"[jt]sx?$", each.path))
        folders = {str(folder) for path in scripts for folder in PurePosixPath(path).parents}
        manifests = [await self._manifest(folder) for folder in sorted(folders)]
        return {str(each["name"]): _version(each) for each in manifests if each.get("name")}

    @property
    def _names(self) -> set[str]:
        """What the project's Python packages are called."""
        python = (_from_package(each.path) for each in self._changes if each.path.endswith(".py"))
        return {parts[0].removesuffix(".py") for parts in python}

    async def _list_candidates(self, packages: Iterable[str]) -> list[str]:
        sources = [f"*/{_literal(_ending(each.path))}" for each in self._changes]
        folders = [*self._caches, *(f"*/node_modules/{_literal(name)}" for name in packages)]
        archives = ["-name", "*-[0-9]*", *_any_of("-name", (f"*.{kind}" for kind in _ARCHIVES))]
        wanted = [
            *("-type", "d", *_any_of("-path", (*_NOT_SEARCHED, *_WITHOUT_CODE)), "-prune"),
            *("-o", "-type", "d", *_any_of("-path", folders), "-print0"),
            *("-o", "-type", "f", "(", *_any_of("-path", sources), "-o", *archives),
            *("-o", "-name", "v[0-9]*.zip", ")", "-print0"),
        ]
        # Patterns are matched much faster in the C locale.
        listing = (await self._output(f"LC_ALL=C find / {join(wanted)}")).split("\0")
        return [path for path in listing if self._is_installed(path)]

    def _is_installed(self, path: str) -> bool:
        """Whether the path may be an installed copy, and not part of the project itself.

        In the workspace, only paths under `node_modules` or a `*-packages` folder count.
        """
        if path.startswith(f"{self._sandbox.workdir}/"):
            return "/node_modules/" in path or "-packages/" in path
        return bool(path) and "\n" not in path and "\ufffd" not in path

    async def _copies_of(self, change: FileDiff, listed: Sequence[str]) -> list[InstalledCopy]:
        ending = f"/{_ending(change.path)}"
        paths = [p for p in listed if p.endswith(ending) and not _STANDARD_LIBRARY.search(p)]
        if not paths:
            return []
        own = await self._text(change.path)
        lines = {line.rstrip("\n") for line in (*own.splitlines(), *change.added)}
        lines = {line for line in lines if _is_distinctive(line)}
        enough = max(_LEAST_SHARED_LINES, _LEAST_SHARED_PART * len(lines))
        alike = {path for path in paths if _is_in_package_folder(path, change.path)}
        for start in range(0, len(paths) if lines else 0, 500):
            some = paths[start : start + 500]
            counts = await self._output(_COUNT_SHARED, *some, stdin="\n".join(lines))
            pairs = (line.rpartition(":") for line in counts.splitlines())
            alike.update(path for path, _, number in pairs if int(number) >= enough)
        unknown = await self._not_in_history(sorted(alike))
        later = [path for path in unknown if not await self._is_earlier(path, change, own)]
        top = await self._top_package(change.path) if later else change.path
        return [_extent(path, change.path, top) for path in later]

    async def _is_earlier(self, path: str, change: FileDiff, own: str) -> bool:
        """Whether a copy predates the fix, judged by its lines.

        pip edits the packages that it vendors, so they equal no file in the history.
        """
        text = await self._text(path)
        lines, own_lines = set(filter(_is_distinctive, text.splitlines())), set(own.splitlines())
        if lines & ({line.rstrip("\r\n") for line in change.added} - own_lines):
            return False
        if _has_old_lines(text, change):
            return True
        # An earlier release differs by lines that the project has since removed, and by no others.
        if not (extra := lines - own_lines):
            return False
        removed = await self._output(_LINES_IN_HISTORY, change.path, stdin="\n".join(extra))
        return extra <= set(removed.splitlines())

    async def _top_package(self, path: str) -> str:
        """The file's path from its first regular package. Others share a namespace above that."""
        folders = map(str, reversed(PurePosixPath(path).parents[:-1]))
        script = 'for each; do [ -f "$each/__init__.py" ] && echo "$each" && break; done'
        package = (await self._output(script, *folders)).strip()
        return str(PurePosixPath(path).relative_to(PurePosixPath(package).parent))

    async def _not_in_history(self, paths: Sequence[str]) -> list[str]:
        """The files whose content is in none of the project's commits.

        The others are from an earlier release, which other tools may need.
        """
        if not paths:
            return []
        answers = (await self._output(_IN_HISTORY, stdin="\n".join([*paths, ""]))).splitlines()
        known = {path for path, line in zip(paths, answers, strict=False) if " blob " in line}
        return [path for path in paths if path not in known]

    def _archives(
        self, listed: Sequence[str], found: Iterable[InstalledCopy]
    ) -> list[InstalledCopy]:
        """Packed releases of the project, and of the packages that carry a copy of it."""
        names, go_archives = self._names, []
        for copy in found:
            names.update(re.findall(r"/(\w+)/_vendor/", copy.path))
            names.update(re.findall(r"/([\w-]+?)-\d[^/]*$", copy.path))
            if module := re.search(r"(/[^/]+)@(v[^/]+)$", copy.path):
                go_archives.append(f"{module[1]}/@v/{module[2]}.zip")
        normal = set(map(_normal, names))

        def is_release(path: str) -> bool:
            name = re.match(r"(.*?)-\d", PurePosixPath(path).name)
            return bool(name and _normal(name[1]) in normal) or path.endswith(tuple(go_archives))

        packed = (path for path in listed if path.endswith(_ARCHIVES))
        return [InstalledCopy(path, False) for path in packed if is_release(path)]


def _from_package(path: str) -> tuple[str, ...]:
    """The path's parts without a leading `src` or `lib`, which Python does not install."""
    parts = PurePosixPath(path).parts
    inside_sources = [n for n, part in enumerate(parts[:-1]) if part in _SOURCE_FOLDERS]
    has_source_folder = inside_sources and (inside_sources[0] == 0 or "src" in parts)
    return parts[inside_sources[0] + 1 :] if has_source_folder and path.endswith(".py") else parts


def _ending(path: str) -> str:
    """How the path of every copy of the file ends."""
    return "/".join(_from_package(path)[-2:])


def _is_in_package_folder(path: str, original: str) -> bool:
    inner = "/".join(_from_package(original))
    return any(path.endswith(f"/{folder}/{inner}") for folder in _PACKAGE_FOLDERS)


def _has_old_lines(text: str, change: FileDiff) -> bool:
    """Whether a copy is as it was before the fix at every place that the fix changes."""
    hunks = re.split(r"(?m)^@@ .*\n", change.text)[1:]
    for hunk in hunks:
        lines = re.findall(r"(?m)^([ +-])(.*\n)", hunk)
        old = "".join(line for sign, line in lines if sign != "+")
        # Lines that are added at either end of a file have no old line on that side of them.
        start = r"\A" if hunk.startswith("+") else "^"
        end = r"\Z" if lines and lines[-1][0] == "+" else ""
        if not (old and re.search(start + re.escape(old) + end, text, re.MULTILINE)):
            return False
    return bool(hunks)


def _extent(path: str, original: str, from_top_package: str) -> InstalledCopy:
    """What to hide for a file that is a copy of `original`: the whole package that it is in."""
    found, own = PurePosixPath(path), PurePosixPath(original)
    pairs = zip(reversed(found.parts), reversed(own.parts), strict=False)
    shared = next((n for n, (a, b) in enumerate(pairs) if a != b), len(own.parts))
    above = found.parents[shared - 1]
    if re.search(r"/node_modules/(@[^/]+/)?[^/]+$|[-@]v?\d+\.\d+\.\d[^/]*$", str(above)):
        return InstalledCopy(str(above), True)
    shared = min(shared, len(PurePosixPath(from_top_package).parts))
    # Such a folder may hold much else, as /usr/lib does.
    if found.parts[-shared] in _SOURCE_FOLDERS:
        shared -= 1
    if shared > 1:
        return InstalledCopy(str(found.parents[shared - 2]), True)
    return InstalledCopy(path, False)


def _is_distinctive(line: str) -> bool:
    """Whether a line can identify a file, unlike a comment, an import or a short line."""
    common = ("#", "/", "*", "import ", "from ", "use ")
    return len(line.strip()) > 15 and not line.lstrip().startswith(common)


def _version(manifest: dict[str, object]) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", str(manifest.get("version", "")))[:3]]


def _normal(name: str) -> str:
    return name.lower().replace("-", "_")


def _literal(name: str) -> str:
    return re.sub(r"([][*?\\])", r"\\\1", name)


def _any_of(test: str, patterns: Iterable[str]) -> list[str]:
    return ["(", *[word for each in patterns for word in ("-o", test, each)][1:], ")"]
