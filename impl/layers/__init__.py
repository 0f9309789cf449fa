"""Layers, each with its backward written out beside its forward."""
