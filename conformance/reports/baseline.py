"""The regression gate. It compares verdicts and never numbers, so rounding cannot trip it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.common.text_files import read_text
from backcheck.conformance.judge.results import BAD, Verdict
from backcheck.conformance.reports.documents import FORMAT, require_replaceable
from backcheck.conformance.reports.failures import some

MAX_BYTES = 16 << 20

# Each list of a result file: the key that names an entry, and what a report calls it.
SECTIONS = {"items": ("number", "item"), "beyond": ("id", "bug"), "cases": ("id", "case")}
KEPT = ("number", "id", "verdict", "fault_caught", "unchecked", "tensor", "wrong", "reason")

Document = Mapping[str, Any]


@dataclass
class Comparison:
    regressions: list[str] = field(default_factory=list)
    tolerated: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        if self.tolerated:
            yield f"known failures, tolerated: {some(self.tolerated, 12)}"
        if self.fixed:
            yield f"these now pass, so update the baseline: {some(self.fixed, 12)}"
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
        return json.dumps({key: entry[key] for key in KEPT if entry.get(key) not in (None, [])})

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
        and str(entry.get("verdict")).lower() in (*get_args(Verdict), "missing", "unchecked")
        and all(isinstance(entry.get(key, []), list) for key in ("unchecked", "wrong"))
    )


def compare(
    baseline: Document, current: Document, selected: Callable[[str], bool] = lambda _: True
) -> Comparison:
    """`selected` says which of the baseline's cases this run was asked to cover."""
    comparison = Comparison()
    for section in (section for section in SECTIONS if section in current):
        key, word = SECTIONS[section]
        before = {str(e[key]): e for e in baseline.get(section, []) if selected(str(e[key]))}
        now = {str(entry[key]): entry for entry in current[section]}
        known = {
            (name.partition("/")[0], own.get("tensor"))
            for name, own in before.items()
            if own["verdict"] == "fail"
        }
        for name in before | now:
            old, new = (_unless_unsound(entries.get(name)) for entries in (before, now))
            # A baseline may lack a derived case, which then shows a bug that it knows from others.
            is_new_witness = new and not old and new.get("derived") and new["verdict"] == "fail"
            if new and is_new_witness and (new["op"], new["tensor"]) in known:
                comparison.tolerated.append(f"{word} {name}")
            elif new or name not in now:
                _compare_entry(comparison, f"{word} {name}", old, new)
    return comparison


def _unless_unsound(entry: Document | None) -> Document | None:
    """Whether a case can be judged at all may hang on the seed, and is no fault of the engine."""
    is_unsound = entry and (entry["verdict"], entry.get("reason")) == ("unsupported", "unsound")
    return None if is_unsound else entry


def _how_it_differs(old: Document, new: Document) -> str | None:
    """A known failure is tolerated only while it is the same one, or a part of it."""
    if old["verdict"] != new["verdict"]:
        return f"was {old['verdict']}, is now {new['verdict']}"
    kinds = [re.sub(r"[\d.]+|:.*", "", str(own.get("message")), flags=re.S) for own in (old, new)]
    if old["verdict"] == "error" and old.get("message") and kinds[0] != kinds[1]:
        return f"it is another error now: {new.get('message')}"
    before, now = old.get("tensor"), new.get("tensor")
    if before and now != before and now not in old.get("wrong", ()):
        return f"failed in {before}, now fails in {now}"
    # Behind a wrong forward, whether a gradient crosses its budget too is chance.
    is_backward = str(before).startswith("grad.") and "wrong" in old
    if is_backward and (
        more := [name for name in new.get("wrong", ()) if name not in old["wrong"]]
    ):
        return f"failed in {before}, now fails in {more[0]} too"
    return None


def _compare_entry(
    comparison: Comparison, name: str, old: Document | None, new: Document | None
) -> None:
    was, now = old["verdict"] if old else "absent", new["verdict"] if new else "gone"
    if old and new and was in BAD and now in BAD:
        if difference := _how_it_differs(old, new):
            comparison.regressions.append(f"{name}: {difference}")
        else:
            comparison.tolerated.append(name)
    elif was in BAD and now == "pass":
        comparison.fixed.append(name)
    elif now in BAD or (was in ("pass", *BAD) and now != "pass"):
        comparison.regressions.append(f"{name}: was {was}, is now {now}")
    if (
        was in ("pass", "fail")
        and now in ("pass", "fail")
        and (lost := _unchecked(new) - _unchecked(old))
    ):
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
