"""Tool-call suites: tasks that are graded on the model's next tool call."""
