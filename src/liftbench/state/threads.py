"""Runs slow work on state without holding up other trials, whose clocks are running."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(work: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
    """Run blocking work in a new thread, and delay any cancellation until it is done.

    So nothing is removed while the work uses it. asyncio's own few threads are avoided, since they
    also look up the hosts of model calls.
    """
    pool = ThreadPoolExecutor(1)
    running = asyncio.get_running_loop().run_in_executor(pool, partial(work, *args, **keywords))
    pool.shutdown(wait=False)
    cancelled = None
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from running.exception()
    return running.result()
