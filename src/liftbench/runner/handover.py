"""The files that one step of a workflow leaves for the next."""

import re
import tarfile
from pathlib import PurePosixPath

from liftbench.core.journal import Journal
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.text import encodable
from liftbench.sandboxes.archives import plain_files

MAX_HANDOVER_BYTES = 16 * 2**20
_SECONDS = 120


class Handover:
    """A folder for the steps' notes. It is outside the workspace, so it is in no patch."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.folder = f"{sandbox.tmpdir}/berbench/handover"
        self._sandbox = sandbox
        self._seen: dict[str, bytes] = {}

    async def make(self) -> None:
        """If a step put something in its way, that is for the next step to find."""
        await self._sandbox.run(Command(["mkdir", "-p", self.folder], timeout=_SECONDS))

    async def keep_changes(self, journal: Journal) -> dict[str, str]:
        """Each file that is new or changed, to its artifact."""
        pack = ["tar", "-C", self.folder, "-cf", "-", "."]
        packed = await self._sandbox.run(
            Command(pack, timeout=_SECONDS, max_output=MAX_HANDOVER_BYTES)
        )
        try:
            files = None if packed.limit else _files_in(packed.stdout)
        except tarfile.TarError:
            files = None
        if files is None:
            journal.flags.add("handover_not_kept")
            return {}
        changed = {name: data for name, data in files.items() if self._seen.get(name) != data}
        self._seen = files
        return {name: journal.attach(data, _suffix(name)) for name, data in sorted(changed.items())}


def _files_in(packed: bytes) -> dict[str, bytes]:
    return {
        encodable(name.removeprefix("./")): content
        for name, content in plain_files(packed)
        if _stays_inside(name)
    }


def _stays_inside(name: str) -> bool:
    """The archive was made in the sandbox, and its names become paths in an export."""
    return not name.startswith("/") and ".." not in name.split("/")


def _suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,8}", suffix) else ""
