"""Harbor, Terminal-Bench and MLAgentBench: each task is a folder with its containers and tests."""
