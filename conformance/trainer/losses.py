"""Reads the losses that a training program wrote, and how finely it wrote them."""

import itertools
import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from backcheck.common.errors import InputError
from backcheck.common.text_files import read_text

MAX_BYTES = 1 << 20
NUMBER = re.compile(
    r"[-+]?(\d{1,40}\.?\d{0,80}|\.\d{1,80})(e[-+]?\d{1,3})?|[-+]?(nan|inf|infinity)", re.I | re.A
)
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #DIV/0!
LABEL = re.compile(r"(step|epoch|iter|iteration|loss)", re.I)
LOSS, TRAINING_LOSS = re.compile("loss", re.I), re.compile(r"(train(ing)?.?)?loss", re.I)


def read_losses(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The losses, and the size of the last digit of each.

    A line holds a loss, or a step number and a loss; or one line holds them all. Among further
    numbers, the loss is the one that its label or the header calls so.
    """
    rows: list[tuple[int, list[str]]] = []
    header: list[str] = []
    for number, line in enumerate(read_text(path, MAX_BYTES).splitlines(), start=1):
        text = COMMENT.split(line)[0]
        words = [word for word in re.split(r"[\s,;:=|\[\]{}\"']+", text) if word]
        if not rows and line.strip() and not any(map(NUMBER.fullmatch, words)):
            is_below_header = len(header) > 1 and any(map(LOSS.search, header))  # as units are
            header = (
                header if is_below_header and not LOSS.search(line) else _columns(line.lstrip("# "))
            )
        words = _named_loss(path, words, header, _columns(text))
        odd = [word for word in words if not NUMBER.fullmatch(word)]
        if odd and (rows or len(odd) < len(words)):  # words alone, before any number, are a header
            raise InputError(f"{path.name}, line {number}: {odd[0][:40]!r} is not a number")
        if words and not odd:
            rows.append((number, words))
    if not rows:
        raise InputError(f"{path.name} holds no losses")

    firsts = [Decimal(words[0]) for _, words in rows]
    numbered = firsts[0] in (0, 1) and all(step == firsts[0] + i for i, step in enumerate(firsts))
    columns = 2 if numbered and len(rows[0][1]) == 2 else 1
    for number, words in rows if len(rows) > 1 else ():
        if len(words) != columns:
            hint = "each line should be LOSS or STEP LOSS, with a decimal point and not a comma"
            raise InputError(f"{path.name}, line {number}: it has {len(words)} numbers; {hint}")
    losses = [Decimal(word) for _, words in rows for word in words[columns - 1 :]]
    return np.array([float(loss) for loss in losses]), _last_digits(losses)


def _columns(line: str) -> list[str]:
    cells = re.split(r"[,;\t|]" if re.search(r"[,;\t|]", line) else r"\s+", line.strip())
    return [cell.strip(' "') for cell in cells]


def _named_loss(path: Path, words: list[str], header: list[str], cells: list[str]) -> list[str]:
    """The words of a line, cut down to its loss where that has a name."""
    pairs = [
        (label, value) for label, value in itertools.pairwise(words) if NUMBER.fullmatch(value)
    ]
    if len(header) == len(cells) > 1 and not any(LOSS.search(label) for label, _ in pairs):
        pairs = [
            (label, cell)
            for label, cell in zip(header, cells, strict=True)
            if NUMBER.fullmatch(cell)
        ]
    elif sum(bool(NUMBER.fullmatch(label)) for label, _ in pairs):  # some numbers have no name
        pairs = []
    losses = [(label, value) for label, value in pairs if LOSS.search(label)]
    training = [value for label, value in losses if TRAINING_LOSS.fullmatch(label)]
    if len(training) == 1 or len(losses) == 1:
        return training or [losses[0][1]]
    if len({label for label, _ in losses}) > 1:
        names = " and ".join(label for label, _ in losses[:3])
        raise InputError(f"{path.name} has {names}; call the one to judge `loss`")
    return [word for word in words if not LABEL.fullmatch(word)]


def _last_digits(losses: list[Decimal]) -> np.ndarray:
    # %g drops trailing zeros, so the format is read off the longest numbers, not off each one.
    written = [loss.as_tuple() for loss in losses if loss.is_finite()]
    finest = min((int(number.exponent) for number in written), default=0)
    digits = max((len(number.digits) for number in written), default=0)
    return np.array([10.0 ** min(max(finest, loss.adjusted() - digits + 1), 30) for loss in losses])
