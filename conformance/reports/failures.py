"""Gathers the failing cases into one report for each bug."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from conformance.judge import Measure
from conformance.results import Culprit, Finding, Results, place


@dataclass
class Failure:
    op: str
    where: str
    cause: str | None
    findings: list[Finding] = field(default_factory=list)  # smallest first
    layers: list[str] = field(default_factory=list)  # of models, where it shows by itself
    spreads_to: list[str] = field(default_factory=list)  # cases of models that fail through it

    @property
    def case_ids(self) -> list[str]:
        return [*(finding.id for finding in self.findings), *self.spreads_to]


def failures(results: Results) -> list[Failure]:
    groups: dict[tuple[str, ...], Failure] = {}

    def group(op: str, where: str, cause: str | None, message: str = "") -> Failure:
        alike = [g for g in groups.values() if (g.op, g.where) == (op, where) and not message]
        if alike and cause is None:  # the cause of the others may just not be testable on this one
            return alike[0]
        key = re.sub(r"[-+.e]*\d+", "", cause or message or where)  # numbers vary by case
        return groups.setdefault((op, key), Failure(op, where, cause))

    bad = [finding for finding in results.findings if finding.bad]
    bad.sort(key=lambda f: (f.explanation is None, f.verdict == "error", f.extreme, f.size))
    located = [f for f in bad if f.culprits and not f.convention]
    vague = [
        f for f in bad if f.uses not in ([f.op], []) and f.verdict == "fail" and f not in located
    ]
    for finding in bad:
        if finding not in located and finding not in vague:
            kind = (finding.message or "").partition(":")[0]
            group(finding.op, _where(finding), finding.explanation, kind).findings.append(finding)
    for finding in located:
        for culprit in finding.culprits:
            own = group(culprit.op, place(culprit.tensor), culprit.cause)
            own.layers.append(_layer(finding, culprit))
            own.spreads_to.append(finding.id)
            own.findings = own.findings or [finding]
    for finding in vague:
        known = [g for g in groups.values() if g.op in finding.uses and not finding.convention]
        for failure in known:
            failure.spreads_to.append(finding.id)
        if not known:
            group(
                finding.op,
                "the whole model" if finding.op != "trainer" else "training",
                finding.explanation,
            ).findings.append(finding)
    order = [finding.op for finding in results.findings]
    return sorted(groups.values(), key=lambda failure: order.index(failure.findings[0].op))


def _where(finding: Finding) -> str:
    return place(finding.tensor) if finding.tensor else "it did not answer"


def _layer(finding: Finding, culprit: Culprit) -> str:
    return f"{finding.op} layer {culprit.layer}"


def lines(failure: Failure, results: Results) -> Iterator[str]:
    """A failure as plain text: where, how much, why, and how to repeat it."""
    shown = failure.findings[0]
    ran = [f for f in results.findings if f.op == shown.op and f.verdict != "unsupported"]
    in_model = failure.op != shown.op
    count = f"{len(failure.findings)} of {len(ran)} cases" if not in_model else "in a model"
    if failure.where.startswith("backward") and not any(f.tensor == "output" for f in ran):
        count += "; forward is right" if shown.uses == [shown.op] else ""
    title = "ERROR" if shown.verdict == "error" else "FAIL"
    yield f"{title} {failure.op}: {failure.where}".ljust(52) + f"  {count}"

    wrong = shown.first_wrong
    extreme = ", extreme values" if shown.extreme else ""
    yield f"  smallest failing case: {shown.id}" + (
        f" ({shown.inputs}{extreme})" if shown.inputs else ""
    )
    if shown.message:
        yield f"  {shown.message}"
    yield from (f"  | {line}" for line in shown.output.splitlines()[-12:])
    if wrong:
        yield f"  {_numbers(wrong)}"
    if failure.layers:
        yield f"  wrong by itself: {_some(failure.layers)}"
    if shown.convention:
        yield "  cause: a convention, not a bug, if it is on purpose. Add to backcheck.toml:"
        yield from (f"    {line}" for line in shown.paste)
    elif failure.cause or shown.verdict == "fail":
        yield f"  cause: {failure.cause or 'not established; no known mistake gives these numbers'}"
    facts = [
        *shown.facts,
        *(
            fact
            for f in failure.findings
            for fact in f.facts
            if "own forward" in fact or "that forward" in fact
        ),
    ]
    yield from (f"  note: {fact}" for fact in dict.fromkeys(facts))
    if spread := [name for name in failure.spreads_to if name != shown.id]:
        yield f"  also fails: {_some(spread)}"
    op = "" if shown.op in ("trainer", "describe") else f" --op {shown.op}"
    yield f"  repeat: {results.command}{op} --seed {results.seed}"
    if shown.replay:
        yield f"  debug: {shown.replay}"


def _numbers(wrong: Measure) -> str:
    if wrong.problem:
        return f"{wrong.name}: {wrong.problem}"
    index = f"[{','.join(map(str, wrong.index))}]" if wrong.index else ""
    digits = next(
        (n for n in (4, 7, 10) if f"{wrong.got:.{n - 1}g}" != f"{wrong.want:.{n - 1}g}"), 17
    )
    size = (
        f"; the error is {share_text(wrong.share)} times the budget"
        if math.isfinite(wrong.share)
        else ""
    )
    return f"{wrong.name}{index}: got {wrong.got:.{digits}g}, PyTorch {wrong.want:.{digits}g}{size}"


def share_text(share: float | None) -> str:
    if share is None:
        return ""
    if not math.isfinite(share):
        return "∞"
    return f"{share:.2f}" if share < 100 else f"{share:.1e}".replace("e+0", "e").replace("e+", "e")


def _some(names: list[str], most: int = 6) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
