"""What PyTorch's operators do, as far as rounding and branches go."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# Fused operators hide their sums and functions; their decompositions spell them out.
FUSED = """
    native_layer_norm native_layer_norm_backward native_batch_norm native_batch_norm_backward
    native_group_norm native_group_norm_backward _fused_rms_norm_backward _softmax _safe_softmax
    _log_softmax _log_softmax_backward_data logsumexp nll_loss_forward nll_loss2d_forward mse_loss
    smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits
    linalg_vector_norm gelu gelu_backward silu silu_backward softplus softplus_backward
"""
DECOMPOSITIONS = get_decompositions([getattr(aten, n) for n in FUSED.split() if hasattr(aten, n)])

# For each sum of products: where its two factors stand among the arguments.
PRODUCTS = {
    aten.mm.default: (0, 1),
    aten.bmm.default: (0, 1),
    aten.mv.default: (0, 1),
    aten.dot.default: (0, 1),
    aten.addmm.default: (1, 2),
    aten.addmv.default: (1, 2),
    aten.baddbmm.default: (1, 2),
    aten.convolution.default: (0, 1),
    aten.convolution_backward.default: (
        0,
        1,
        2,
    ),  # dy, with x for one result and the weight for one
}

# Libraries compute these with less than the last digit.
FUNCTIONS = {getattr(aten, name).default for name in ("exp", "exp2", "tanh", "sigmoid", "erf")}

BRANCHES = re.compile(
    r"(?<!soft)max|min(?!us)|abs|relu|elu$|clamp|threshold|hard|shrink|sort|topk|kthvalue|median"
    r"|mode|sign|sgn|floor|ceil|round|trunc|frac|remainder|fmod|margin|l1_loss|dist|vector_norm"
    r"|renorm|grid_sampler|heaviside|bucketize|searchsorted|hist|_reduce|^(gt|ge|lt|le|eq|ne)_?$"
)


def name_of(func: Any) -> str:
    return str(func.overloadpacket.__name__)


@functools.cache
def takes_branches(func: Any) -> bool:
    return name_of(func) != "gelu" and BRANCHES.search(name_of(func)) is not None


def tensors_in(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def has_floats(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0


class OperatorMode(TorchDispatchMode):
    """Sees each operator that PyTorch runs, in forward and in backward."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares an import of two seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.operator(func, args, kwargs or {})

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def spelled_out(self, func: Any, steps: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The values of `steps`, run in this mode, in the shapes and strides that `func` gives."""
        updates = func is aten.native_batch_norm.default  # its statistics must move only once
        own = [a.clone() if updates and isinstance(a, Tensor) else a for a in args]
        result = func(*own, **kwargs)
        with self:
            values = steps(*args, **kwargs)
        for stock, value in zip(tensors_in(result), tensors_in(values), strict=False):
            if has_floats(stock) and has_floats(value) and stock.numel() == value.numel():
                stock.copy_(value.reshape(stock.shape))
        return result


class Trace(OperatorMode):
    """Notes what a reference runs, and how much work that is."""

    CALL = 2000  # the fixed cost of one operator, in values
    LARGE = 3e7  # from this much work on, fewer runs are made

    def __init__(self) -> None:
        super().__init__()
        self.operators: set[Any] = set()
        self.work = 0
        self.branches = False
        self.special_indices: set[int] = set()  # that integer inputs are compared with

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        self.operators.add(func)
        # Comparing integers, as for a causal mask, is exact.
        self.branches |= takes_branches(func) and any(map(has_floats, args))
        values = sum(t.numel() for t in tensors_in(result) if isinstance(t, Tensor))
        if func in PRODUCTS and values:  # a multiply-add costs far less than a new value
            left, right = (args[i].numel() for i in PRODUCTS[func][:2])
            values += int((left * right * values) ** 0.5) // 16
        self.work += self.CALL + (0 if func.is_view else values)
        name = name_of(func)
        if name in ("nll_loss_forward", "nll_loss2d_forward"):
            self.special_indices.add(args[4])
        elif name in ("eq", "ne") and type(args[1]) is int and not has_floats(args[0]):
            self.special_indices.add(args[1])
        elif (
            name in ("lt", "ge")
            and type(args[1]) is int
            and args[1] == 0
            and not has_floats(args[0])
        ):
            self.special_indices.add(-1)
        return result

    @property
    def is_large(self) -> bool:
        return self.work > self.LARGE

    @property
    def names(self) -> set[str]:
        return set(map(name_of, self.operators))
