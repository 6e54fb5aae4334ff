"""Grading a model's next tool call, for a suite's case."""
