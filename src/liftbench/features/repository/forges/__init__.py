"""Clients for GitHub, GitLab and issue trackers."""
