"""A pre-norm transformer decoder: a language model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.arrays import Array
from backcheck.impl.initializers import normal
from backcheck.impl.layers.activations import GELU, ReLU, SwiGLU
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.cache import KeyValueCache
from backcheck.impl.layers.containers import Residual, Sequential
from backcheck.impl.layers.dropout import Dropout
from backcheck.impl.layers.embedding import Embedding
from backcheck.impl.layers.linear import Linear
from backcheck.impl.layers.multi_head import MultiHeadAttention
from backcheck.impl.layers.norms import LayerNorm, RMSNorm
from backcheck.impl.layers.positions import LearnedPositions, SinusoidalPositions

POSITIONS = ("none", "learned", "sinusoidal", "rope")
NORMS: dict[str, Callable[[int, float], Layer]] = {"layer": LayerNorm, "rms": RMSNorm}
ACTIVATIONS: dict[str, Callable[[], Layer]] = {
    "relu": ReLU,
    "gelu": GELU,
    "gelu_tanh": partial(GELU, "tanh"),
    "swiglu": SwiGLU,
}


@dataclass(frozen=True)
class DecoderConfig:
    """Sizes and options. The defaults are those of the reference trainer."""

    vocab: int = 256
    context: int = 16
    layers: int = 4
    width: int = 32
    heads: int = 4
    hidden: int | None = None  # None stands for 4 × width
    positions: str = "none"
    activation: str = "relu"
    bias: bool = False
    tied: bool = False
    dropout: float = 0.0
    eps: float = 1e-5
    norm: str = "layer"
    kv_heads: int | None = None  # None stands for heads
    rope_base: float = 10_000.0  # for positions="rope"

    def __post_init__(self) -> None:
        optional = [name for name in ("hidden", "kv_heads") if getattr(self, name) is not None]
        for name in ("vocab", "context", "layers", "width", "heads", *optional):
            size = getattr(self, name)
            if not (isinstance(size, int | np.integer) and size > 0):
                raise InputError(f"{name} must be a positive whole number, not {size!r}")
        for name, choices in {
            "positions": POSITIONS,
            "activation": ACTIVATIONS,
            "norm": NORMS,
        }.items():
            choice = getattr(self, name)
            if choice not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {choice!r}")
        if self.width % self.heads:
            raise InputError(f"a width of {self.width} cannot be divided among {self.heads} heads")
        if self.kv_heads and self.heads % self.kv_heads:
            raise InputError(f"{self.heads} heads cannot be divided among {self.kv_heads} kv_heads")
        if self.positions == "rope" and self.width // self.heads % 2:
            raise InputError(f"rope needs heads of an even width, not {self.width // self.heads}")
        if not self.rope_base > 0:
            raise InputError(f"rope_base must be above 0, not {self.rope_base}")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout}")


class Decoder(Sequential):
    """ids[B, T] -> logits[B, T, vocab]"""

    def __init__(
        self,
        config: DecoderConfig = DecoderConfig(),
        rng: np.random.Generator | None = None,
        init_std: float = 0.02,
    ) -> None:
        self.config = config
        width, hidden = config.width, config.hidden or 4 * config.width
        rng = np.random.default_rng(rng)
        init = partial(normal, std=init_std)
        norm = partial(NORMS[config.norm], width, config.eps)
        up_width = 2 * hidden if config.activation == "swiglu" else hidden  # gates, then values

        def dropout() -> dict[str, Layer]:
            return {"dropout": Dropout(config.dropout, rng)} if config.dropout else {}

        def block() -> Sequential:
            return Sequential(
                attention=Residual(
                    norm=norm(),
                    heads=MultiHeadAttention(
                        width,
                        config.heads,
                        causal=True,
                        bias=config.bias,
                        rng=rng,
                        init=init,
                        kv_heads=config.kv_heads,
                        rope_base=config.rope_base if config.positions == "rope" else None,
                    ),
                    **dropout(),
                ),
                mlp=Residual(
                    norm=norm(),
                    up=Linear(width, up_width, config.bias, init, rng),
                    activation=ACTIVATIONS[config.activation](),
                    down=Linear(hidden, width, config.bias, init, rng),
                    **dropout(),
                ),
            )

        embedding = Embedding(config.vocab, width, rng, init)
        positions: dict[str, Layer] = {}
        if config.positions == "learned":
            positions["positions"] = LearnedPositions(config.context, width, rng, init)
        elif config.positions == "sinusoidal":
            positions["positions"] = SinusoidalPositions()
        blocks = Sequential(*(block() for _ in range(config.layers)))
        if config.tied:
            head = Linear(width, config.vocab, bias=False, init=lambda *_: embedding.weight.data)
            head.weight = embedding.weight
        else:
            head = Linear(width, config.vocab, bias=False, init=init, rng=rng)
        super().__init__(
            embedding=embedding,
            **positions,
            **dropout(),
            blocks=blocks,
            norm=norm(),
            head=head,
        )

    def start_cache(self) -> KeyValueCache:
        """An empty cache with room for one context."""
        return KeyValueCache(self.config.context)

    def extend(self, ids: Array, cache: KeyValueCache) -> Array:
        """Append ids[B, t] to the cached sequences; return the last position's logits[B, vocab]."""
        count, room = ids.shape[1], cache.capacity - cache.length
        if not 0 < count <= room:
            raise ValueError(f"cannot add {count} tokens to a cache with room for {room}")
        *body, head = self.layers.values()
        x = ids
        for layer in body:
            x = layer.extend(x, cache)
        cache.length += count
        return head.forward(x[:, -1])
