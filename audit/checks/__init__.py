"""The checks of the 23 items. They know an engine only through its adapter or its program."""
