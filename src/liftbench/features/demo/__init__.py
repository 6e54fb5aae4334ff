"""A paired experiment on a small local model, which needs no key and costs nothing."""
