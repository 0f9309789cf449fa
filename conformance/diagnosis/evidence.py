"""What one operation was given, what it gave back, and what it should have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backcheck.conformance.cases import Operation
from backcheck.conformance.examine import Observation
from backcheck.conformance.judge import Expected, Tensors, measure


@dataclass(frozen=True)
class Evidence:
    operation: Operation
    arrays: Tensors
    options: dict[str, Any]  # with the conventions that the oracle follows
    defaults: dict[str, Any]
    dtype: str
    expected: dict[str, Expected]
    got: Tensors
    tensor: str  # the first wrong one, or "" if there is none
    extreme: bool = False

    @classmethod
    def of(cls, observation: Observation) -> "Evidence":
        trial, name = observation.trial, observation.trial.operation.name
        return cls(
            trial.operation,
            trial.reference.arrays,
            trial.options | trial.formula(name),
            trial.defaults(name),
            trial.dtype,
            trial.reference.expected,
            observation.got,
            observation.finding.tensor or "",
            trial.case.extreme,
        )

    @property
    def focus(self) -> str:
        """The tensor that a hypothesis must reproduce; "" for all, where they hang together."""
        return self.tensor if self.operation.form == "layer" else ""

    def names(self, focus: str) -> list[str]:
        reported = [name for name in self.expected if name in self.got and name != "step_count"]
        return [name for name in reported if focus in ("", name)]

    def is_right(self, focus: str) -> bool:
        """Whether forward is right, and the tensors in focus too."""
        names = self.names(focus)
        passed = (measure(name, self.got[name], self.expected[name]).passed for name in names)
        return bool(names) and self.tensor != "output" and all(passed)

    @property
    def wrong(self) -> np.ndarray:
        return self.got[self.tensor].astype(np.float64)

    @property
    def truth(self) -> np.ndarray:
        return self.expected[self.tensor].truth

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())


def is_witness(evidence: Evidence, wrong: Sequence[Evidence]) -> bool:
    """Whether a cause of all the `wrong` cases must reproduce this one.

    Extreme values and a second backward may show a further bug, so they count only by themselves.
    """

    def rank(other: Evidence) -> tuple[bool, bool]:
        return "earlier_dy" in other.arrays, other.extreme

    return rank(evidence) == min(map(rank, wrong))
