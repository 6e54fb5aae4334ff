"""`liftbench ablate`: what each of a server's tools adds."""
