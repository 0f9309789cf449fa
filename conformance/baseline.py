"""The regression gate. It compares verdicts and never numbers, so rounding cannot trip it."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.common.text_files import read_text
from backcheck.conformance.reports.documents import FORMAT, require_replaceable
from backcheck.conformance.results import BAD, Verdict

MAX_BYTES = 16 << 20

# Each list of a result file: the key that names an entry, and what a report calls it.
SECTIONS = {"items": ("number", "item"), "beyond": ("id", "bug"), "cases": ("id", "case")}
KEPT = ("number", "id", "verdict", "fault_caught", "unchecked")

Document = Mapping[str, Any]


@dataclass
class Comparison:
    regressions: list[str] = field(default_factory=list)
    tolerated: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield from (f"known failure, tolerated: {name}" for name in self.tolerated)
        yield from (f"now passes, so update the baseline: {name}" for name in self.fixed)
        yield from (f"REGRESSION {text}" for text in self.regressions)
        count = len(self.regressions)
        yield (
            f"FAIL: {count} regression(s) against the baseline"
            if count
            else "PASS: no regression against the baseline"
        )


def save(path: Path, document: Document) -> None:
    """Only what the gate reads, which is the same on every machine, and one entry to a line."""

    def line(entry: Document) -> str:
        return json.dumps({key: entry[key] for key in KEPT if entry.get(key, []) != []})

    sections = [
        f'"{name}": [\n' + ",\n".join(map(line, document[name])) + "\n]" for name in SECTIONS
    ]
    require_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (f'{{"format": {FORMAT},\n' + ",\n".join(sections) + "}\n").encode())


def load(path: Path) -> Document:
    text = read_text(path, MAX_BYTES)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(document, dict) or "format" not in document:
        raise InputError(f"{path}: not a baseline; write one with --json")
    if document["format"] != FORMAT:
        raise InputError(
            f"{path}: format {document['format']!r}, but this release reads format {FORMAT}"
        )
    for section, (key, _) in SECTIONS.items():
        entries = document.get(section, [])
        if not isinstance(entries, list):
            raise InputError(f"{path}: {section} must be a list")
        for number, entry in enumerate(entries, start=1):
            if not _is_entry(entry, key):
                raise InputError(
                    f"{path}: entry {number} of {section} needs a valid {key} and verdict"
                )
            entry["verdict"] = entry["verdict"].lower()
    if not any(document.get(section) for section in SECTIONS):
        raise InputError(f"{path}: the baseline lists nothing")
    return document


def _is_entry(entry: Any, key: str) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get(key), int | str)
        and str(entry.get("verdict")).lower() in get_args(Verdict)
        and isinstance(entry.get("unchecked", []), list)
    )


def compare(
    baseline: Document, current: Document, selected: Callable[[str], bool] = bool
) -> Comparison:
    """`selected` says which of the baseline's cases this run was asked to cover."""
    comparison = Comparison()
    for section in (section for section in SECTIONS if section in current):
        key, word = SECTIONS[section]
        before = {str(e[key]): e for e in baseline.get(section, []) if selected(str(e[key]))}
        now = {str(entry[key]): entry for entry in current[section]}
        for name in before | now:
            _compare_entry(comparison, f"{word} {name}", before.get(name), now.get(name))
    return comparison


def _compare_entry(
    comparison: Comparison, name: str, old: Document | None, new: Document | None
) -> None:
    was, now = old["verdict"] if old else "absent", new["verdict"] if new else "gone"
    if was in BAD and now in BAD:
        comparison.tolerated.append(name)
    elif was in BAD and now == "pass":
        comparison.fixed.append(name)
    elif now in BAD or (was in ("pass", *BAD) and now != "pass"):
        comparison.regressions.append(f"{name}: was {was}, is now {now}")
    elif was == "pass" and (lost := _unchecked(new) - _unchecked(old)):
        comparison.regressions.append(f"{name}: no longer checked: {', '.join(sorted(lost))}")
    if (
        new
        and now == "pass"
        and new.get("fault_caught") is False
        and (old or {}).get("fault_caught", True)
    ):
        comparison.regressions.append(f"{name}: its bug, put back, is not caught")


def _unchecked(entry: Document | None) -> set[str]:
    return set(map(str, (entry or {}).get("unchecked", [])))
