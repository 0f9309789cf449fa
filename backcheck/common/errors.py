"""The error that stands for a user's mistake rather than ours."""


class InputError(ValueError):
    """Bad input from a user. The message is one line that names the cause."""
