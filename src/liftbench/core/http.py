"""What several clients need to read from an HTTP address or response."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from urllib.parse import urlsplit


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks to wait. The header holds a number of them or a date."""
    seconds = math.nan
    with suppress(KeyError, ValueError):
        seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after-ms"]) / 1000
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
