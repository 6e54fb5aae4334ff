"""Turns the changes in a git history into task folders."""
