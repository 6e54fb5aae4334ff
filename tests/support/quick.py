"""Decides which tests `make quick` runs, and keeps anything heavy out of them."""

import pytest

_FOLDERS = {"unit", "contract"}
_MARKERS = {"heavy", "sealed", "slow"}
_FIXTURES = {"cli", "data", "docker", "o200k"}
is_running = False


def includes(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return (
        item.path.parent.name in _FOLDERS
        and _MARKERS.isdisjoint(marker.name for marker in item.iter_markers())
        and _FIXTURES.isdisjoint(item.fixturenames)
        and not any(isinstance(each, str) and each == "docker" for each in parameters)
    )


def forbid(what):
    """Fails a quick test even on a machine that has what it needs, so that CI notices."""
    if is_running:
        pytest.fail(f"A quick test cannot use {what}. Give it the marker `heavy`.")
