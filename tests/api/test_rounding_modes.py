"""The noise runs replace operators. Each replacement must be the stock operator, up to rounding."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from backcheck.oracle.loop_rounding import LoopRounding

IMAGES, MATRIX = (2, 4, 7, 6), (5, 6)
OPERATORS = {
    "sum": (lambda x: x.sum((0, -1), keepdim=True) + x.sum(), IMAGES),
    "mean": (lambda x: x.mean(1, dtype=x.dtype) + x.mean(), IMAGES),
    "variances": (
        lambda x: x.var(0, correction=0) + x.std() + sum(torch.var_mean(x, (0,))),
        MATRIX,
    ),
    "cumsum": (lambda x: x.cumsum(-1), MATRIX),
    "addmm": (lambda x, w, b: torch.addmm(b, x, w, beta=0.5, alpha=-3), MATRIX, (6, 2), (2,)),
    "baddbmm": (lambda x, w, b: torch.baddbmm(b, x, w, beta=2), (3, 5, 6), (3, 6, 2), (1, 2)),
    "vectors": (lambda x, v: (x @ v) * v.dot(v), MATRIX, (6,)),
    "conv1d": (lambda x, w: F.conv1d(x, w, None, 2, 3, 2), (2, 4, 9), (3, 4, 3)),
    "grouped conv2d": (
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, (1, 2), 2),
        IMAGES,
        (6, 2, 3, 2),
        (6,),
    ),
    "transposed conv2d": (
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 2, 2),
        IMAGES,
        (4, 3, 3, 2),
        (6,),
    ),
    "conv3d": (lambda x, w: F.conv3d(x, w), (1, 2, 4, 4, 4), (3, 2, 2, 2, 2)),
    "softmaxes": (lambda x: x.softmax(1) + x.log_softmax(0) + x.logsumexp(-1, True), IMAGES),
    "layer norm": (lambda x, w: F.layer_norm(x, (7, 6), w, None, 0.1), IMAGES, (7, 6)),
    "batch norm": (lambda x, w: F.batch_norm(x, None, None, w, w, True), IMAGES, (4,)),
    "group norm": (lambda x, w: F.group_norm(x, 2, w), IMAGES, (4,)),
    "functions": (
        lambda x: F.gelu(x) + F.gelu(x, approximate="tanh") + F.silu(x) + F.softplus(x, 2),
        MATRIX,
    ),
    "cross-entropy": (
        lambda x, w: F.cross_entropy(x, torch.arange(5), w.detach().abs(), ignore_index=1),
        MATRIX,
        (6,),
    ),
    "losses": (
        lambda x, y: (
            F.mse_loss(x, y) + F.huber_loss(x, y) + F.binary_cross_entropy_with_logits(x, y)
        ),
        MATRIX,
        MATRIX,
    ),
    "norms": (lambda x: x.norm(dim=0) + x.norm(1), MATRIX),
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", OPERATORS)
def test_a_replacement_is_the_stock_operator_in_float64(name, shuffled):
    function, *shapes = OPERATORS[name]
    rng = np.random.default_rng(0)
    inputs = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]

    def results():
        y = function(*inputs)
        return y, torch.autograd.grad(y, inputs, y.detach().cos(), materialize_grads=True)

    stock = results()
    with LoopRounding(rng, shuffled):
        torch.testing.assert_close(results(), stock, rtol=1e-11, atol=1e-11)


BIG = 2.0**24  # float32 cannot add 1 to it


def test_sums_are_taken_term_by_term_inside_fused_operators_too():
    row = torch.tensor([BIG] + [1.0] * 255)
    with LoopRounding(np.random.default_rng(0)):
        assert row.sum() == row.mean() * 256 == row.cumsum(0)[-1] == BIG
        assert torch.native_layer_norm(row, (256,), None, None, 0)[1] * 256 == BIG


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize("terms", [16, 4096])
def test_a_product_gets_the_error_of_a_real_loop(terms, mean):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(mean, 1, shape).astype(np.float32) for shape in [(30, terms), (terms, 30)])
    truth, looped = a.astype(float) @ b, np.cumsum(a[:, :, None] * b, axis=1)[:, -1]
    with LoopRounding(rng):
        drawn = (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()
    assert 0.7 < np.std(drawn - truth) / np.std(looped - truth) < 1.6
