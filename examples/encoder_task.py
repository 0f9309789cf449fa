"""Is the sum of a sequence's 40 numbers positive? An encoder learns that from 500 samples.

Trained end to end, it answers fresh samples well. With only its head trained it stays near
chance: LayerNorm subtracts each token's mean, and that mean is what the answer depends on.

    python examples/encoder_task.py [SEED]
"""

import sys

import numpy as np

from backcheck.impl import Accuracy, Adam, BCEWithLogits, Encoder, TrainStep, warmup_cosine

LENGTH, WIDTH = 5, 8
SAMPLES, BATCH_SIZE, STEPS = 500, 100, 2000


def make_samples(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.standard_normal((count, LENGTH, WIDTH), dtype=np.float32)
    return x, (x.sum(axis=(1, 2)) > 0).astype(np.float32)[:, None]


def make_encoder(rng: np.random.Generator) -> Encoder:
    """With small weights, each block starts near the identity."""
    model = Encoder(width=WIDTH, rng=rng)
    for parameter in model.layers["blocks"].parameters():
        if parameter.data.ndim == 2:
            parameter.data *= 0.3
    return model


def fresh_accuracy(seed: int, head_only: bool) -> float:
    rng = np.random.default_rng(seed)
    model = make_encoder(rng)
    x, y = make_samples(SAMPLES, rng)

    trained = model.layers["head"] if head_only else model
    optimizer = Adam(trained.parameters(), beta2=0.99)
    step = TrainStep(model, BCEWithLogits(), optimizer, max_norm=1.0)
    for number in range(STEPS):
        optimizer.lr = warmup_cosine(number, peak=0.01, warmup=20, total=STEPS)
        rows = rng.choice(SAMPLES, BATCH_SIZE, replace=False)
        # Order does not change a sum. Reordering each sample keeps it from being learnt by heart.
        reordered = rng.permuted(x[rows].reshape(BATCH_SIZE, -1), axis=1)
        step(reordered.reshape(-1, LENGTH, WIDTH), y[rows])

    fresh_x, fresh_y = make_samples(10_000, rng)
    return Accuracy()(model.eval().forward(fresh_x), fresh_y)


if __name__ == "__main__":
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    print(f"end to end: {fresh_accuracy(seed, head_only=False):.1%} of fresh samples")
    print(f"head only:  {fresh_accuracy(seed, head_only=True):.1%} of fresh samples")
