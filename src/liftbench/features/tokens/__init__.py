"""`liftbench tokens`: what a server's results cost in tokens."""
