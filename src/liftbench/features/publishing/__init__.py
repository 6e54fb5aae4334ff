"""`liftbench publish`: a static site of runs."""
