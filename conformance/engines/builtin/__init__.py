"""Our own NumPy engine, behind an adapter like any other."""

from collections.abc import Callable
from typing import Any

from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.engines.base import Call
from backcheck.conformance.engines.builtin import entries, models, operations
from backcheck.conformance.engines.entries import ENTRIES
from backcheck.conformance.engines.in_process import InProcessEngine

SETTINGS = Settings({"gradients": "accumulated", "bad_input": "refused", "loss_dy": "any"})


class BuiltinEngine(InProcessEngine):
    command = "backcheck check"

    def __init__(self) -> None:
        self.by_dtype = {dtype: operations.functions(dtype) for dtype in ("float32", "float64")}
        for_audit = {name: getattr(entries, name) for name in ENTRIES}
        functions = self.by_dtype["float32"] | models.FUNCTIONS | for_audit
        super().__init__("the built-in NumPy engine", functions)

    def function(self, call: Call) -> Callable[..., Any]:
        return self.by_dtype.get(call.dtype, {}).get(call.op) or self.functions[call.op]
