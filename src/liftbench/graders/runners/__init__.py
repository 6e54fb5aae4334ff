"""Test runners: which command runs a patch's tests, and what a run of it proves."""
