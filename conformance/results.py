"""What a run found. The terminal, Markdown and JSON reports are all rendered from this."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from backcheck.conformance.conventions import CONVENTIONS, toml_line
from backcheck.conformance.judge import Measure

Verdict = Literal["pass", "fail", "error", "unsupported"]
BAD = ("fail", "error")


@dataclass(frozen=True)
class Culprit:
    """A layer of a model that is wrong even when it is given the right inputs."""

    layer: str
    op: str
    tensor: str  # as the operation names it: output, grad.x, grad.weight
    cause: str | None


@dataclass
class Finding:
    """What one case found."""

    id: str
    op: str
    verdict: Verdict
    inputs: str = ""  # such as "x[2,3] eps=0.05"
    size: int = 0
    extreme: bool = False
    measures: list[Measure] = field(default_factory=list)
    message: str | None = None  # why it ended in an error, or is unsupported
    output: str = ""  # the engine's own traceback or last words
    cause: str | None = None
    convention: dict[str, Any] = field(
        default_factory=dict
    )  # declaring it would make the case pass
    layer_ops: dict[str, str] = field(default_factory=dict)  # of a model, by layer
    uses: list[str] = field(default_factory=list)  # the operations that a model is made of
    culprits: list[Culprit] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)  # observed, and short of a cause
    consistency: str | None = None  # whether backward belongs to the engine's own forward
    unchecked: list[str] = field(default_factory=list)  # parts that the engine does not report
    replay: str | None = None  # a command that runs the engine on this case alone
    curve: list[list[float]] = field(default_factory=list)  # by step: got, truth, budget

    @property
    def bad(self) -> bool:
        return self.verdict in BAD

    @property
    def paste(self) -> list[str]:
        """The lines for backcheck.toml."""
        return [toml_line(name, choice) for name, choice in self.convention.items()]

    @property
    def explanation(self) -> str | None:
        if not self.convention:
            return self.cause
        return f"{self.convention_sentence} {' and '.join(self.paste)}"

    @property
    def convention_sentence(self) -> str:
        topics = (CONVENTIONS[name.rpartition(".")[2]].meaning for name in self.convention)
        return (
            f"another convention ({'; '.join(topics)}). If it is on purpose, add to backcheck.toml:"
        )

    @property
    def first_wrong(self) -> Measure | None:
        return next((measure for measure in self.measures if not measure.passed), None)

    @property
    def tensor(self) -> str | None:
        return self.first_wrong.name if self.first_wrong else None

    @property
    def share(self) -> float | None:
        """The worst error as a share of its budget."""
        return max((measure.share for measure in self.measures), default=None)


@dataclass
class Results:
    engine: str
    command: str  # repeats the run, less --op and --seed
    seed: int
    dtype: str
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)  # likely typos, and what was left unverified

    def counts(self) -> Counter[str]:
        return Counter(finding.verdict for finding in self.findings)

    def by_op(self) -> dict[str, list[Finding]]:
        grouped: dict[str, list[Finding]] = {}
        for finding in self.findings:
            grouped.setdefault(finding.op, []).append(finding)
        return grouped

    @property
    def compared(self) -> bool:
        return any(finding.verdict != "unsupported" for finding in self.findings)

    @property
    def passed(self) -> bool:
        return self.compared and not any(finding.bad for finding in self.findings)


def place(tensor: str) -> str:
    """A tensor's name in words, with its direction."""
    phrases = (
        (r"output(\.\d+)?", "forward"),
        (r"loss", "loss"),
        (r"changed\.(.+?)(\.\d+)?", r"writes into its input \1"),
        (r"grad\.(.+)", r"backward, gradient of \1"),
        (r"(.+)\.grad\.x", r"backward, gradient of the input of \1"),
        (r"(.+)\.output", r"forward, output of \1"),
        (r"step(\d+)\.(.+)", r"\2 after step \1"),
        (r"params\.\d+", "updated parameters"),
        (r"([mv])\.\d+", r"moment \1"),
    )
    for pattern, phrase in phrases:
        if match := re.fullmatch(pattern, tensor):
            return match.expand(phrase)
    return tensor


def finite_or_none(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
