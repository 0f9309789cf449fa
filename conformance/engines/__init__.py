"""The ways to reach an engine: in this process, in a Python worker, or as a program."""
