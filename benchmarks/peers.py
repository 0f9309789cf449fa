"""The same models as a PyTorch user would write them: stock modules, fused attention."""

from dataclasses import dataclass
from itertools import cycle, product
from typing import Literal

import torch
from torch import nn
from torch.nn import functional

from backcheck import impl
from backcheck.impl.step import Batch
from benchmarks.timing import quickest
from benchmarks.workloads import LEARNING_RATES, Step, Workload


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class SelfAttention(nn.Module):
    cache: list[torch.Tensor] | None = None  # when decoding, the keys and values so far

    def __init__(self, layer: impl.MultiHeadAttention) -> None:
        super().__init__()
        self.heads, self.causal = layer.heads, layer.attention.causal
        self.qkv, self.out = translate(layer.qkv), translate(layer.out)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        parts = self.qkv(x).split(width, dim=2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        if self.cache:
            k, v = torch.cat([self.cache[0], k], dim=2), torch.cat([self.cache[1], v], dim=2)
        if self.cache is not None:
            self.cache[:] = k, v
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal and length > 1)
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


@dataclass(frozen=True)
class Setup:
    """How PyTorch runs a step. The defaults are its own."""

    update: Literal["default", "foreach", "fused"] = "default"
    channels_last: bool = False
    threads: int = torch.get_num_threads()
    compiled: bool = False

    def __str__(self) -> str:
        layout = ", channels_last" if self.channels_last else ""
        return f"{self.update} update, threads={self.threads}{layout}"


def fastest_eager_setup(workload: Workload, batches: list[Batch]) -> Setup:
    """The quickest in a short trial of every update, layout and thread count."""
    most = Setup().threads
    thread_counts = {1, most, *(2**power for power in range(most.bit_length()))}
    layouts = (False, True) if batches[0][0].ndim == 4 else (False,)
    updates = ("default", "foreach", "fused")
    setups = [Setup(*choice) for choice in product(updates, layouts, sorted(thread_counts))]
    return quickest({setup: peer_step(workload, batches, setup) for setup in setups})


def peer_step(workload: Workload, batches: list[Batch], setup: Setup = Setup()) -> Step:
    layout = torch.channels_last if setup.channels_last else torch.preserve_format
    model = translate(workload.model()).to(memory_format=layout)
    update = {} if setup.update == "default" else {setup.update: True}
    lr = LEARNING_RATES[workload.optimizer]
    optimizer = getattr(torch.optim, workload.optimizer)(model.parameters(), lr, **update)
    stream = cycle(
        [(torch.from_numpy(x).to(memory_format=layout), torch.from_numpy(y)) for x, y in batches]
    )

    def forward(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if workload.loss is impl.BCEWithLogits:
            return functional.binary_cross_entropy_with_logits(model(x), targets)
        return functional.cross_entropy(model(x).flatten(0, -2), targets.flatten())

    loss_of = torch.compile(forward, dynamic=False) if setup.compiled else forward

    def step() -> float:
        if torch.get_num_threads() != setup.threads:
            torch.set_num_threads(setup.threads)
        optimizer.zero_grad()
        loss = loss_of(*next(stream))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


@torch.inference_mode()
def greedy_tokens(decoder: nn.Module, prompt: list[int], count: int) -> list[int]:
    """From a translated decoder without positions, with a key/value cache."""
    for module in decoder.modules():
        if isinstance(module, SelfAttention):
            module.cache = []
    tokens, unseen = [], prompt
    for _ in range(count):
        unseen = [int(decoder(torch.tensor([unseen]))[0, -1].argmax())]
        tokens += unseen
    return tokens
