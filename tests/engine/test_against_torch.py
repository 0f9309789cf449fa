"""The Llama layers, and the routes that only large inputs take, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional as F

from backcheck import impl


def rope(x, base, start=0):
    """Each pair as a complex number, multiplied by e^(i·angle)."""
    length, depth = x.shape[-2:]
    frequencies = base ** -(torch.arange(0, depth, 2, dtype=x.dtype) / depth)
    angles = torch.outer(torch.arange(start, start + length, dtype=x.dtype), frequencies)
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def swiglu(x):
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def llama(w, ids):
    """One block of width 16, with 4 query heads and 2 key/value heads."""

    def norm(x, name):
        return F.rms_norm(x, [16], w[f"{name}.weight"], 1e-5)

    x = w["embedding.weight"][ids]
    qkv = norm(x, "blocks.0.attention.norm") @ w["blocks.0.attention.heads.qkv.weight"].T
    q, k, v = qkv.unflatten(-1, (8, 4)).transpose(1, 2).split([4, 2, 2], dim=1)
    mixed = attention(rope(q, 50), rope(k, 50), v).transpose(1, 2).flatten(2)
    x = x + mixed @ w["blocks.0.attention.heads.out.weight"].T
    hidden = swiglu(norm(x, "blocks.0.mlp.norm") @ w["blocks.0.mlp.up.weight"].T)
    x = x + hidden @ w["blocks.0.mlp.down.weight"].T
    return norm(x, "norm") @ w["head.weight"].T


@pytest.mark.parametrize(
    ("layer", "reference", "shapes", "options"),
    [
        (impl.SiLU(), F.silu, [(3, 5)], {}),
        (impl.SwiGLU(), swiglu, [(2, 3, 10)], {}),
        (impl.RoPE(), lambda x: rope(x, 10_000), [(2, 3, 5, 8)], {}),
        (impl.RoPE(50), lambda x: rope(x, 50, start=700), [(2, 3, 5, 6)], {"start": 700}),
        (impl.Attention(causal=True), attention, [(2, 6, 5, 4), (2, 2, 5, 4), (2, 2, 5, 4)], {}),
        (impl.Attention(causal=True), attention, [(2, 3, 5, 4), (2, 1, 5, 4), (2, 1, 5, 4)], {}),
    ],
    ids=["silu", "swiglu", "rope", "rope-offset", "grouped-heads", "one-kv-head"],
)
def test_output_and_gradients(layer, reference, shapes, options):
    rng = np.random.default_rng(0)
    inputs = [3 * rng.standard_normal(shape) for shape in shapes]
    leaves = [torch.tensor(x, requires_grad=True) for x in inputs]
    expected = reference(*leaves)
    dy = rng.standard_normal(expected.shape)
    expected.backward(torch.tensor(dy))

    assert_allclose(layer.forward(*inputs, **options), expected.detach(), atol=1e-10)
    gradients = layer.backward(dy) if len(inputs) > 1 else [layer.backward(dy)]
    for gradient, leaf in zip(gradients, leaves, strict=True):
        assert_allclose(gradient, leaf.grad, atol=1e-10)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "shape", [(3, 7), (2, 150), (220, 5)], ids=["plain", "query-blocks", "tall-rows-tiny-heads"]
)
def test_a_training_step_of_the_llama_decoder(shape, threads):
    rng = np.random.default_rng(0)
    options = {"positions": "rope", "rope_base": 50, "activation": "swiglu", "norm": "rms"}
    config = impl.DecoderConfig(11, 150, 1, width=16, heads=4, kv_heads=2, hidden=10, **options)
    model = impl.Decoder(config).astype(np.float64)
    for param in model.parameters():
        param.data[...] = rng.normal(0, 0.5, param.data.shape)
    weights = {name: torch.tensor(w, requires_grad=True) for name, w in model.state_dict().items()}
    ids, targets = rng.integers(11, size=(2, *shape))
    loss = F.cross_entropy(llama(weights, torch.tensor(ids)).mT, torch.tensor(targets))
    loss.backward()

    optimizer = impl.SGD(model.parameters(), 0.1)
    step = impl.TrainStep(model, impl.CrossEntropy(), optimizer, threads=threads)
    assert step.threads_for(ids, targets) == threads
    assert step(ids, targets) == pytest.approx(loss.item(), rel=1e-12)
    for name, param in model.named_parameters().items():
        assert_allclose(param.grad, weights[name].grad, atol=1e-12, err_msg=name)
