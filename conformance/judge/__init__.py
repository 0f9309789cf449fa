"""Gives a case to an engine, and holds the answer against what is expected."""
