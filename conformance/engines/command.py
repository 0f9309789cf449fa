"""Reads the command that a user has given for an engine."""

import os.path
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

from backcheck.common.errors import InputError

_is_file = os.path.isfile  # unlike pathlib's, it takes a word of any length


def parse_command(command: str, local: Collection[str] = ()) -> list[str]:
    """The words of a command, with paths made absolute so that it runs from any folder.

    `local` are file names that belong to the folder in which it will run.
    """
    try:
        words = [command] if _is_file(command) else shlex.split(command)
    except ValueError as error:
        raise InputError(f"cannot read the command {command!r}: {error}") from None
    if not words:
        raise InputError("the command is empty")
    first, *arguments = words
    program = shutil.which(first) or shutil.which(f"./{first}")
    if program is None and _is_file(first):
        raise InputError(f"cannot run {first}: not executable; compile it, or name its interpreter")
    if program is None:
        raise InputError(f"cannot run {first}: it was not found")

    def anchored(word: str) -> str:
        is_path = _is_file(word) or ("/" in word and os.path.lexists(word))
        return (
            str(Path(word).absolute()) if is_path and os.path.normpath(word) not in local else word
        )

    return [str(Path(program).absolute()), *map(anchored, arguments)]
