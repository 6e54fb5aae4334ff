"""Tasks made from a repository's own history: `liftbench task` and `init --repo`."""
