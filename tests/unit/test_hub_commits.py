"""Every built-in benchmark reads the release of its data that its grader belongs to."""

import re

from liftbench.benchmarks import BENCHMARKS
from liftbench.tasks.hub import COMMITS


def test_every_benchmarks_data_is_pinned():
    sources = {BENCHMARKS[name].dataset for name in BENCHMARKS.names()} - {""}
    on_the_hub = {each for each in sources if not re.search(r"@[0-9a-f]{40}|#sha256=", each)}
    assert on_the_hub == set(COMMITS)
    assert all(re.fullmatch(r"[0-9a-f]{40}", commit) for commit in COMMITS.values())
