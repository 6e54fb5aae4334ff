"""InterCode's Bash, SQL and Python environments, by Yang et al. (Princeton)."""
