"""How many trials the Docker engine's memory can hold at once.

If their limits add up to more, the kernel kills commands that kept to their own limit.
"""

from liftbench.core.task import Task
from liftbench.runner.bench import Bench

_FOR_THE_ENGINE_MB = 512


async def sandboxes_that_fit(bench: Bench, asked: int, spare: int = 0) -> int:
    """At most `asked` and `spare` together. Says so if it is fewer than `asked`."""
    if not (bench.images and (total := await bench.images.engine_memory_mb())):
        return asked + spare
    usual = bench.experiment.design.limits.memory_mb
    each = max(_memory_of(task, usual) for task in bench.experiment.tasks)
    fitting = max(1, (total - _FOR_THE_ENGINE_MB) // each)
    if fitting < asked:
        bench.settings.say(
            f"Running {fitting} at once instead of {asked}: Docker has {total:,} MB of "
            f"memory, and each may use {each:,} MB. Give Docker more, or lower memory_mb."
        )
    return min(asked + spare, fitting)


def agents_use_sandboxes(bench: Bench) -> bool:
    tasks = bench.experiment.tasks
    return any(ready.needs_sandbox(task) for ready in bench.arms.values() for task in tasks)


def _memory_of(task: Task, usual: int) -> int:
    """Sidecars count only with limits of their own, since most need little."""
    if not (stack := task.workspace and task.workspace.stack):
        return usual
    return (stack.main.memory_mb or usual) + sum(each.memory_mb or 0 for each in stack.sidecars)
