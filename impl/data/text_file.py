"""Opening a user's text file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from backcheck.common.errors import InputError


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    """Open UTF-8 text. A byte-order mark is dropped, and every line ending reads as "\\n"."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
