"""A text file of any size, read in pieces."""

import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path

from backcheck.common.errors import InputError
from backcheck.impl.data.limits import MAX_TEXT_BYTES
from backcheck.impl.data.text_file import open_text

PIECE_CHARACTERS = 2**14


class Corpus:
    """`length` counts characters. Those from `held_out_start` on are the last tenth."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        size = self.path.stat().st_size
        if not self.path.is_file():  # a pipe cannot be read twice
            raise InputError(f"{path}: not a regular file; expected one file of text")
        if size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: {size:,} bytes, over the limit of {MAX_TEXT_BYTES:,}")

        self.length, self.fingerprint, blank = 0, 0, True
        for piece in self.pieces():
            if "\0" in piece:
                raise InputError(f"{path}: not UTF-8 text: it holds NUL bytes; save it as UTF-8")
            self.length += len(piece)
            self.fingerprint = zlib.crc32(piece.encode(), self.fingerprint)
            blank = blank and piece.isspace()
        if blank:
            raise InputError(f"{path}: the text is empty")
        self.held_out_start = self.length * 9 // 10
        self.held_out_name = f"the last tenth of {self.path.name}"

    def pieces(self, start: int = 0, stop: int | None = None) -> Iterator[str]:
        """The characters from `start` to `stop`, cut at line ends so that words stay whole."""
        with open_text(self.path) as file:
            at = 0
            while stop is None or at < stop:
                piece = file.read(PIECE_CHARACTERS) + file.readline(PIECE_CHARACTERS)
                if not piece:
                    return
                piece = unicodedata.normalize("NFC", piece)  # "é" is one token, however saved
                if wanted := piece[max(start - at, 0) : None if stop is None else stop - at]:
                    yield wanted
                at += len(piece)
