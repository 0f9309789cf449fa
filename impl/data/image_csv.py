"""Images as CSV: one image a line, the label first, then pixels from 0 to 255."""

import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.data.limits import MAX_ARRAY_BYTES, MAX_CLASSES, MAX_CSV_LINE
from backcheck.impl.data.text_file import open_text

DELIMITERS = ",;\t|"
PADDING = DELIMITERS + " \n\xa0"
LABEL_NAMES = {"label", "labels", "class", "target", "digit"}
NUMBERED_PIXEL = re.compile(r"pixel\D?\d{1,9}|\d{1,9}(x\d{1,9})?")  # "pixel12", "12" or "1x13"
BLOCK_CHARACTERS = 2**20


class Line(NamedTuple):
    number: int
    text: str


class NoLabels(InputError):
    """The header names pixels alone, as in the test.csv of a Kaggle competition."""


def read_csv(path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """Return (images uint8 [N, pixels], labels int64 [N])."""
    with open_text(path) as file:
        lines = _filled_lines(file, path)
        header: list[str] = []
        for first in lines:
            cells = _cells(first, path)
            if not _is_heading(cells):
                break
            header = cells
        else:
            raise InputError(f"{path}: no rows of numbers")
        if len(cells) < 2:
            raise InputError(
                f"{path}: line {first.number} has one column; expected a label and pixels, "
                "separated by commas, semicolons or tabs"
            )

        if len(header) > 2 and len(header) != len(cells):
            raise InputError(
                f"{path}: line {first.number} has {len(cells)} columns, "
                f"but the header has {len(header)}"
            )

        label, *pixel_columns = (
            _column_order(header, path) if len(header) == len(cells) else range(len(cells))
        )
        largest = np.full(len(cells), 255)
        largest[label] = MAX_CLASSES - 1
        pixels, labels = bytearray(), []
        for block in _blocks(chain([first], lines)):
            values = _parse(block, first, largest, path)
            labels.append(values[:, label].astype(np.int64))
            pixels += values.astype(np.uint8).take(pixel_columns, axis=1).tobytes()
            if len(pixels) > MAX_ARRAY_BYTES:
                raise InputError(f"{path}: over the limit of {MAX_ARRAY_BYTES:,} pixels")
    return np.frombuffer(pixels, np.uint8).reshape(-1, len(cells) - 1), np.concatenate(labels)


def _filled_lines(file: TextIO, path: str | Path) -> Iterator[Line]:
    """The lines that hold something, without the empty cells that spreadsheets append."""
    for number, text in enumerate(iter(lambda: file.readline(MAX_CSV_LINE + 1), ""), start=1):
        if len(text) > MAX_CSV_LINE:
            raise InputError(f"{path}: line {number} is over {MAX_CSV_LINE:,} characters long")
        if text.strip(PADDING + '"'):
            yield Line(number, text.rstrip(PADDING))


def _blocks(lines: Iterator[Line]) -> Iterator[list[Line]]:
    block: list[Line] = []
    size = 0
    for line in lines:
        if size > BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
        block.append(line)
        size += len(line.text)
    yield block


def _delimiter(line: Line) -> str:
    # A comma beside another delimiter is a decimal comma.
    return next((mark for mark in reversed(DELIMITERS) if mark in line.text), ",")


def _cells(line: Line, path: str | Path) -> list[str]:
    try:
        (cells,) = csv.reader([line.text], delimiter=_delimiter(line), skipinitialspace=True)
        return [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}: line {line.number} is not CSV ({error})") from None


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _is_heading(cells: list[str]) -> bool:
    """A title or a header. A first row with a typing error is neither, and is reported."""
    numbers = [_number(cell) for cell in cells]
    if all(number is None for number in numbers):
        return True
    # pandas numbers the columns that have no name. Past 255, those numbers cannot be pixels.
    numbered = numbers[1:] in (list(range(len(cells) - 1)), list(range(1, len(cells))))
    return numbered and (numbers[0] is None or len(cells) > 257)


def _column_order(header: list[str], path: str | Path) -> list[int]:
    """The label's column, then the pixels' columns: by their numbers, where all have one."""
    names = [name.lower() for name in header]
    label = next((column for column, name in enumerate(names) if name in LABEL_NAMES), 0)
    if names[label].startswith("pixel"):
        raise NoLabels(f"{path}: no labels: the first column is {header[0]!r}")
    pixels = [column for column in range(len(names)) if column != label]
    if all(NUMBERED_PIXEL.fullmatch(names[column]) for column in pixels):
        pixels.sort(key=lambda column: [int(n) for n in re.findall(r"\d+", names[column])])
    return [label, *pixels]


def _parse(block: list[Line], first: Line, largest: np.ndarray, path: str | Path) -> np.ndarray:
    """values[line, column], each a whole number from 0 to largest[column]."""
    texts, delimiter = [line.text for line in block], _delimiter(first)
    for dtype in (np.int32, np.float64):  # integers parse ten times faster
        # NumPy before 2.3 reads "0.5" as the integer 0, with only a warning.
        with suppress(ValueError), warnings.catch_warnings(action="error"):
            values = np.loadtxt(
                texts, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=2
            )
            if values.shape == (len(block), len(largest)) and np.array_equal(
                values, values.round().clip(0, largest)
            ):
                return values
    # Cell by cell is slow, but it takes decimal commas too and can say what is wrong.
    return np.array([_parse_line(line, first, largest.tolist(), path) for line in block])


def _parse_line(line: Line, first: Line, largest: list[int], path: str | Path) -> list[float]:
    cells = _cells(line, path)
    if len(cells) != len(largest):
        raise InputError(
            f"{path}: line {line.number} has {len(cells)} columns, "
            f"but line {first.number} has {len(largest)}"
        )
    values = []
    for column, (cell, most) in enumerate(zip(cells, largest, strict=True), start=1):
        value = _number(cell)
        if value is None or not 0 <= value <= most or not value.is_integer():
            raise InputError(
                f"{path}: line {line.number}, column {column}: "
                f"{cell[:40]!r} is not a whole number from 0 to {most}"
            )
        values.append(value)
    return values
