"""Results as text. Whatever an engine wrote passes through `plain`, so it stays text."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from backcheck.common.terminal import plain
from backcheck.conformance.judge.results import Results
from backcheck.conformance.reports import failures, tables

COLOURS = {
    "32": r"PASS\b|pass\b|caught\b",
    "31": r"FAIL\b|ERROR\b|REGRESSION\b|MISSED\b|fail\b|error\b(?! /)",
    "33": r"unsupported\b|missing\b|unchecked\b|NOTHING COMPARED",
}


def show(lines: Iterable[str]) -> None:
    colour = (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    for line in map(plain, lines):
        for code, words in COLOURS.items() if colour else ():
            line = re.sub(rf"(^|(?<=\S)  +)({words})", rf"\1\033[{code}m\2\033[0m", line)
        print(line)


def table(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> list[str]:
    """Without the columns that are empty."""
    cells = [[plain(cell) for cell in row] for row in rows]
    kept = [column for column in range(len(headers)) if any(row[column] for row in cells)]
    rows, headers = [[row[i] for i in kept] for row in cells], [headers[i] for i in kept]
    return [*tabulate(rows, headers, disable_numparse=True).splitlines(), ""] if cells else []


def check_lines(results: Results) -> Iterator[str]:
    yield from table(tables.coverage_rows(results), tables.COVERAGE)
    for failure in results.failures:
        yield from failures.lines(failure, results)
        yield ""
    yield from (f"note: {note}" for note in tables.notes(results))
    yield tables.summary(results)
