"""Copies each shared folder into a volume, once for all sandboxes and runs.

A copy goes into a folder of its own, and is published by a link that only one copier can make.
So two runs may copy at once, and a copy that was cut short is never used.
"""

import asyncio
import re
from hashlib import sha256
from typing import Any

from liftbench.core.sandbox import SharedFolder
from liftbench.sandboxes.docker import archive, supervisor
from liftbench.sandboxes.docker.container import ContainerSpec, running
from liftbench.sandboxes.docker.engine import EngineError
from liftbench.sandboxes.docker.images import CACHE_LABEL, Images
from liftbench.sandboxes.layout import SHARED_FOLDERS

_LINK = "kit"
_IS_READY = f"[ -d {_LINK}/ ] && echo yes"
_REMOVE_OTHER_COPIES = (
    f'for copy in liftbench-*; do [ "$copy" -ef {_LINK} ] || rm -rf "$copy"; done'
)


def path(shared: SharedFolder) -> str:
    return f"{SHARED_FOLDERS}/{shared.name}/{_LINK}"


def mount(shared: SharedFolder, *, writable: bool = False) -> dict[str, Any]:
    name = re.sub(r"[^a-zA-Z0-9_.-]", "-", shared.name)
    return {
        "Type": "volume",
        "Source": f"liftbench-kit-{name}-{sha256(shared.name.encode()).hexdigest()[:8]}",
        "Target": f"{SHARED_FOLDERS}/{shared.name}",
        "ReadOnly": not writable,
        "VolumeOptions": {"NoCopy": True, "Labels": {CACHE_LABEL: "kit"}},
    }


async def provide(shared: SharedFolder, images: Images) -> None:
    engine, settings = images.engine, images.settings
    image, volume = await images.named(settings.docker.image), mount(shared, writable=True)
    spec = ContainerSpec(
        image.id, supervisor.ARGV, "0:0", cwd=volume["Target"], host_config={"Mounts": [volume]}
    )

    def fill(tar: archive.Archive) -> None:
        tar.tree(shared.folder, spec.name, lambda _: False)

    async with running(engine, spec) as container:
        shell = supervisor.Supervisor(container)
        if await shell.ask(_IS_READY):
            return
        settings.say(f"Copying {shared.name} into Docker")
        with settings.scratch.folder() as folder:
            await asyncio.to_thread(archive.write, folder / "kit", fill)
            try:
                await engine.upload(spec.name, folder / "kit", volume["Target"])
                trouble = await shell.ask(f"sync -f . 2>/dev/null; ln -sT {spec.name} {_LINK}")
            except EngineError as error:  # As when a quicker run has removed our copy.
                trouble = error.detail
        if not await shell.ask(_IS_READY):
            raise EngineError(f"cannot copy {shared.name}: {trouble}")
        await shell.ask(_REMOVE_OTHER_COPIES)
