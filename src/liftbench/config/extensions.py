"""What features add to experiment files. A feature's module is imported only when it is needed.

Each entry names a function in `liftbench.features`, as `module:function`.
"""

from collections.abc import Callable
from pathlib import Path

from liftbench.config.document import mentions

# Other kinds of file that `run` takes, each with a test of the file's top-level keys.
# The function takes the path, the keys, the overrides and an `experiment.Build`.
FILE_KINDS: dict[str, Callable[[set[str]], object]] = {
    "tuning.tuned_file:load_tuned": lambda keys: "tuned" in keys,
    "suites.suite:load_suite": lambda keys: "test_cases" in keys,
    "compat.mcpchecker.evaluation:load_eval": lambda keys: (
        "kind" in keys and {"config", "spec", "steps"} & keys and not {"tools", "benchmark"} & keys
    ),
    "compat.berbench.evaluation:load_evaluation": lambda keys: (
        {"tools", "apiVersion"} & keys and not {"benchmark", "arms"} & keys
    ),
}

# Other things that `benchmark:` may name, each with a test of the path. The function takes the
# ExperimentFile, and gives a `benchmark.BenchmarkLoader`, or None if the path is not its own.
BENCHMARK_KINDS: dict[str, Callable[[Path], object]] = {
    "suites.suite:find_suite": lambda path: path.suffix,
    "compat.mcpchecker.evaluation:find_eval": lambda path: (
        path.suffix and mentions(path, "kind") and mentions(path, "metadata", "taskSets")
    ),
    "repository.own_tasks:find_own_tasks": Path.is_dir,
}

# Reads the `infrastructure:` block.
INFRASTRUCTURE_READER = "cluster.config:read_infrastructure"

# Makes the `benchmark.BenchmarkLoader` for a benchmark that is a Python dict.
INLINE_BENCHMARK = "python.benchmark:InlineLoader"
