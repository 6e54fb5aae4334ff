"""Runs and trials in SQLite, with bulky data beside it as files."""

import os
from collections.abc import Mapping
from pathlib import Path

from platformdirs import user_data_path

from liftbench.store.live import LiveLog
from liftbench.store.sqlite import RunKey, Store, Ungraded

__all__ = ["LiveLog", "RunKey", "Store", "Ungraded", "home"]


def home(environ: Mapping[str, str] = os.environ) -> Path:
    if chosen := environ.get("LIFTBENCH_HOME"):
        return Path(chosen).expanduser().absolute()
    return user_data_path("liftbench", appauthor=False)
