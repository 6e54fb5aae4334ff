"""Renders the JSON in tool results as compact JSON, Markdown or TOON."""
