"""Each layer's forward and backward beside PyTorch's, on a small and a large input."""

from functools import partial

import numpy as np
import pytest
import torch

from backcheck import impl
from benchmarks.peers import translate
from benchmarks.timing import alternate

ROWS = (8, 50), (2000, 1000)
IMAGES = (2, 16, 20, 20), (32, 32, 32, 32)
SEQUENCES = (2, 10, 64), (2, 1024, 256)
# Each layer is built from its input's shape.
LAYERS = {
    "linear": (lambda shape: impl.Linear(shape[1], 300), ROWS),
    "relu": (lambda _: impl.ReLU(), ROWS),
    "tanh": (lambda _: impl.Tanh(), ROWS),
    "sigmoid": (lambda _: impl.Sigmoid(), ROWS),
    "gelu": (lambda _: impl.GELU(), ROWS),
    "gelu-tanh": (lambda _: impl.GELU("tanh"), ROWS),
    "softmax": (lambda _: impl.Softmax(), ROWS),
    "dropout": (lambda _: impl.Dropout(0.1), ROWS),
    "layer-norm": (lambda shape: impl.LayerNorm(shape[1]), ROWS),
    "batch-norm": (lambda shape: impl.BatchNorm(shape[1]), IMAGES),
    "conv": (lambda shape: impl.Conv2D(shape[1], 48, 3, padding=1), IMAGES),
    "max-pool": (lambda _: impl.MaxPool(2), IMAGES),
    "avg-pool": (lambda _: impl.AvgPool(2), IMAGES),
    "attention": (lambda shape: impl.MultiHeadAttention(shape[2], 4, causal=True), SEQUENCES),
}
briefly = partial(alternate, turns=2)


@pytest.mark.parametrize("large", [False, True], ids=["small", "large"])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(benchmark, results, name, large):
    build, shapes = LAYERS[name]
    layer, rng = build(shapes[large]), np.random.default_rng(0)
    x = rng.standard_normal(shapes[large], dtype=np.float32)
    dy = rng.standard_normal(layer.forward(x).shape, dtype=np.float32)
    module, torch_x, torch_dy = translate(layer), torch.from_numpy(x), torch.from_numpy(dy)

    def ours():
        layer.forward(x)
        return layer.backward(dy)

    def theirs():
        leaf = torch_x.detach().requires_grad_()
        module(leaf).backward(torch_dy)
        return leaf.grad

    if name != "dropout":
        np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    our_seconds, their_seconds = briefly(benchmark, ours, theirs)
    ratio = their_seconds / our_seconds
    results["layers"].append(
        {"layer": name, "shape": x.shape, "ours_ms": our_seconds * 1e3, "ratio": ratio}
    )


@pytest.mark.parametrize(("width", "context"), [(128, 64), (384, 1024)])
def test_cache(benchmark, results, width, context):
    """The last token of a full context: from the cache, and by a forward over all of it."""
    decoder = impl.Decoder(impl.DecoderConfig(width=width, context=context))
    ids, cache = np.random.default_rng(0).integers(256, size=(1, context)), decoder.start_cache()
    decoder.extend(ids[:, :-1], cache)

    def cached():
        cache.length = context - 1
        return decoder.extend(ids[:, -1:], cache)

    def uncached():
        return decoder.forward(ids)[:, -1]

    np.testing.assert_allclose(cached(), uncached(), atol=1e-4)
    fast, slow = briefly(benchmark, cached, uncached)
    results["cache"].append(
        {"width": width, "context": context, "token_ms": fast * 1e3, "speed_up": slow / fast}
    )
