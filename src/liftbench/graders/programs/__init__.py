"""Graders for programs. The `*_runner.py` files run inside the sandbox, on any Python 3."""
