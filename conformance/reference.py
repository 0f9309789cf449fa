"""A case's inputs with the tensors that are right for them, and their form in the cache."""

import math
from dataclasses import dataclass
from typing import Any

from backcheck.conformance.judge import Expected, Tensors


@dataclass(frozen=True)
class Reference:
    arrays: Tensors  # in the engine's dtype and PyTorch's layouts
    expected: dict[str, Expected]  # in data-flow order
    classes: int = 0  # for writing the targets one-hot
    flaw: str | None = None  # why no draw of this case can be judged

    def pack(self) -> tuple[Any, Tensors]:
        arrays = {f"in {name}": array for name, array in self.arrays.items()}
        tensors = {}
        for name, expected in self.expected.items():
            rms_budget = expected.rms_budget if math.isfinite(expected.rms_budget) else None
            tensors[name] = [rms_budget, expected.optional]
            arrays |= {f"truth {name}": expected.truth, f"budget {name}": expected.max_budget}
            if expected.ties is not None:
                arrays[f"ties {name}"] = expected.ties
        return [tensors, self.classes, self.flaw], arrays

    @classmethod
    def unpack(cls, header: Any, arrays: Tensors) -> "Reference":
        tensors, classes, flaw = header
        expected = {
            name: Expected(
                arrays[f"truth {name}"],
                arrays[f"budget {name}"],
                rms_budget or math.inf,
                arrays.get(f"ties {name}"),
                optional,
            )
            for name, (rms_budget, optional) in tensors.items()
        }
        inputs = {name[3:]: array for name, array in arrays.items() if name.startswith("in ")}
        return cls(inputs, expected, classes, flaw)
