"""Renders results for the terminal, as Markdown with figures, and as JSON."""
