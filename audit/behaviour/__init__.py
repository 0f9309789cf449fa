"""Checks of what has no PyTorch number to be compared with. The report shows their docstrings."""
