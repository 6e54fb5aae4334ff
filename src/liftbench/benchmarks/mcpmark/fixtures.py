"""Finds MCPMark's folders and database backups, which its makers keep outside their repository."""

import os
import time
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from liftbench.core.errors import UsageError, describe
from liftbench.state.fixture import MAX_BYTES, MAX_FILES
from liftbench.tasks import remote


def folder_for(category: str, repository: Path, url: str, environ: Mapping[str, str]) -> Path:
    """The folder of a category's files: in the repository's copy if there, or else downloaded.

    A copy in which the makers' program has run already holds it.
    """
    if (own := repository / "test_environments" / category).is_dir():
        return own
    address = f"{url}/filesystem/{category}.zip"

    def fill(folder: Path) -> None:
        remote.download(address, folder / "download.zip")
        _unpack(folder / "download.zip", folder, address)
        (folder / "download.zip").unlink()
        if not (folder / category).is_dir():
            raise UsageError(f"{address} has no folder {category}")

    remote.fill_once(kept := remote.place_for(address, environ), fill)
    return kept / category


def backup_for(category: str, repository: Path, url: str, environ: Mapping[str, str]) -> Path:
    name = f"{category}.backup"
    if (own := repository / "postgres_state" / name).is_file():
        return own
    address = f"{url}/postgres/{name}"
    kept = remote.place_for(address, environ)
    remote.fill_once(kept, lambda folder: remote.download(address, folder / name))
    return kept / name


def _unpack(archive: Path, folder: Path, address: str) -> None:
    """Unzips the archive, and keeps the files' times, because some tasks ask about them."""
    try:
        # macOS writes names as UTF-8 without marking them so.
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as packed:
            members = packed.infolist()
            if len(members) > MAX_FILES or sum(each.file_size for each in members) > MAX_BYTES:
                raise UsageError(f"{address} holds more than a task's state may")
            for member in members:
                modified = time.mktime((*member.date_time, 0, 0, -1))
                os.utime(packed.extract(member, folder), (modified, modified))
    except (zipfile.BadZipFile, zlib.error, UnicodeError, OSError) as error:
        raise UsageError(f"{address} cannot be unpacked: {describe(error)}") from None
