"""The audit's results for the terminal, as Markdown and as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from backcheck.audit.run import AuditResults, Outcome
from backcheck.conformance.judge.results import finite_or_none
from backcheck.conformance.reports import (
    baseline,
    documents,
    failures,
    markdown,
    markup,
    tables,
    terminal,
)
from backcheck.conformance.reports.delivery import Delivery
from backcheck.conformance.reports.failures import share_text


def tally(outcomes: Sequence[Outcome], what: str) -> str:
    passed, caught = sum(o.verdict == "pass" for o in outcomes), sum(o.caught for o in outcomes)
    total = len(outcomes)
    return f"{passed} of {total} {what} pass, and {caught} of {total} are caught when put back"


def headlines(audit: AuditResults) -> list[str]:
    counts = audit.results.counts()
    cases = f"{counts['pass']} of {counts.total() - counts['unsupported']} cases match PyTorch"
    return [tally(audit.items, "audit items"), tally(audit.beyond, "further known bugs"), cases]


def lines(audit: AuditResults) -> Iterator[str]:
    def row(o: Outcome) -> list[str]:
        title = textwrap.shorten(o.bug.wrong, 66, placeholder="...")
        return [
            str(o.bug.key),
            title,
            o.verdict,
            share_text(o.share),
            "caught" if o.caught else "MISSED",
        ]

    columns = ("fixed", "error / budget", "put back")
    yield from terminal.table(tables.coverage_rows(audit.results), tables.COVERAGE)
    yield from terminal.table(map(row, audit.beyond), ("beyond the audit", "bug", *columns))
    yield from terminal.table(map(row, audit.items), ("item", "bug", *columns))
    for failure in audit.results.failures:
        yield from [*failures.lines(failure, audit.results), ""]
    for outcome in audit.items + audit.beyond:
        if not outcome.caught:
            why = outcome.detail or f"its bug was not caught: {outcome.where}"
            yield f"FAIL {outcome.bug.label}: {why}"
    first, *others = headlines(audit)
    yield from others
    yield f"{'PASS' if audit.passed else 'FAIL'}: {first}"


def sections(audit: AuditResults, folder: Path) -> Iterator[str]:
    first, *others = headlines(audit)
    yield "# Audit of the NumPy engine"
    yield f"{markup.MARKS['pass' if audit.passed else 'fail']} **{first}.** {'. '.join(others)}."
    yield (
        "**Fixed** is the engine as it is, with its worst error as a share of the budget; up to 1 "
        "passes. **Put back** is the same check with the bug injected. It is caught only if the "
        "check fails for the expected reason. The cause is diagnosed from the numbers alone."
    )
    yield from markdown.failure_section(audit.results, folder, "audit")
    columns = ("The bug", "Its check", "Fixed", "Put back")
    yield "## The 23 items"
    yield "Numbered as in the published audit of the Gekko ML framework."
    yield markup.table(
        ("Item", "Kind", *columns), [[str(o.bug.key), o.bug.kind, *_cells(o)] for o in audit.items]
    )
    yield "## Beyond the audit"
    yield "Bugs reported against other hand-written engines, or found by running them."
    yield markup.table(columns, map(_cells, audit.beyond))
    yield from markdown.result_sections(audit.results, folder, "audit")


def _cells(outcome: Outcome) -> list[str]:
    bug = outcome.bug
    checks = [*bug.cases, *([bug.behaviour.__doc__ or ""] if bug.behaviour else [])]
    fixed = ", ".join(
        filter(None, [markup.marked(outcome.verdict), share_text(outcome.share), outcome.detail])
    )
    found = f"caught in {outcome.where}" if outcome.fault_share else f"caught: {outcome.where}"
    put_back = f"✅ {found}" if outcome.caught else f"❌ missed: {outcome.where}"
    if bug.stand_in:
        put_back += f" (the fault is a plausible wrong implementation: {bug.stand_in})"
    return [
        bug.wrong,
        ", ".join(checks),
        fixed,
        put_back + (f". Cause: {outcome.cause}" if outcome.cause else ""),
    ]


def document(audit: AuditResults) -> dict[str, Any]:
    def entry(o: Outcome) -> dict[str, Any]:
        return {
            "number" if isinstance(o.bug.key, int) else "id": o.bug.key,
            "kind": o.bug.kind,
            "bug": o.bug.wrong,
            "verdict": o.verdict,
            "share_of_budget": finite_or_none(o.share),
            "detail": o.detail,
            "fault_caught": o.caught,
            "fault_where": o.where,
            "fault_cause": o.cause,
        }

    bugs = {"items": list(map(entry, audit.items)), "beyond": list(map(entry, audit.beyond))}
    return documents.check_document(audit.results) | {"passed": audit.passed, **bugs}


def deliver(audit: AuditResults, delivery: Delivery, new_baseline: Path | None) -> int:
    """Returns the exit status."""
    assert delivery.folder is not None
    report, entries = delivery.folder / "audit.md", document(audit)
    markup.write(report, sections(audit, delivery.folder))
    written = [report, delivery.json_file]
    if new_baseline:
        baseline.save(new_baseline, entries)
        written.append(new_baseline)
    passed = delivery.finish(entries, [*lines(audit), f"wrote {', '.join(map(str, written))}"])
    return 0 if passed or new_baseline else 1
