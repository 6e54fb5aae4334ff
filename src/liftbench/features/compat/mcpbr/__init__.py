"""mcpbr's results file."""
