"""The error that stands for a user's mistake rather than ours."""


class InputError(ValueError):
    """Bad input from a user. The message is one line that names the cause."""


def first_line(error: BaseException) -> str:
    """Of an error in a user's code, with its type."""
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
