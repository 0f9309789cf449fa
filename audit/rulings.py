"""What the audit says of one item."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# From the one that weighs most.
VERDICTS = ("fail", "missing", "unchecked", "pass")


@dataclass(frozen=True)
class Ruling:
    verdict: Literal["fail", "missing", "unchecked", "pass"]
    detail: str
    is_open: bool = False  # it fails since its subject is wrong; this very bug was not shown
    masked_by: tuple[int, ...] = ()  # the items to mend before this one can be judged

    @property
    def is_shown(self) -> bool:
        return self.verdict == "fail" and not self.is_open


class Settled(Exception):
    """Ends an item's check early, as when the engine lacks what it needs."""

    def __init__(self, ruling: Ruling) -> None:
        super().__init__(ruling.detail)
        self.ruling = ruling


def left_open(what: str) -> Ruling:
    return Ruling("fail", f"left open, since {what}", is_open=True)


def masked(numbers: Iterable[int], what: str) -> Ruling:
    items = tuple(numbers)
    *others, last = map(str, items)
    names = f"items {', '.join(others)} and {last}" if others else f"item {last}"
    return Ruling("unchecked", f"masked by {names}: {what}", masked_by=items)


def worst(rulings: Iterable[Ruling]) -> Ruling:
    return min(rulings, key=lambda own: (VERDICTS.index(own.verdict), own.is_open))
