"""The gateway: a sandboxed agent's only way to its model, its servers and the allowed hosts."""
