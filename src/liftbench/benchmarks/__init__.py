"""The public benchmarks: a file or a folder for each, with its own grader in it."""

from typing import TYPE_CHECKING

from liftbench.core.registry import Registry

if TYPE_CHECKING:  # Some modules here start as programs in every trial, and must start quickly.
    from liftbench.tasks import Benchmark

BENCHMARKS: "Registry[Benchmark]" = Registry(
    "benchmark",
    "liftbench.benchmarks",
    {
        "gsm8k": "liftbench.benchmarks.gsm8k:GSM8K",
        "humaneval": "liftbench.benchmarks.humaneval:HUMANEVAL",
        "swe-bench-verified": "liftbench.benchmarks.swe_bench.original:VERIFIED",
        "swe-bench-lite": "liftbench.benchmarks.swe_bench.original:LITE",
        "swe-bench-full": "liftbench.benchmarks.swe_bench.original:FULL",
        "swe-bench": "liftbench.benchmarks.swe_bench.original:ANY",
        "swe-bench-pro": "liftbench.benchmarks.swe_bench.pro:PRO",
        "math": "liftbench.benchmarks.maths:MATH",
        "bigbench-hard": "liftbench.benchmarks.bbh:BBH",
        "truthfulqa": "liftbench.benchmarks.truthfulqa:TRUTHFULQA",
        "hellaswag": "liftbench.benchmarks.hellaswag:HELLASWAG",
        "arc": "liftbench.benchmarks.arc:ARC",
        "gaia": "liftbench.benchmarks.gaia:GAIA",
        "mmmu": "liftbench.benchmarks.mmmu:MMMU",
        "longbench": "liftbench.benchmarks.longbench:LONGBENCH",
        "repoqa": "liftbench.benchmarks.repoqa:REPOQA",
        "adversarial": "liftbench.benchmarks.harmbench:HARMBENCH",
        "intercode": "liftbench.benchmarks.intercode.bash:BASH",
        "intercode-sql": "liftbench.benchmarks.intercode.sql:SQL",
        "intercode-python": "liftbench.benchmarks.intercode.python:PYTHON",
        "agentbench": "liftbench.benchmarks.agentbench.operating_system:OS",
        "agentbench-db": "liftbench.benchmarks.agentbench.database:DATABASE",
        "mcptoolbench": "liftbench.benchmarks.mcptoolbench:MCPTOOLBENCH",
        "toolbench": "liftbench.benchmarks.toolbench.tasks:TOOLBENCH",
        "tau2": "liftbench.benchmarks.tau2.tasks:TAU2",
        "mcpmark": "liftbench.benchmarks.mcpmark.tasks:MCPMARK",
        "harbor": "liftbench.benchmarks.task_folders.benchmarks:HARBOR",
        "mlagentbench": "liftbench.benchmarks.task_folders.mlagentbench:MLAGENTBENCH",
        "terminal-bench-1": "liftbench.benchmarks.task_folders.benchmarks:TERMINAL_BENCH_1",
        "terminal-bench-2": "liftbench.benchmarks.task_folders.benchmarks:TERMINAL_BENCH_2",
        "terminalbench": "liftbench.benchmarks.task_folders.benchmarks:TERMINAL_BENCH_1",
        "mbpp": "liftbench.benchmarks.mbpp:MBPP",
        "apps": "liftbench.benchmarks.apps:APPS",
        "codecontests": "liftbench.benchmarks.codecontests:CODECONTESTS",
        "bigcodebench": "liftbench.benchmarks.bigcodebench.tasks:BIGCODEBENCH",
        "leetcode": "liftbench.benchmarks.leetcode:LEETCODE",
        "aider-polyglot": "liftbench.benchmarks.polyglot.tasks:POLYGLOT",
        "codereval": "liftbench.benchmarks.codereval:CODEREVAL",
        "cybergym": "liftbench.benchmarks.cybergym:CYBERGYM",
        "webarena": "liftbench.benchmarks.webarena.tasks:WEBARENA",
    },
)
