"""The vendors' coding agents, a file for each. `adapter` and `session` hold what they share."""
