"""What a run found. The terminal, Markdown and JSON reports are all rendered from this."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from backcheck.conformance.cases.conventions import CONVENTIONS, toml_line
from backcheck.conformance.engines.base import Call
from backcheck.conformance.judge.measure import Measure
from backcheck.oracle.names import Name

Verdict = Literal["pass", "fail", "error", "unsupported"]
BAD = ("fail", "error")

# Why nothing was compared in a case.
Reason = Literal[
    "absent",  # the engine does not have the operation
    "declined",  # by its signature, by a declaration, or by saying so
    "raised",  # on a derived case, which it may refuse
    "unsound",  # the case itself cannot tell right from wrong
]


@dataclass(frozen=True)
class Finding:
    """The verdict on one case."""

    id: str
    op: str
    verdict: Verdict
    inputs: str = ""  # such as "x[2,3], weight[3], eps=0.05"
    size: int = 0
    extreme: bool = False
    derived: bool = False  # by the explorer
    measures: Sequence[Measure] = ()
    reason: Reason | None = None
    message: str | None = None  # why it ended in an error, or is unsupported
    output: str = ""  # the engine's own traceback or last words
    unchecked: Sequence[str] = ()  # parts that the engine does not report
    notes: Sequence[str] = ()
    resolutions: Mapping[Name, float] = field(default_factory=dict)  # of a listed case's tensors
    layer_ops: Mapping[str, str] = field(default_factory=dict)  # of a model, by layer
    curve: np.ndarray | None = None  # [steps, 3]: got, truth, budget

    @property
    def bad(self) -> bool:
        return self.verdict in BAD

    @property
    def wrong(self) -> list[Measure]:
        return [measure for measure in self.measures if not measure.passed]

    @property
    def tensor(self) -> Name | None:
        """The first wrong one."""
        return self.wrong[0].name if self.wrong else None

    @property
    def share(self) -> float | None:
        """The worst error as a share of its budget."""
        return max((measure.share for measure in self.measures), default=None)

    def measure(self, name: Name | None) -> Measure | None:
        return next((measure for measure in self.measures if measure.name == name), None)


@dataclass(frozen=True)
class Culprit:
    """A layer of a model that is wrong on the very inputs that it had."""

    layer: str
    op: str
    tensor: Name  # as the operation names it: output, grad.x, grad.weight
    cause: str | None


@dataclass(frozen=True)
class Picture:
    """What the report draws of a failure."""

    title: str
    shares: np.ndarray  # of each element's budget, as a matrix
    sizes: Mapping[str, Sequence[tuple[int, bool]]]  # by axis: each size tried, and if it failed


@dataclass(frozen=True)
class Failure:
    """One bug. Each sentence is None unless an experiment has established it."""

    op: str
    name: Name | None  # of the wrong tensor; None if the engine gave no answer
    findings: Sequence[Finding]  # that fail through it
    smallest: Finding  # it may be smaller than any of those
    when: str | None = None
    when_changed: bool = False  # it takes a layout or values that the ordinary cases lack
    is_unstable: bool = False  # it is right on ordinary values
    where: str | None = None
    cause: str | None = None
    unexplained: frozenset[str] = frozenset()  # cases that the cause was not shown to fit
    declare: Mapping[str, Any] = field(default_factory=dict)  # with it, these cases fail no more
    notes: Sequence[str] = ()
    culprits: Mapping[str, Sequence[Culprit]] = field(default_factory=dict)  # by case
    call: Call | None = field(default=None, repr=False)  # of the smallest case
    example: tuple[Any, ...] | None = None  # the same, as the arguments of a kernel
    replay: str | None = None  # a command that runs the engine on the smallest case alone
    picture: Picture | None = None

    @property
    def tensor(self) -> str | None:
        return None if self.name is None else str(self.name)

    @property
    def lines_to_declare(self) -> list[str]:
        return [toml_line(name, choice) for name, choice in self.declare.items()]

    @property
    def explanation(self) -> str | None:
        """The cause, with what to declare, in one sentence."""
        if not self.declare:
            return self.cause
        advice = f"If it is on purpose, declare {' and '.join(self.lines_to_declare)}"
        return f"{self.cause}. {advice}" if self.cause else None


def convention_cause(choices: Mapping[str, Any]) -> str:
    return f"another convention ({'; '.join(CONVENTIONS[name].meaning for name in choices)})"


@dataclass(frozen=True)
class Results:
    engine: str
    command: str  # repeats the run, less --op and --seed; empty for the Python API
    seed: int
    dtype: str
    findings: Sequence[Finding]
    failures: Sequence[Failure] = ()
    notes: Sequence[str] = ()  # what was read, likely typos, and what was left unverified

    def counts(self) -> Counter[str]:
        return Counter(finding.verdict for finding in self.findings if finding.reason != "absent")

    def by_op(self) -> dict[str, list[Finding]]:
        grouped: dict[str, list[Finding]] = {}
        for finding in self.findings:
            grouped.setdefault(finding.op, []).append(finding)
        return grouped

    def failures_of(self, finding: Finding) -> list[Failure]:
        return [own for own in self.failures if any(finding is other for other in own.findings)]

    @property
    def compared(self) -> bool:
        return any(finding.verdict != "unsupported" for finding in self.findings)

    @property
    def passed(self) -> bool:
        return self.compared and not any(finding.bad for finding in self.findings)


def finite_or_none(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
