"""Runs a reference in other float types than it was written for.

People write `.float()`, build tables in float32 and close over tensors. Each of those would put
float32's rounding into a float64 truth, or end in a mismatch of types.
"""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

CASTS = {
    Tensor.half: torch.float16,
    Tensor.bfloat16: torch.bfloat16,
    Tensor.float: torch.float32,
    Tensor.double: torch.float64,
}
READS_DTYPE = Tensor.dtype.__get__  # type: ignore[attr-defined]


class Retyped(TorchFunctionMode):
    """`actual` gives the type that stands in for each written one, and `shown` the way back.

    With neither, it only keeps the reference from changing the tensors that it closes over.
    """

    def __init__(
        self,
        actual: Mapping[torch.dtype, torch.dtype],
        shown: Mapping[torch.dtype, torch.dtype],
        default: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.actual, self.shown, self.default = actual, shown, default
        # By id: the tensors of this run, and copies of all others.
        self.own: dict[int, Any] = {}
        self.copies: dict[int, tuple[Tensor, Tensor]] = {}

    def made_from(self, tensor: Tensor, device: Any = None) -> Tensor:
        """A copy for this run, in the type that stands in for its own."""
        return self.adopt(tensor.to(device, self.actual.get(tensor.dtype, tensor.dtype), copy=True))

    def adopt(self, value: Any) -> Any:
        """Marks the tensors in `value` as made for this run."""
        if isinstance(value, Tensor):
            self.own[id(value)] = weakref.ref(value)
        elif isinstance(value, list | tuple):
            for item in value:
                self.adopt(item)
        return value

    def converted(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) in self.own and self.own[id(value)]() is value:
                return value
            # What an autograd.Function returns was made from this run's tensors, out of our sight.
            if value.grad_fn is not None and value.dtype in self.actual.values():
                return value
            if id(value) not in self.copies:
                self.copies[id(value)] = value, self.made_from(value, value.device)
            return self.copies[id(value)][1]
        if isinstance(value, torch.dtype):
            return self.actual.get(value, value)
        if type(value) in (list, tuple):
            return type(value)(map(self.converted, value))
        return value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = self.converted(tuple(args))
        kwargs = {key: self.converted(value) for key, value in (kwargs or {}).items()}
        if func == READS_DTYPE:
            return self.shown.get(args[0].dtype, args[0].dtype)
        if func in CASTS:
            func, args = Tensor.to, (args[0], self.converted(CASTS[func]))
        elif func in (F.rms_norm, torch.rms_norm) and len(args) < 4 and kwargs.get("eps") is None:
            # Its default depends on the type, and is float32's in half precision too.
            written = self.shown.get(args[0].dtype, args[0].dtype)
            kwargs["eps"] = min(torch.finfo(written).eps, torch.finfo(torch.float32).eps)
        result = self.call(func, args, kwargs)
        if args and isinstance(args[0], np.ndarray) and isinstance(result, Tensor):
            return result  # it has the array's type, and is converted when it is used
        return self.adopt(result)

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)
