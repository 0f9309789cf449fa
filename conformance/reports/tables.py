"""The rows and sentences that the terminal and the Markdown report share."""

from collections.abc import Iterator, Sequence

from backcheck.conformance.reports.failures import share_text
from backcheck.conformance.results import Finding, Results

COVERAGE = ("operation", "verdict", "passed", "worst error / budget", "not checked")


def verdict_of(findings: Sequence[Finding]) -> str:
    verdicts = {finding.verdict for finding in findings}
    return next(v for v in ("fail", "error", "pass", "unsupported") if v in verdicts)


def is_offered(findings: Sequence[Finding]) -> bool:
    return any(finding.message != "not implemented" for finding in findings)


def coverage_rows(results: Results) -> Iterator[list[str]]:
    for op, findings in results.by_op().items():
        if not is_offered(findings):
            continue
        skipped = [f for f in findings if f.verdict == "unsupported"]
        gaps = list(dict.fromkeys(part for f in findings for part in f.unchecked))
        if skipped:
            reasons = list(dict.fromkeys(str(f.message)[:60] for f in skipped))
            gaps.append(f"{len(skipped)} unsupported ({'; '.join(reasons[:3])})")
        shares = [f.share for f in findings if f.share is not None]
        passed = f"{sum(f.verdict == 'pass' for f in findings)}/{len(findings)}"
        verdict = verdict_of(findings)
        if verdict == "pass" and "backward" in gaps:
            verdict = "pass, forward only"
        yield [op, verdict, passed, share_text(max(shares, default=None)), ", ".join(gaps)]


def absent(results: Results) -> list[str]:
    return [op for op, findings in results.by_op().items() if not is_offered(findings)]


def summary(results: Results) -> str:
    counts = results.counts()
    verdict = "PASS" if results.passed else "FAIL" if results.compared else "NOTHING COMPARED"
    checked = sum(verdict_of(findings) != "unsupported" for findings in results.by_op().values())
    setting = f"{results.dtype}, seed {results.seed}"
    return (
        f"{verdict}: {counts['pass']} cases passed, {counts['fail']} failed, "
        f"{counts['error']} ended in an error, {counts['unsupported']} unsupported; "
        f"{checked} of {len(results.by_op())} operations checked ({setting})"
    )
