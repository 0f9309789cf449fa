"""A post-norm transformer encoder that gives one logit for a whole sequence."""

import numpy as np

from backcheck.impl.initializers import glorot
from backcheck.impl.layers.activations import ReLU
from backcheck.impl.layers.containers import Residual, Sequential
from backcheck.impl.layers.linear import Linear
from backcheck.impl.layers.multi_head import MultiHeadAttention
from backcheck.impl.layers.norms import LayerNorm
from backcheck.impl.layers.pooling import MeanPool
from backcheck.impl.layers.positions import SinusoidalPositions


class Encoder(Sequential):
    """x[B, T, width] -> logits[B, 1]"""

    def __init__(
        self,
        layers: int = 2,
        width: int = 8,
        heads: int = 2,
        hidden: int = 32,
        rng: np.random.Generator | None = None,
    ) -> None:
        def block() -> Sequential:
            return Sequential(
                attention=Residual(heads=MultiHeadAttention(width, heads, rng=rng)),
                attention_norm=LayerNorm(width),
                mlp=Residual(
                    up=Linear(width, hidden, init=glorot, rng=rng),
                    activation=ReLU(),
                    down=Linear(hidden, width, init=glorot, rng=rng),
                ),
                mlp_norm=LayerNorm(width),
            )

        super().__init__(
            positions=SinusoidalPositions(),
            blocks=Sequential(*(block() for _ in range(layers))),
            pool=MeanPool(),
            head=Linear(width, 1, init=glorot, rng=rng),
        )
