"""Pieces of Markdown in which an engine's words stay text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.common.terminal import plain

MARKS = {"pass": "✅", "fail": "❌", "error": "❌", "unsupported": "➖"}
MARKS |= {"missing": "➖", "unchecked": "❔"}  # of an audit item


def text(raw: str) -> str:
    """Text that no renderer takes for markup, a link or a mention."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", plain(raw))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"://|www\.|@|#(?=\d)", lambda m: f"{m[0][0]}&#8203;{m[0][1:]}", escaped)


def block(lines: Iterable[str]) -> str:
    body = "\n".join(map(plain, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}"


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are taken as plain text."""
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)


def marked(verdict: str) -> str:
    return f"{MARKS[verdict.partition(',')[0]]}\N{NO-BREAK SPACE}{verdict}"


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def require_replaceable(path: Path) -> None:
    """A report replaces an earlier one, but not a user's own notes of the same name."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(20)
        if start and not start.startswith((b"# backcheck", b"# Audit of")):
            raise InputError(
                f"{path}: it exists and is no report of ours, so it is not overwritten"
            )


def write(path: Path, sections: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, ("\n\n".join(sections) + "\n").encode(errors="backslashreplace"))
