"""The rows and sentences that the terminal and the Markdown report share."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from backcheck.conformance.judge.results import Finding, Results
from backcheck.conformance.reports.failures import share_text, short, some
from backcheck.oracle.names import Name

COVERAGE = ("operation", "verdict", "passed", "worst error / budget", "would catch", "not checked")


def verdict_of(findings: Sequence[Finding]) -> str:
    verdicts = {finding.verdict for finding in findings}
    return next(v for v in ("fail", "error", "pass", "unsupported") if v in verdicts)


def offered(results: Results) -> dict[str, list[Finding]]:
    return {op: own for op, own in results.by_op().items() if own[0].reason != "absent"}


def coverage_rows(results: Results) -> Iterator[list[str]]:
    for op, findings in offered(results).items():
        compared = [own for own in findings if own.verdict != "unsupported"]
        shares = [own.share for own in compared if own.share is not None]
        passed = f"{sum(own.verdict == 'pass' for own in compared)}/{len(compared)}"
        verdict = verdict_of(findings)
        finest = _would_catch(compared) if verdict == "pass" else ""
        if verdict == "pass" and all("backward" in own.unchecked for own in compared):
            verdict = "pass, forward only"
        yield [
            op,
            verdict,
            passed,
            share_text(max(shares, default=None)),
            finest,
            "; ".join(_gaps(findings)),
        ]


def _would_catch(findings: Sequence[Finding]) -> str:
    """A uniform relative error of this size, in any one tensor, would have failed some case."""
    finest: dict[Name, float] = {}
    for finding in findings:
        for name, resolution in finding.resolutions.items():
            own = finding.measure(name)
            caught = resolution * (1 + (own.share if own else 0))  # its own error might hide a part
            finest[name] = min(finest.get(name, math.inf), caught)
    if not finest:
        return ""
    name, coarsest = max(finest.items(), key=lambda own: own[1])
    if coarsest >= 1:
        return f"nothing in {name}"
    step = 10.0 ** math.floor(math.log10(coarsest))
    rounded = math.ceil(coarsest / step) * step
    return short(rounded) if rounded < 1e-3 else f"{100 * rounded:g}%"


def _gaps(findings: Sequence[Finding]) -> Iterator[str]:
    judged = [own for own in findings if own.measures]
    for part, count in Counter(part for own in judged for part in own.unchecked).items():
        yield part if count == len(judged) else f"{part} in {_cases(count)}"
    declined = [str(own.message)[:60] for own in findings if own.reason == "declined"]
    if declined:
        yield f"{_cases(len(declined))} ({some(declined, 2, ' / ')})"
    if refused := sum(own.reason == "raised" for own in findings):
        yield f"{_cases(refused)} (see the notes)"


def _cases(count: int) -> str:
    return f"{count} case{'s' * (count != 1)}"


def notes(results: Results) -> Iterator[str]:
    """The derived cases that the engine refused, and what else a reader should know."""
    for op, findings in offered(results).items():
        refused: dict[str, list[str]] = {}
        for own in (own for own in findings if own.reason == "raised"):
            kind = str(own.message).partition(":")[0]
            first = next((key for key in refused if key.partition(":")[0] == kind), None)
            refused.setdefault(first or str(own.message).splitlines()[0][:100], []).append(
                own.id.partition("/")[2]
            )
        yield from (
            f"{op} was not judged on {some(cases, 4)}: {why}" for why, cases in refused.items()
        )
        yield from (
            f"{op}: {note}" for note in dict.fromkeys(n for own in findings for n in own.notes)
        )
    yield from results.notes


def summary(results: Results) -> str:
    counts, own = results.counts(), offered(results)
    setting = f"({results.dtype}, seed {results.seed})"
    if not results.compared:
        why = (
            "none of its cases could be run"
            if own
            else "it offers none of the operations asked for"
        )
        return f"NOTHING COMPARED: {why} {setting}"
    passing = sum(verdict_of(findings) == "pass" for findings in own.values())
    gaps = sum(finding.reason in ("declined", "raised") for finding in results.findings)
    parts = [f"{_cases(counts['pass'])} passed", f"{counts['fail']} failed"]
    parts += [f"{counts['error']} ended in an error"] * bool(counts["error"])
    parts += [f"{gaps} not checked"] * bool(gaps)
    operations = f"{passing} of {len(own)} operation{'s' * (len(own) > 1)} passed"
    return f"{'PASS' if results.passed else 'FAIL'}: {operations}; {', '.join(parts)} {setting}"
