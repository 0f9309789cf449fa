"""Audits an engine. The built-in one is also checked with each known bug put back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from backcheck.audit import BEYOND, ITEMS
from backcheck.audit.records import Broken, Bug, Item, put_back
from backcheck.audit.rulings import Ruling
from backcheck.audit.subject import Subject
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.base import Engine
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.judge.results import Finding, Results
from backcheck.conformance.runner import Progress, check

LISTED_ONLY = replace(SETTINGS, vary=())  # those cases are enough to catch a known bug


@dataclass(frozen=True)
class Catch:
    """What came of putting a bug back."""

    caught: bool | None  # None where it was not put back
    where: str  # it was caught; or what happened instead
    cause: str | None = None


@dataclass(frozen=True)
class Outcome:
    bug: Item | Bug
    ruling: Ruling
    share: float | None  # the worst error over the budget, where the checks are numerical
    catch: Catch | None = None  # in the built-in engine alone

    @property
    def key(self) -> int | str:
        return self.bug.number if isinstance(self.bug, Item) else self.bug.key

    @property
    def is_bad(self) -> bool:
        """The built-in engine has every feature, so nothing but a pass will do for it."""
        if self.catch is None:
            return self.ruling.verdict == "fail"
        return self.ruling.verdict != "pass" or self.catch.caught is False


@dataclass(frozen=True)
class AuditResults:
    results: Results
    items: list[Outcome]
    beyond: list[Outcome]

    @property
    def is_builtin(self) -> bool:
        return self.items[0].catch is not None

    @property
    def compared(self) -> bool:
        return self.results.compared or any(
            own.ruling.verdict in ("pass", "fail") for own in self.items
        )

    @property
    def passed(self) -> bool:
        bad_case = any(finding.bad for finding in self.results.findings)
        return (
            self.compared and not bad_case and not any(o.is_bad for o in self.items + self.beyond)
        )


def run_audit(
    engine: Engine, settings: Settings, seed: int, progress: Progress | None = None
) -> AuditResults:
    is_builtin = isinstance(engine, BuiltinEngine)
    bugs = [*ITEMS, *(BEYOND if is_builtin else ())]
    total = len(CATALOGUE) + len(bugs)
    so_far = progress and (lambda done, _, op: progress(min(done, total), total, op))
    results = check(engine, settings, seed, progress=so_far)
    subject, outcomes = Subject(engine, settings, seed, results), []
    for done, bug in enumerate(bugs, start=len(CATALOGUE)):
        if progress:
            progress(done, total, f"item {bug.number}" if isinstance(bug, Item) else bug.key)
        if isinstance(bug, Bug):
            outcomes.append(examine_bug(bug, seed, results.findings))
        else:
            outcomes.append((examine_own_item if is_builtin else examine_item)(bug, subject))
    return AuditResults(results, outcomes[: len(ITEMS)], outcomes[len(ITEMS) :])


def examine_item(item: Item, subject: Subject) -> Outcome:
    ruling, functions = subject.rule(item.check), subject.functions(*item.operations)
    if ruling.verdict != "pass":
        return Outcome(item, ruling, None)
    findings = [f for name in functions for f in subject.results(name).findings if f.op == name]
    # An item can pass in an operation that has another bug. That error is not the item's.
    return Outcome(item, ruling, None if any(f.bad for f in findings) else _worst(findings))


def examine_own_item(item: Item, subject: Subject) -> Outcome:
    """On the built-in engine, whose inside is checked too."""
    outcome = examine_item(item, subject)
    ruling = outcome.ruling
    if broken := _broken(item.behaviour):
        ruling = Ruling("fail", f"{type(broken).__name__}: {broken}")
    elif item.behaviour and (ruling.verdict == "pass" or item.kind == "packaging"):
        outside = [ruling.detail] if ruling.verdict == "pass" else []
        ruling = Ruling("pass", "; ".join([*outside, item.behaviour.__doc__ or ""]))
    catch = _item_put_back(item, subject.seed) if ruling.verdict == "pass" else None
    return replace(outcome, ruling=ruling, catch=catch or Catch(False, "not tried"))


def _item_put_back(item: Item, seed: int) -> Catch:
    """Each fault must fail the check that an outside engine gets, for the expected reason."""
    if not item.faults:
        return Catch(None, f"not put back: {item.not_put_back}")
    details = []
    for fault in item.faults:
        with put_back(fault.patches):
            ruling = Subject(BuiltinEngine(), LISTED_ONLY, seed).rule(item.check)
        if not (ruling.is_shown and fault.words in ruling.detail):
            return Catch(False, f"{ruling.verdict}: {ruling.detail}")
        details.append(f"with {fault.stand_in}: " * bool(fault.stand_in) + ruling.detail)
    return Catch(True, "; ".join(details))


def examine_bug(bug: Bug, seed: int, clean: Sequence[Finding] | None = None) -> Outcome:
    """`clean` are the findings of the engine as it is, if they are at hand."""
    clean = _run(bug, seed).findings if clean is None else clean
    covering = [f for f in clean if f.id in bug.cases or f.op in bug.cases]
    findings = [f for f in covering if not (f.derived and f.verdict == "unsupported")]
    broken, not_passed = _broken(bug.behaviour), [f.id for f in findings if f.verdict != "pass"]
    if broken or not_passed:
        detail = f"{type(broken).__name__}: {broken}" if broken else ", ".join(not_passed)
        return Outcome(bug, Ruling("fail", detail), _worst(findings), Catch(False, "not tried"))
    checks = [*bug.cases, *([bug.behaviour.__doc__ or ""] if bug.behaviour else [])]
    ruling = Ruling("pass", ", ".join(checks))
    return Outcome(bug, ruling, _worst(findings), _bug_put_back(bug, seed))


def _bug_put_back(bug: Bug, seed: int) -> Catch:
    with put_back(bug.fault):
        results, broken = _run(bug, seed), _broken(bug.behaviour)
    # Only the expected failure counts: a crash, or a failure elsewhere, proves nothing.
    if isinstance(broken, Broken) and broken.aspect == bug.shows_in:
        return Catch(True, str(broken))
    bad = [f for f in results.findings if f.bad]
    if hits := [f for f in bad if f.verdict == "fail" and str(f.tensor) == bug.shows_in]:
        found = [(hit, own) for hit in hits for own in results.failures_of(hit)]
        hit, failure = max(
            found, key=lambda own: own[1].cause is not None and own[0].id not in own[1].unexplained
        )
        return Catch(True, f"{hit.id}: {hit.wrong[0].name.words}", failure.explanation)
    instead = [f"{f.id}: {f.tensor or f.message}" for f in bad] + [repr(broken)] * bool(broken)
    where = f"not for the expected reason: {instead[0]}" if instead else "every check passed"
    return Catch(False, where)


def _run(bug: Bug, seed: int) -> Results:
    if not bug.cases:
        return Results("", "", seed, "", [])
    return check(BuiltinEngine(), LISTED_ONLY, seed, bug.cases)


def _broken(behaviour: Callable[[], None] | None) -> Exception | None:
    try:
        if behaviour:
            behaviour()
    except Exception as error:
        return error
    return None


def _worst(findings: Sequence[Finding]) -> float | None:
    return max((f.share for f in findings if f.share is not None), default=None)
