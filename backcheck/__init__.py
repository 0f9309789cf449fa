"""The front door: command line, pytest plugin and starter files."""
