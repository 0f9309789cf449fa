"""Runs each audit item's checks on the built-in engine, and again with the item's bug put back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from backcheck.audit import BEYOND, ITEMS
from backcheck.audit.records import Broken, Bug
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.judge.results import Finding, Results, Verdict
from backcheck.conformance.runner import Progress, check


@dataclass(frozen=True)
class Outcome:
    bug: Bug
    verdict: Verdict  # of the clean engine
    share: float | None  # its worst error over the budget, where the checks are numerical
    detail: str | None  # why it does not pass
    caught: bool
    where: str  # the bug, put back, was caught; or what happened instead
    cause: str | None = None  # as diagnosed
    fault_share: float | None = None


@dataclass(frozen=True)
class AuditResults:
    results: Results
    items: list[Outcome]
    beyond: list[Outcome]

    @property
    def passed(self) -> bool:
        return self.results.passed and all(
            o.verdict == "pass" and o.caught for o in self.items + self.beyond
        )


def run_audit(seed: int, progress: Progress | None = None) -> AuditResults:
    bugs = [*ITEMS, *BEYOND]
    total = len(CATALOGUE) + len(bugs)
    so_far = progress and (lambda done, _, op: progress(done, total, op))
    results = check(BuiltinEngine(), SETTINGS, seed, progress=so_far)
    outcomes = []
    for done, bug in enumerate(bugs, start=len(CATALOGUE)):
        if progress:
            progress(done, total, f"putting back {bug.label}")
        outcomes.append(examine_bug(bug, seed, results.findings))
    return AuditResults(results, outcomes[: len(ITEMS)], outcomes[len(ITEMS) :])


def audit_one(bug: Bug, seed: int) -> Outcome:
    return examine_bug(bug, seed, _run(bug, seed).findings)


def _run(bug: Bug, seed: int) -> Results:
    """Its listed cases alone, which are enough to catch it."""
    if not bug.cases:
        return Results("", "", seed, "", [])
    return check(BuiltinEngine(), replace(SETTINGS, vary=()), seed, bug.cases)


def _behaviour(bug: Bug) -> Exception | None:
    try:
        if bug.behaviour:
            bug.behaviour()
    except Exception as error:
        return error
    return None


def examine_bug(bug: Bug, seed: int, clean: Sequence[Finding]) -> Outcome:
    covering = [f for f in clean if f.id in bug.cases or f.op in bug.cases]
    findings = [f for f in covering if not (f.derived and f.verdict == "unsupported")]
    broken = _behaviour(bug)
    share = max((f.share for f in findings if f.share is not None), default=None)
    not_passed = [f for f in findings if f.verdict != "pass"]
    if broken or not_passed:
        failed = isinstance(broken, Broken) or any(f.verdict == "fail" for f in not_passed)
        detail = (
            f"{type(broken).__name__}: {broken}" if broken else ", ".join(f.id for f in not_passed)
        )
        return Outcome(bug, "fail" if failed else "error", share, detail, False, "not tried")

    with bug.put_back():
        results, broken = _run(bug, seed), _behaviour(bug)
    findings = list(results.findings)
    # Only the expected failure counts: a crash, or a failure elsewhere, proves nothing.
    if isinstance(broken, Broken) and broken.aspect == bug.shows_in:
        return Outcome(bug, "pass", share, None, True, str(broken))
    if hits := [f for f in findings if f.verdict == "fail" and str(f.tensor) == bug.shows_in]:
        found = [(hit, own) for hit in hits for own in results.failures_of(hit)]
        hit, failure = max(
            found, key=lambda own: own[1].cause is not None and own[0].id not in own[1].unexplained
        )
        where, worst = f"{hit.id}: {hit.wrong[0].name.words}", max(f.wrong[0].share for f in hits)
        return Outcome(bug, "pass", share, None, True, where, failure.explanation, worst)
    instead = [f"{f.id}: {f.tensor or f.message}" for f in findings if f.bad] + (
        [repr(broken)] if broken else []
    )
    return Outcome(
        bug,
        "pass",
        share,
        None,
        False,
        f"not for the expected reason: {instead[0]}" if instead else "every check passed",
    )
