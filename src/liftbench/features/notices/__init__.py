"""Sends a run's result to Slack, Discord, email or any service that Apprise knows."""
