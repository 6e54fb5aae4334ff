"""What features add to running trials. A feature's module is imported only when it is needed.

Each entry names something in `liftbench.features`, as `module:name`.
"""

# Runs preflight on a cluster, and returns what it prepared with a `workers.Executor`.
JOIN_CLUSTER = "cluster.joining:join"
# A `record.Meter` that measures a trial for --profile.
PROFILER = "profile.profiler:Profiler"
# Checks a tool-call suite's cases once the servers have listed their tools.
CHECK_SUITE = "suites.preflight:check_cases"
