"""What each way of ending a trial means. docs/reference/causes.md shows this table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    """One way for a trial to end, and whether it is then graded, retried or stops the run."""

    meaning: str
    graded: bool = False
    """Whether the arm caused it, so that the trial is graded on what it left. Else it is an error."""
    retries: int = 0
    stops_run: bool = False


CAUSES = {
    "timeout": Cause("ran out of time", graded=True),
    "max_iterations": Cause("ran out of turns", graded=True),
    "max_tokens": Cause("ran out of output tokens", graded=True),
    "context_window": Cause("ran out of context", graded=True),
    "memory": Cause("ran out of memory", graded=True),
    "processes": Cause("started too many processes", graded=True),
    "output": Cause("wrote too much output", graded=True),
    "refusal": Cause("the model refused", graded=True),
    "request_rejected": Cause("the provider rejected the arm's tools or results", graded=True),
    "bad_tool_call": Cause("the provider could not parse the model's tool calls", graded=True),
    "agent_exit": Cause("the agent's command failed", graded=True),
    # Model calls are retried one by one, which keeps the turns that were already paid for.
    "provider_error": Cause("a model call kept failing"),
    "provider_silent": Cause("the provider stalled until the time limit", retries=1),
    "prompt_truncated": Cause("the provider dropped part of the prompt"),
    "server_refused": Cause(
        "a remote server kept refusing calls for its rate limit or the login", retries=1
    ),
    "server_disrupted": Cause("another trial's call crashed or blocked a shared server", retries=2),
    "server_start": Cause("a server did not start, or the agent did not connect to it", retries=2),
    "sandbox_error": Cause("the sandbox or the task's set-up broke", retries=2),
    "grader_error": Cause("the grader could not judge", retries=2),
    "user_error": Cause("the simulated user's model failed"),
    "broken_task": Cause("the task's own solution fails too"),
    "test_patch_not_applied": Cause("the task's hidden tests could not be put in place"),
    "not_graded": Cause("grading was turned off"),
    "contaminated": Cause("the agent was offered another arm's server"),
    "worker_lost": Cause("its worker left the cluster", retries=3),
    "function_error": Cause("an agent that is a Python function raised an exception"),
    "internal_error": Cause("liftbench or a plugin failed"),
    "imported_error": Cause("the tool that ran it reported an error"),
    "provider_down": Cause("the provider is down or refuses the account", stops_run=True),
    "tools_refused": Cause("the provider does not accept an arm's tools", stops_run=True),
    "treatment_missing": Cause("an arm's treatment does not reach its model", stops_run=True),
    "state_carried_over": Cause("a server gave one trial what another had written", stops_run=True),
    "answers_exposed": Cause("a server showed the benchmark's answers or .env", stops_run=True),
    "budget": Cause("the budget ran out", stops_run=True),
    "errors": Cause("one arm had nothing but errors for 25 trials in a row", stops_run=True),
    "code_changed": Cause("a server's or agent's code was edited during the run", stops_run=True),
    "store_error": Cause("the store cannot be written", stops_run=True),
    "cluster_error": Cause("the cluster cannot run trials", stops_run=True),
    "interrupted": Cause("the run was stopped", stops_run=True),
}

LEAK_REASONS = ("state_carried_over", "answers_exposed")
"""Errors which show that a server gave a trial something that it must not have."""
BROKEN_TASK_REASONS = ("broken_task", "test_patch_not_applied")
"""Errors that no retry can fix, and that hit every arm alike."""
MAX_ERROR_RATE = 0.10
"""An arm with a greater share of errors makes its comparisons invalid."""
