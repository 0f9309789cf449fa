"""The training jobs that are timed: a model, a loss, an optimizer and seeded batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np

from backcheck import impl
from backcheck.impl.step import Batch

Step = Callable[[], float]  # trains on the next batch and returns the loss
LEARNING_RATES = {"SGD": 0.01, "Adam": 1e-3}


@dataclass(frozen=True)
class Workload:
    build: Callable[..., impl.Layer]
    draw: Callable[[np.random.Generator], Batch]
    optimizer: str
    target: float  # the time of torch-best over ours
    loss: type[impl.Loss] = impl.CrossEntropy
    distinct_batches: int = 32

    def model(self) -> impl.Layer:
        return self.build(rng=np.random.default_rng(0))

    def batches(self) -> list[Batch]:
        rng = np.random.default_rng(1)
        return [self.draw(rng) for _ in range(self.distinct_batches)]

    def step(self, batches: list[Batch]) -> Step:
        model, stream = self.model(), cycle(batches)
        lr = LEARNING_RATES[self.optimizer]
        optimizer = getattr(impl, self.optimizer)(model.parameters(), lr)
        train = impl.TrainStep(model, self.loss(), optimizer)
        return lambda: train(*next(stream))


def counting(_: np.random.Generator) -> Batch:
    return np.arange(1, 17)[None], np.arange(2, 18)[None]


def signs_of_sums(rng: np.random.Generator) -> Batch:
    x = rng.standard_normal((500, 5, 8), dtype=np.float32)
    return x, (x.sum(axis=(1, 2)) > 0).astype(np.float32)[:, None]


def images(shape: tuple[int, ...], rng: np.random.Generator) -> Batch:
    return rng.random((64, *shape), dtype=np.float32), rng.integers(10, size=64)


def language_model(target: float, batch: int, **sizes: int) -> Workload:
    config = impl.DecoderConfig(**sizes)  # type: ignore[arg-type]

    def draw(rng: np.random.Generator) -> Batch:
        tokens = rng.integers(config.vocab, size=(batch, config.context + 1))
        return tokens[:, :-1].copy(), tokens[:, 1:].copy()

    return Workload(partial(impl.Decoder, config), draw, "SGD", target)


WORKLOADS = {
    "decoder-reference": Workload(impl.Decoder, counting, "SGD", 2.0, distinct_batches=1),
    "encoder-toy": Workload(
        impl.Encoder, signs_of_sums, "Adam", 2.0, impl.BCEWithLogits, distinct_batches=1
    ),
    "mlp": Workload(impl.mlp, partial(images, (784,)), "Adam", 1.5),
    "decoder-1m": language_model(1.1, batch=12, layers=4, width=128, heads=4, context=64),
    "decoder-10m": language_model(1.0, batch=4, layers=6, width=384, heads=6, context=256),
    "cnn": Workload(impl.cnn, partial(images, (1, 28, 28)), "Adam", 0.8),
}
