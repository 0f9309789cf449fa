"""Measures of quality that have no gradient, and so cannot be trained on."""

import numpy as np

from backcheck.impl.arrays import Array


class Accuracy:
    """The share of right answers for logits[..., C] and class indices[...].

    A single logit is a binary classifier's: it answers 1 where it is positive.
    """

    def __call__(self, logits: Array, targets: Array) -> float:
        binary = logits.shape[-1] == 1
        answers = logits[..., 0] > 0 if binary else logits.argmax(axis=-1)
        if binary and targets.shape == logits.shape:
            targets = targets[..., 0]
        if targets.shape != answers.shape:
            raise ValueError(f"the logits have shape {logits.shape}, the targets {targets.shape}")
        return float(np.mean(answers == targets))
