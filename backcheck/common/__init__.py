"""Plumbing that the harness and the engine both use. It knows nothing of either."""
