"""Suggests what a misspelt name was meant to be."""

import difflib
from collections.abc import Iterable


def nearest(name: str, known: Iterable[str], cutoff: float) -> str | None:
    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower, 1, cutoff)
    return by_lower[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about a name that is certainly wrong."""
    known = list(known)
    near = nearest(name, known, cutoff=0.55)
    return f"; did you mean {near}?" if near else f"; it can be one of {', '.join(known)}"
