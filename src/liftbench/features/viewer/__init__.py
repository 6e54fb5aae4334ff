"""`liftbench view`: stored and live runs in a browser."""
