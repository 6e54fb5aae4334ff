"""Small files that a benchmark's makers publish beside its rows, such as a task's Dockerfile."""

import tempfile
from hashlib import sha256
from pathlib import Path

from liftbench.core.errors import TrialError, describe

SWE_BENCH_TASKS = "https://raw.githubusercontent.com/SWE-bench/swe-bench-tasks/main"
# That address is part of trials' fingerprints, so its branch becomes a commit only for the download.
_PINNED = SWE_BENCH_TASKS.removesuffix("main") + "3d07b464b7b311a0cbfb5ed5b2d8a3b96f84a33d"
_SECONDS = 60
_NOT_FOUND = 404


def read(place: str, home: Path) -> bytes | None:
    """Reads a local file, or a URL through a cache. None if there is no such file. Blocks."""
    if not place.startswith(("http://", "https://")):
        return Path(place).read_bytes() if Path(place).is_file() else None
    place = place.replace(f"{SWE_BENCH_TASKS}/", f"{_PINNED}/")
    kept = home / "downloads" / sha256(place.encode()).hexdigest()[:32]
    if not kept.exists():
        import httpx2

        try:
            response = httpx2.get(place, timeout=_SECONDS, follow_redirects=True)
            if response.status_code == _NOT_FOUND:
                return None
            response.raise_for_status()
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise TrialError("sandbox_error", f"cannot fetch {place}: {describe(error)}") from None
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=kept.parent, delete=False) as file:
            file.write(response.content)
        Path(file.name).replace(kept)
    return kept.read_bytes()
