"""x"""

OUTAGE = "The service is not available"
"""What a task's own server says when the fault lies in neither the call nor the agent."""
