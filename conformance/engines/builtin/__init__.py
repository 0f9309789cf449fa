"""Our own NumPy engine, behind an adapter that is called by the same driver as a user's."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from backcheck.conformance.engines import driver
from backcheck.conformance.engines.base import Call, Engine, Reply, Signature, read_answer
from backcheck.conformance.engines.builtin import models, operations
from backcheck.conformance.settings import Settings

SETTINGS = Settings({"gradients": "accumulated", "bad_input": "refused"})


class BuiltinEngine(Engine):
    name = "the built-in NumPy engine"
    command = ""

    def __init__(self, dtype: str = "float32") -> None:
        self.adapter = SimpleNamespace(**operations.functions(dtype), **models.FUNCTIONS)

    def signatures(self) -> dict[str, Signature]:
        return {name: Signature(**s) for name, s in driver.signatures(self.adapter).items()}

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        with np.errstate(all="ignore"):  # the judge reports a NaN better than a warning does
            return [read_answer(*driver.answer(self.adapter, c.header(), c.arrays)) for c in calls]
