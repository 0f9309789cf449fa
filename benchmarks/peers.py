"""The same training step as a PyTorch user would write it: stock modules, fused attention."""

from itertools import cycle

import torch
from torch import nn
from torch.nn import functional

from backcheck import impl
from backcheck.impl.step import Batch
from benchmarks.workloads import LEARNING_RATES, Step, Workload


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class SelfAttention(nn.Module):
    def __init__(self, layer: impl.MultiHeadAttention) -> None:
        super().__init__()
        self.heads, self.causal = layer.heads, layer.attention.causal
        self.qkv, self.out = translate(layer.qkv), translate(layer.out)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        parts = self.qkv(x).split(width, dim=2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.out(y.transpose(1, 2).reshape(batch, length, width))


class SinusoidalPositions(nn.Module):
    table: torch.Tensor | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.table is None:
            self.table = torch.from_numpy(impl.sinusoidal_positions(*x.shape[1:]))
        return x + self.table


class MeanPool(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(dim=1)


def translate(layer: impl.Layer) -> nn.Module:
    """The PyTorch module that does what `layer` does. It takes over the layer's weights."""
    module = _counterpart(layer)
    for name, value in vars(layer).items():
        if isinstance(value, impl.Parameter):
            setattr(module, name, nn.Parameter(torch.from_numpy(value.data)))
    return module


def _counterpart(layer: impl.Layer) -> nn.Module:
    match layer:
        case impl.Sequential():
            container = Residual if isinstance(layer, impl.Residual) else nn.Sequential
            return container(*map(translate, layer.layers.values()))
        case impl.MultiHeadAttention():
            return SelfAttention(layer)
        case impl.Linear():
            outputs, inputs = layer.weight.data.shape
            return nn.Linear(inputs, outputs, bias=layer.bias is not None)
        case impl.Conv2D(window=window):
            outputs, inputs = layer.weight.data.shape[:2]
            geometry = window.size, window.stride, window.padding
            return nn.Conv2d(inputs, outputs, *geometry, bias=layer.bias is not None)
        case impl.MaxPool(window=window):
            return nn.MaxPool2d(window.size, window.stride, window.padding)
        case impl.AvgPool(window=window):
            return nn.AvgPool2d(window.size, window.stride, window.padding)
        case impl.GELU():
            return nn.GELU("tanh" if layer.form == "tanh" else "none")
        case impl.Dropout():
            return nn.Dropout(layer.p)
        case impl.Softmax():
            return nn.Softmax(dim=-1)
        case impl.Embedding():
            return nn.Embedding(*layer.weight.data.shape)
        case impl.LayerNorm():
            return nn.LayerNorm(len(layer.weight.data), layer.eps)
        case impl.BatchNorm():
            return nn.BatchNorm2d(len(layer.weight.data), layer.eps, layer.momentum)
    plain: dict[type, type[nn.Module]] = {
        impl.ReLU: nn.ReLU,
        impl.Tanh: nn.Tanh,
        impl.Sigmoid: nn.Sigmoid,
        impl.Flatten: nn.Flatten,
        impl.MeanPool: MeanPool,
        impl.SinusoidalPositions: SinusoidalPositions,
    }
    return plain[type(layer)]()


def peer_step(workload: Workload, batches: list[Batch], peer: str) -> Step:
    model = translate(workload.model())
    fused = {"fused": True} if workload.optimizer == "Adam" and peer != "torch-eager" else {}
    lr = LEARNING_RATES[workload.optimizer]
    optimizer = getattr(torch.optim, workload.optimizer)(model.parameters(), lr, **fused)
    stream = cycle([(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches])

    def forward(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if workload.loss is impl.BCEWithLogits:
            return functional.binary_cross_entropy_with_logits(model(x), targets)
        return functional.cross_entropy(model(x).flatten(0, -2), targets.flatten())

    loss_of = torch.compile(forward, dynamic=False) if peer == "torch-compile" else forward

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_of(*next(stream))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
