"""Runs each audit item's checks on the built-in engine, and again with the item's bug put back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backcheck.audit import BEYOND, ITEMS
from backcheck.audit.records import Broken, Bug
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.results import Finding, Results, Verdict, place
from backcheck.conformance.runner import Progress, check, select
from backcheck.conformance.trial import Trial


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
    trials, bugs = select(SETTINGS, seed), [*ITEMS, *BEYOND]
    total = len(trials) + len(bugs)
    results = check(
        BuiltinEngine(), trials, progress and (lambda done, _, op: progress(done, total, op))
    )
    findings = {finding.id: finding for finding in results.findings}
    outcomes = []
    for done, bug in enumerate(bugs, start=len(trials)):
        if progress:
            progress(done, total, f"putting back {bug.label}")
        own = [
            trial for trial in trials if trial.id in bug.cases or trial.operation.name in bug.cases
        ]
        outcomes.append(examine_bug(bug, own, findings))
    return AuditResults(results, outcomes[: len(ITEMS)], outcomes[len(ITEMS) :])


def audit_one(bug: Bug, seed: int) -> Outcome:
    trials = select(SETTINGS, seed, bug.cases) if bug.cases else []
    return examine_bug(bug, trials, {finding.id: finding for finding in _run(trials)})


def _run(trials: Sequence[Trial]) -> list[Finding]:
    return check(BuiltinEngine(), trials).findings if trials else []


def _behaviour(bug: Bug) -> Exception | None:
    try:
        if bug.behaviour:
            bug.behaviour()
    except Exception as error:
        return error
    return None


def examine_bug(bug: Bug, trials: Sequence[Trial], clean: Mapping[str, Finding]) -> Outcome:
    findings, broken = [clean[trial.id] for trial in trials], _behaviour(bug)
    share = max((f.share for f in findings if f.share is not None), default=None)
    not_passed = [f for f in findings if f.verdict != "pass"]
    if broken or not_passed:
        failed = isinstance(broken, Broken) or any(f.verdict == "fail" for f in not_passed)
        detail = (
            f"{type(broken).__name__}: {broken}" if broken else ", ".join(f.id for f in not_passed)
        )
        return Outcome(bug, "fail" if failed else "error", share, detail, False, "not tried")

    with bug.put_back():
        findings, broken = _run(trials), _behaviour(bug)
    # Only the expected failure counts: a crash, or a failure elsewhere, proves nothing.
    if isinstance(broken, Broken) and broken.aspect == bug.shows_in:
        return Outcome(bug, "pass", share, None, True, str(broken))
    if hits := [f for f in findings if f.verdict == "fail" and f.tensor == bug.shows_in]:
        hit = max(hits, key=lambda f: f.explanation is not None)
        worst = max(f.first_wrong.share for f in hits if f.first_wrong)
        return Outcome(
            bug,
            "pass",
            share,
            None,
            True,
            f"{hit.id}: {place(bug.shows_in)}",
            hit.explanation,
            worst,
        )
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
