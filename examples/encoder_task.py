"""Is the sum of a sequence's 40 numbers positive? An encoder learns that from 500 samples.

Trained end to end, it answers fresh samples well. With only its head trained it stays near
chance: LayerNorm subtracts each token's mean, and that mean is what the answer depends on.

    python examples/encoder_task.py [SEED]
"""

import sys
from collections.abc import Iterable, Iterator

import numpy as np

from backcheck.impl import Accuracy, Adam, BCEWithLogits, Encoder, Layer, TrainStep, warmup_cosine
from backcheck.impl.data import Batch

LENGTH, WIDTH = 5, 8
SAMPLES, BATCH_SIZE, STEPS = 500, 100, 2000


def make_samples(count: int, rng: np.random.Generator) -> Batch:
    x = rng.standard_normal((count, LENGTH, WIDTH), dtype=np.float32)
    return x, (x.sum(axis=(1, 2)) > 0).astype(np.float32)[:, None]


def make_encoder(rng: np.random.Generator) -> Encoder:
    """With small weights, each block starts near the identity."""
    model = Encoder(width=WIDTH, rng=rng)
    for parameter in model.layers["blocks"].parameters():
        if parameter.data.ndim == 2:
            parameter.data *= 0.3
    return model


def training_batches(rng: np.random.Generator) -> Iterator[Batch]:
    x, y = make_samples(SAMPLES, rng)
    for _ in range(STEPS):
        rows = rng.choice(SAMPLES, BATCH_SIZE, replace=False)
        # Order does not change a sum. Reordering each sample keeps it from being learnt by heart.
        reordered = rng.permuted(x[rows].reshape(BATCH_SIZE, -1), axis=1)
        yield reordered.reshape(-1, LENGTH, WIDTH), y[rows]


def train(model: Encoder, trained_part: Layer, batches: Iterable[Batch]) -> None:
    optimizer = Adam(trained_part.parameters(), beta2=0.99)
    step = TrainStep(model, BCEWithLogits(), optimizer, max_norm=1.0)
    for number, (x, y) in enumerate(batches):
        optimizer.lr = warmup_cosine(number, peak=0.01, warmup=20, total=STEPS)
        step(x, y)


def fresh_accuracy(seed: int, head_only: bool) -> float:
    rng = np.random.default_rng(seed)
    model = make_encoder(rng)
    train(model, model.layers["head"] if head_only else model, training_batches(rng))
    fresh_x, fresh_y = make_samples(10_000, rng)
    return Accuracy()(model.eval().forward(fresh_x), fresh_y)


if __name__ == "__main__":
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    print(f"end to end: {fresh_accuracy(seed, head_only=False):.1%} of fresh samples")
    print(f"head only:  {fresh_accuracy(seed, head_only=True):.1%} of fresh samples")
