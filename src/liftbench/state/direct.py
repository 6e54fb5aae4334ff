"""Puts the state into an agent's sandbox, for an arm that has `state_access: direct`."""

import io
from pathlib import Path

from liftbench.core.sandbox import Command, Sandbox
from liftbench.sandboxes import files
from liftbench.sandboxes.scratch import remove_folder
from liftbench.sandboxes.tars import tarfile
from liftbench.state.evidence import StateTooLargeError
from liftbench.state.threads import in_thread

FOLDER = "state"
"""It lies inside the working directory, so the agent has room beside it for files of its own."""


async def upload(folder: Path, sandbox: Sandbox) -> None:
    """Copy the state folder into the sandbox, in place of what was there.

    That is needed only for a sandbox whose files this machine cannot see.
    """

    def pack() -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            tar.add(folder, FOLDER)
        return buffer.getvalue()

    # The folder itself stays, as a running server may have it open.
    script = f"rm -rf {FOLDER}/* {FOLDER}/.[!.]* && tar -xof -"
    command = Command(["sh", "-c", script], await in_thread(pack))
    files.require(await sandbox.run(command), "copying the state")


async def download(sandbox: Sandbox, folder: Path) -> None:
    argv = ["sh", "-c", f"[ ! -L {FOLDER} ] && cd {FOLDER} && tar -cf - ."]
    outcome = await sandbox.run(Command(argv, max_output=files.MAX_WORKSPACE_BYTES))
    if outcome.limit:
        raise StateTooLargeError
    await in_thread(_unpack, outcome.stdout, folder)


def _unpack(packed: bytes, folder: Path) -> None:
    def harmless(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        """A tar filter that turns an unsafe member, such as a link out, into an empty file.

        So it still counts as a change.
        """
        if member.issparse() and member.size > files.MAX_WORKSPACE_BYTES:
            raise StateTooLargeError
        try:
            return tarfile.data_filter(member, path)
        except tarfile.FilterError:
            return tarfile.data_filter(tarfile.TarInfo(member.name), path)

    remove_folder(folder)
    folder.mkdir()
    if packed:  # Otherwise the agent has deleted the folder.
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as tar:
            tar.extractall(folder, filter=harmless)
