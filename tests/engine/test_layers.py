"""What every layer promises, whatever it computes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from backcheck import impl

pytestmark = pytest.mark.filterwarnings("error")
SEQUENCE, IMAGE = (3, 5, 4), (3, 2, 7, 6)
TALL = (130, 5, 4)  # takes the column-major and tiny-matrix routes
LAYERS = {
    "linear": (lambda: impl.Linear(4, 6), SEQUENCE),
    "linear-vector": (lambda: impl.Linear(4, 6), (4,)),
    "linear-tall": (lambda: impl.Linear(4, 6), TALL),
    "relu": (impl.ReLU, SEQUENCE),
    "tanh": (impl.Tanh, SEQUENCE),
    "sigmoid": (impl.Sigmoid, SEQUENCE),
    "gelu": (impl.GELU, SEQUENCE),
    "gelu-tanh": (lambda: impl.GELU("tanh"), SEQUENCE),
    "silu": (impl.SiLU, SEQUENCE),
    "swiglu": (impl.SwiGLU, SEQUENCE),
    "rope": (impl.RoPE, SEQUENCE),
    "rms-norm": (lambda: impl.RMSNorm(4), SEQUENCE),
    "softmax": (impl.Softmax, SEQUENCE),
    "layer-norm": (lambda: impl.LayerNorm(4), SEQUENCE),
    "layer-norm-tall": (lambda: impl.LayerNorm(4), TALL),
    "batch-norm": (lambda: impl.BatchNorm(2), IMAGE),
    "batch-norm-flat": (lambda: impl.BatchNorm(4), (5, 4)),
    "batch-norm-eval": (lambda: impl.BatchNorm(2).eval(), IMAGE),
    "conv": (lambda: impl.Conv2D(2, 3, (3, 2), stride=2, padding=1), IMAGE),
    "conv-pointwise": (lambda: impl.Conv2D(2, 3, 1), IMAGE),
    "conv-large-batch": (lambda: impl.Conv2D(2, 3, 3, padding=1), (12, 2, 4, 5)),
    "max-pool": (lambda: impl.MaxPool(2), IMAGE),
    "max-pool-overlap": (lambda: impl.MaxPool(3, 2, 1), IMAGE),
    "avg-pool": (lambda: impl.AvgPool(3, 2, 1), IMAGE),
    "flatten": (impl.Flatten, IMAGE),
    "mean-pool": (impl.MeanPool, SEQUENCE),
    "sinusoidal": (impl.SinusoidalPositions, SEQUENCE),
    "learned": (lambda: impl.LearnedPositions(7, 4), SEQUENCE),
    "heads": (lambda: impl.MultiHeadAttention(4, 2, bias=True), SEQUENCE),
    "heads-tiny": (lambda: impl.MultiHeadAttention(4, 2, causal=True), TALL),
    "heads-blocked": (lambda: impl.MultiHeadAttention(4, 2, causal=True), (1, 150, 4)),
    "heads-grouped": (lambda: impl.MultiHeadAttention(4, 2, kv_heads=1, rope_base=9), SEQUENCE),
    "residual": (lambda: impl.Residual(impl.LayerNorm(4), impl.Linear(4, 4)), SEQUENCE),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def draw(shape, dtype=np.float32, seed=0):
    """Read-only, so that a layer which writes into it raises."""
    values = np.random.default_rng(seed).standard_normal(shape).astype(dtype)
    values.flags.writeable = False
    return values


def build(name, dtype):
    make, shape = LAYERS[name]
    layer = make().astype(dtype)
    for seed, param in enumerate(layer.parameters(), 10):
        param.data[...] = draw(param.data.shape, seed=seed)
    return layer, draw(shape, dtype)


@each_layer
def test_backward_is_the_derivative_of_forward(name):
    layer, x = build(name, np.float64)
    x = x.copy()
    dy = draw(layer.forward(x).shape, np.float64, seed=1)
    pairs = [(x, layer.backward(dy)), *((p.data, p.grad) for p in layer.parameters())]
    for values, gradient in pairs:
        nudge = 1e-6 * draw(values.shape, np.float64, seed=2)
        values += nudge
        above = np.sum(layer.forward(x) * dy)
        values -= 2 * nudge
        below = np.sum(layer.forward(x) * dy)
        values += nudge
        assert (above - below) / 2 == pytest.approx(np.sum(gradient * nudge), rel=1e-5)


@each_layer
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_keeps_the_dtype_and_never_overwrites_a_result(name, dtype):
    layer, x = build(name, dtype)
    y = layer.forward(x)
    dx = layer.backward(draw(y.shape, dtype))
    assert y.dtype == dx.dtype == dtype
    assert dx.shape == x.shape
    y_before, dx_before = y.copy(), dx.copy()
    layer.forward(draw(x.shape, dtype, seed=1))
    layer.backward(draw(y.shape, dtype, seed=2))
    assert_array_equal(y, y_before)
    assert_array_equal(dx, dx_before)


@each_layer
def test_a_second_backward_repeats_dx_and_doubles_the_gradients(name):
    layer, x = build(name, np.float32)
    dy = draw(layer.forward(x).shape)
    dx = layer.backward(dy)
    once = [param.grad.copy() for param in layer.parameters()]
    assert_array_equal(layer.backward(dy), dx)
    for param, gradient in zip(layer.parameters(), once, strict=True):
        assert_array_equal(param.grad, 2 * gradient)


@each_layer
@pytest.mark.parametrize("restride", [np.asfortranarray, lambda a: np.flip(np.flip(a).copy())])
def test_strides_do_not_matter(name, restride):
    layer, x = build(name, np.float64)
    y = layer.forward(x)
    dy = draw(y.shape, np.float64, seed=1)
    dx = layer.backward(dy)
    assert_allclose(layer.forward(restride(x)), y, atol=1e-12)
    assert_allclose(layer.backward(restride(dy)), dx, atol=1e-12)


@each_layer
@pytest.mark.parametrize(("scale", "offset"), [(0, 0), (1e4, 0), (1e-2, 1e4), (1e15, 0)])
def test_extreme_inputs_stay_finite(name, scale, offset):
    layer, x = build(name, np.float32)
    y = layer.forward(x * scale + offset)
    assert np.isfinite(y).all()
    assert np.isfinite(layer.backward(draw(y.shape))).all()


def test_erf_gelu_in_float32_is_within_two_roundings_everywhere():
    x = np.float32(np.r_[np.linspace(-45, 45, 200_001), -3e38, -1e-30, 1e-30, 3e38])
    layer = impl.GELU()
    error = np.abs(layer.forward(x) - x * ndtr(np.float64(x)))
    assert (error <= 2 * np.finfo(np.float32).eps * np.abs(x)).all()
    assert not layer.forward(x[x < -10]).any()


def test_float64_input_does_not_upcast_a_float32_model():
    logits = impl.cnn(16).forward(draw((2, 1, 16, 16), np.float64))
    assert logits.dtype == np.float32


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 2), st.integers(4, 9))
def test_max_pool_hands_on_each_gradient_once_despite_ties(kernel, stride, padding, side):
    pool = impl.MaxPool(kernel, stride, min(padding, kernel // 2))
    y = pool.forward(np.full((2, 3, side, side + 1), -5.0))
    dy = draw(y.shape, np.float64)
    assert (y == -5).all()
    assert_allclose(pool.backward(dy).sum(axis=(2, 3)), dy.sum(axis=(2, 3)), atol=1e-12)


@pytest.mark.parametrize("batch", [1, 64])
def test_a_fully_masked_query_gives_and_gets_zeros(batch):
    q, k, v, dy = draw((4, batch, 2, 3, 4))
    attention = impl.Attention(causal=True)
    y = attention.forward(q, k, v, mask=np.array([False, True, True]))
    dq, dk, dv = attention.backward(dy)
    assert_array_equal(y[:, :, 1], v[:, :, 1])
    for values in (y, dq, dk, dv):
        assert not values[:, :, 0].any()


def test_dropout_draws_fresh_masks_and_survives_eval():
    dropout, x = impl.Dropout(0.25, np.random.default_rng(0)), np.ones(10_000, np.float32)
    first = dropout.forward(x)
    assert_array_equal(dropout.backward(x), first)
    assert_array_equal(dropout.eval().forward(x), x)
    second = dropout.train().forward(x)
    assert (first != second).any()
    assert_allclose(np.unique(second), [0, 4 / 3])
    assert second.mean() == pytest.approx(1, abs=0.03)
    assert not impl.Dropout(1).forward(x).any()


def test_embedding_sums_repeated_ids_of_a_narrow_type():
    embedding = impl.Embedding(256, 3)
    embedding.forward(np.array([255, 1, 255], np.uint8))
    assert embedding.backward(np.ones((3, 3), np.float32)) is None
    assert embedding.weight.grad[[0, 1, 255], 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: impl.GELU("fast"), "'erf' or 'tanh'"),
        (lambda: impl.Dropout(1.5), "between 0 and 1"),
        (lambda: impl.MultiHeadAttention(10, 4), "among 4 heads"),
        (lambda: impl.MultiHeadAttention(8, 4, kv_heads=3), "among 3 key/value heads"),
        (lambda: impl.Attention().forward(draw((1, 3, 2, 2)), *draw((2, 1, 2, 2, 2))), "share 2"),
        (lambda: impl.RoPE().forward(draw((2, 3))), "even number"),
        (lambda: impl.SwiGLU().forward(draw((2, 3))), "even number"),
        (lambda: impl.MaxPool(2, padding=2), "more than half"),
        (lambda: impl.Conv2D(1, 1, 3, stride=0), "bad window"),
        (lambda: impl.Conv2D(1, 1, 5).forward(draw((1, 1, 4, 9))), "does not fit"),
        (lambda: impl.BatchNorm(3).forward(draw((1, 3))), "more than one value"),
        (lambda: impl.BatchNorm(3).forward(draw((2, 6))), r"\[N, 3, ...\]"),
        (lambda: impl.Embedding(5, 2).forward(np.array([-1])), "token id -1 is outside"),
        (lambda: impl.Embedding(5, 2).forward(np.array([1.0])), "must be an integer"),
        (lambda: impl.LearnedPositions(4, 4).forward(draw(SEQUENCE)), "context of 4"),
        (lambda: impl.Attention().forward(*draw((3, 1, 1, 2, 2)), np.ones(2)), "boolean"),
        (lambda: impl.AvgPool(2).forward(np.ones(IMAGE, np.uint8)), "not uint8"),
        (lambda: impl.MeanPool().forward(np.ones(SEQUENCE, np.uint8)), "not uint8"),
        (lambda: impl.SinusoidalPositions().forward(np.ones(SEQUENCE, np.uint8)), "not uint8"),
        (lambda: impl.Sequential(*[impl.ReLU()] * 2), "only once"),
        (lambda: impl.ReLU().astype(np.float16), "float32 or float64"),
    ],
)
def test_misuse_is_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
