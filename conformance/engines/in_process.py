"""An adapter that lives in our own process, and is called by the same driver as any other."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from backcheck.conformance.engines import driver
from backcheck.conformance.engines.base import Call, Engine, Reply, Signature, read_answer


class InProcessEngine(Engine):
    run_class: Callable[..., driver.Run] = driver.Run

    def __init__(self, name: str, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.name, self.functions = name, functions

    def signatures(self) -> dict[str, Signature]:
        found = driver.signatures(SimpleNamespace(**self.functions))
        return {name: Signature(**fields) for name, fields in found.items()}

    def function(self, call: Call) -> Callable[..., Any]:
        return self.functions[call.op]

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        runs = ((self.run_class(call.header(), call.arrays), call) for call in calls)
        with np.errstate(all="ignore"):  # the judge reports a NaN better than a warning does
            return [read_answer(*run.answer(self.function(call))) for run, call in runs]
