"""The vendors' coding agents, a file for each. `session` and `packages` hold what they share."""
