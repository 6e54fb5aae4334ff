"""Runs a coroutine to its end from code that cannot await it."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from liftbench.runner.execute import run_until_interrupted

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs the coroutine to its end, even if this thread already has a running event loop.

    Ctrl-C, or a notebook's stop button, cancels the work and waits until it has cleaned up.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # That loop cannot go on until this returns, so the work needs a thread and loop of its own.
        return _in_thread(work)
    return run_until_interrupted(work)


def _in_thread(work: Coroutine[Any, Any, T]) -> T:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work, context=copy_context())

    async def finish() -> T:
        return await task

    def run_loop() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(finish())

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(run_loop)
        try:
            return outcome.result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(task.cancel)
            wait([outcome])
            raise
