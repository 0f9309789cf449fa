"""The audit's results for the terminal, as Markdown and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from backcheck.audit.run import AuditResults, Catch, Outcome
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

CAUGHT = {True: "caught", False: "MISSED", None: "not put back"}
VERDICTS = (
    "An item **passes** where the engine is shown free of the bug. It **fails** where the bug is "
    "shown, or where its subject is wrong in a way that leaves it open. It is **missing** where "
    "the engine does not offer the feature, and else **unchecked**, as when another bug masks it."
)
PUT_BACK = (
    "**Verdict** is the engine as it is, with its worst error as a share of the budget; up to 1 "
    "passes. **Put back** is the same check with the bug in the engine. It is caught only if the "
    "check fails for the expected reason. A missing feature is put back as a wrong one."
)


def tally(outcomes: Sequence[Outcome], what: str) -> str:
    verdicts, total = Counter(o.ruling.verdict for o in outcomes), len(outcomes)
    parts = [f"{verdicts['pass']} of {total} {what} pass"]
    parts += [f"{verdicts[v]} {v}" for v in ("fail", "missing", "unchecked") if verdicts[v]]
    if catches := Counter(o.catch.caught for o in outcomes if o.catch):
        left_out = f" ({catches[None]} not put back)" * bool(catches[None])
        parts.append(f"and {catches[True]} of {total} are caught when put back{left_out}")
    return ", ".join(parts)


def other_counts(audit: AuditResults) -> str:
    counts, operations = audit.results.counts(), tables.offered(audit.results).values()
    passing = sum(tables.verdict_of(own) == "pass" for own in operations)
    parts = [
        f"{passing} of {len(operations)} operations pass",
        f"{counts['pass']} of {counts.total() - counts['unsupported']} cases match PyTorch",
    ]
    return "; ".join(parts + ([tally(audit.beyond, "further known bugs")] if audit.beyond else []))


def lines(audit: AuditResults) -> Iterator[str]:
    def row(o: Outcome) -> list[str]:
        title = textwrap.shorten(o.bug.wrong, 66, placeholder="...")
        put_back = CAUGHT[o.catch.caught] if o.catch else ""
        return [str(o.key), title, o.ruling.verdict, share_text(o.share), put_back]

    for failure in audit.results.failures:
        yield from [*failures.lines(failure, audit.results), ""]
    columns = ("item", "bug", "verdict", "error / budget", "put back")
    yield from terminal.table(map(row, audit.items), columns)
    for o in audit.items + audit.beyond:
        label = f"item {o.key}" if isinstance(o.key, int) else o.key
        if o.ruling.verdict != "pass":
            yield f"{o.ruling.verdict.replace('fail', 'FAIL')} {label}: {o.ruling.detail}"
        elif o.catch and o.catch.caught is False:
            yield f"FAIL {label}: its bug was not caught: {o.catch.where}"
    yield from (f"note: {note}" for note in audit.results.notes)
    yield other_counts(audit)
    yield f"{status(audit)}: {tally(audit.items, 'audit items')}{_cases_fail(audit)}"


def status(audit: AuditResults) -> str:
    return "PASS" if audit.passed else "FAIL" if audit.compared else "NOTHING COMPARED"


def _cases_fail(audit: AuditResults) -> str:
    bad = list(dict.fromkeys(finding.op for finding in audit.results.findings if finding.bad))
    return f"; cases fail in {failures.some(bad)}" if bad else ""


def sections(audit: AuditResults, folder: Path) -> Iterator[str]:
    headline = markup.text(tally(audit.items, "audit items") + _cases_fail(audit))
    yield f"# Audit of {markup.text(audit.results.engine)}"
    mark = markup.MARKS["pass" if audit.passed else "fail"]
    yield f"{mark} **{headline}.** {other_counts(audit)}."
    yield PUT_BACK if audit.is_builtin else VERDICTS
    if notes := list(tables.notes(audit.results)):
        yield "\n".join(f"- {markup.text(note)}" for note in notes)
    columns = ("The bug", "Verdict", "Evidence", *["Put back"] * audit.is_builtin)
    yield "## The 23 items"
    yield "Numbered as in the published audit of the Gekko ML framework."
    yield markup.table(
        ("Item", "Kind", *columns), [[str(o.key), o.bug.kind, *_cells(o)] for o in audit.items]
    )
    yield from markdown.failure_section(audit.results, folder, "audit")
    if audit.beyond:
        yield "## Beyond the audit"
        yield "Bugs reported against other hand-written engines, or found by running them."
        yield markup.table(columns, map(_cells, audit.beyond))
    yield from markdown.result_sections(audit.results, folder, "audit")


def _cells(outcome: Outcome) -> list[str]:
    verdict = [markup.marked(outcome.ruling.verdict), share_text(outcome.share)]
    cells = [outcome.bug.wrong, ", ".join(filter(None, verdict)), outcome.ruling.detail]
    return [*cells, _catch_text(outcome.catch)] if outcome.catch else cells


def _catch_text(catch: Catch) -> str:
    start = {True: "✅ caught: ", False: "❌ missed: ", None: "➖ "}[catch.caught]
    return start + catch.where + (f". Cause: {catch.cause}" if catch.cause else "")


def document(audit: AuditResults) -> dict[str, Any]:
    def entry(o: Outcome) -> dict[str, Any]:
        return {
            "number" if isinstance(o.key, int) else "id": o.key,
            "kind": o.bug.kind,
            "bug": o.bug.wrong,
            "verdict": o.ruling.verdict,
            "share_of_budget": finite_or_none(o.share),
            "detail": o.ruling.detail,
            "left_open": o.ruling.is_open,
            "masked_by": list(o.ruling.masked_by),
            "fault_caught": o.catch and o.catch.caught,
            "fault_where": o.catch and o.catch.where,
            "fault_cause": o.catch and o.catch.cause,
        }

    bugs = {"items": list(map(entry, audit.items)), "beyond": list(map(entry, audit.beyond))}
    return documents.check_document(audit.results) | {"passed": audit.passed, **bugs}


def deliver(audit: AuditResults, delivery: Delivery, new_baseline: Path | None) -> int:
    """Returns the exit status."""
    assert delivery.folder is not None
    report, entries = delivery.folder / "audit.md", document(audit)
    markup.write(report, sections(audit, delivery.folder))
    written = [report, delivery.json_file]
    if new_baseline and audit.compared:
        baseline.save(new_baseline, entries)
        written.append(new_baseline)
    passed = delivery.finish(entries, [*lines(audit), f"wrote {', '.join(map(str, written))}"])
    if not audit.compared:
        return 1 if delivery.regressed else 2
    return 0 if passed or new_baseline else 1
