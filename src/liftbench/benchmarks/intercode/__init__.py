"""InterCode's Bash, SQL and Python environments, by Yang et al. (Princeton).

An answer and the reference are each run on a fresh copy, and compared for the makers' reward.
"""
