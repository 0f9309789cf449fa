"""Makes PyTorch add up every reduction one term after another, as a scalar loop does.

PyTorch sums in blocks, which rounds far less than the loop of a right hand-written engine. The
noise runs use this mode so that the budget allows for such a loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# Fused operators hide their sums; their decompositions spell them out.
DECOMPOSITIONS = get_decompositions(
    [
        aten.native_layer_norm,
        aten.native_layer_norm_backward,
        aten.native_batch_norm,
        aten.native_batch_norm_backward,
        aten._softmax,
        aten._safe_softmax,
        aten._softmax_backward_data,
        aten._log_softmax,
        aten._log_softmax_backward_data,
        aten.nll_loss_forward,
    ]
)


class SequentialSums(TorchDispatchMode):
    """Terms are taken in their natural order, or shuffled if there is a generator.

    With a generator, softmax also goes by way of log-sum-exp, as FlashAttention's does.
    """

    def __init__(self, rng: np.random.Generator | None = None) -> None:
        super().__init__()
        self.rng = rng
        self.kernels: dict[Any, Callable[..., Any]] = {
            aten.sum.default: self.sum,
            aten.sum.dim_IntList: self.sum,
            aten.mean.default: self.mean,
            aten.mean.dim: self.mean,
            aten.var_mean.correction: self.var_mean,
            aten.var_mean.dim: lambda x, dim, unbiased=True, keepdim=False: self.var_mean(
                x, dim, correction=unbiased, keepdim=keepdim
            ),
            aten.mm.default: self.matmul,
            aten.bmm.default: self.matmul,
            aten.addmm.default: self.addmm,
            aten.convolution.default: self.convolution,
            aten.convolution_backward.default: self.convolution_backward,
        }
        if rng:
            self.kernels[aten._log_softmax.default] = self.log_softmax
            for softmax in (aten._softmax.default, aten._safe_softmax.default):
                self.kernels[softmax] = lambda *args: self.log_softmax(*args).exp()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self.kernels and args[0].is_floating_point():
            return self.kernels[func](*args, **kwargs)
        if func in DECOMPOSITIONS:
            with self:
                return DECOMPOSITIONS[func](*args, **kwargs)
        return func(*args, **kwargs)

    def order(self, terms: int) -> np.ndarray | slice:
        return self.rng.permutation(terms) if self.rng else slice(None)

    def sum(
        self, x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False, **_: Any
    ) -> Tensor:
        axes = sorted(axis % x.ndim for axis in dim or range(x.ndim))
        terms = np.moveaxis(x.detach().numpy(), axes, range(len(axes)))
        terms = terms.reshape(-1, *terms.shape[len(axes) :])
        total = np.array(np.cumsum(terms[self.order(len(terms))], axis=0)[-1], order="C")
        return torch.from_numpy(np.expand_dims(total, axes) if keepdim else total)

    def mean(
        self, x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False, **_: Any
    ) -> Tensor:
        total = self.sum(x, dim, keepdim)
        return total / (x.numel() // total.numel())

    def var_mean(
        self, x: Tensor, dim: Sequence[int], *, correction: float = 1, keepdim: bool = False
    ) -> tuple[Tensor, Tensor]:
        mean = self.mean(x, dim, keepdim=True)
        var = self.sum((x - mean).square(), dim, keepdim) / (x.numel() / mean.numel() - correction)
        return var, mean.reshape(var.shape)

    def log_softmax(self, x: Tensor, dim: int, *_: Any) -> Tensor:
        top = x.amax(dim, keepdim=True)
        log_sum = top + self.sum((x - top).exp(), [dim], keepdim=True).log()
        return x - log_sum.nan_to_num(nan=0)  # a fully masked row stays at -∞

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        # On contiguous operands einsum adds one row of b at a time. A single column would make it
        # use a blocked dot product, so that column is doubled.
        order, columns = self.order(a.shape[-1]), b.shape[-1]
        left = np.ascontiguousarray(a.detach().numpy()[..., order])
        right = np.ascontiguousarray(b.detach().numpy()[..., order, :])
        product = np.einsum(
            "...ik,...kj->...ij", left, right.repeat(2, -1) if columns == 1 else right
        )
        return torch.from_numpy(np.ascontiguousarray(product[..., :columns]))

    def addmm(self, bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.matmul(a, b) + bias

    def convolution(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, *_: Any
    ) -> Tensor:
        windows = F.unfold(x, weight.shape[2:], padding=padding, stride=stride)  # [N, C·kh·kw, L]
        height = (x.shape[2] + 2 * padding[0] - weight.shape[2]) // stride[0] + 1
        y = self.matmul(weight.flatten(1), windows).unflatten(2, (height, -1))
        return y if bias is None else y + bias[:, None, None]

    def convolution_backward(
        self, dy: Tensor, x: Tensor, weight: Tensor, _bias: Any, stride: Any, padding: Any, *_: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        window = {"kernel_size": weight.shape[2:], "padding": padding, "stride": stride}
        windows = F.unfold(x, **window).transpose(1, 2).flatten(0, 1)  # [N·L, C·kh·kw]
        dx = F.fold(self.matmul(weight.flatten(1).T, dy.flatten(2)), x.shape[2:], **window)
        dweight = self.matmul(dy.transpose(0, 1).flatten(1), windows).reshape(weight.shape)
        return dx, dweight, self.sum(dy, (0, 2, 3))
