"""References as people write them, each with a right kernel and with one that is 0.1% off."""

import functools

import pytest
import torch
import torch.nn.functional as F

import backcheck

GENERATOR = torch.Generator().manual_seed(0)


def randn(*shape):
    return torch.randn(shape, generator=GENERATOR)


TABLE, WEIGHT = randn(5, 8), randn(8, 8).requires_grad_()


def widened(x, weight):
    h = x.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def with_a_table_built_inside(x):
    angle = torch.outer(torch.arange(len(x)).float(), 1e4 ** -(torch.arange(0, 8) / 8))
    return x * angle.cos() + torch.ones(8, dtype=torch.float32)


def in_place(x, y):
    x.mul_(2)
    z = x + y
    z[0] = 1
    return z.relu_()


def several_outputs(x, residual):
    total = x + residual
    return F.layer_norm(total, (8,)), total, total.argmax(-1)


def with_running_statistics(x, mean, var):
    return F.batch_norm(x, mean, var, training=True)


REFERENCES = {
    "float inside": (widened, (randn(5, 8), randn(8))),
    "a table built inside": (with_a_table_built_inside, (randn(5, 8),)),
    "closed over": (lambda x: F.linear(x + TABLE, WEIGHT), (randn(5, 8),)),
    "in place": (in_place, (randn(5, 8), randn(5, 8))),
    "integers": (lambda x, ids: x.gather(1, ids), (randn(5, 8), torch.tensor([[1], [7], [0]]))),
    "a mask": (lambda x, m: x.masked_fill(m, -torch.inf).softmax(-1), (randn(5, 8), TABLE > 1)),
    "a tuple": (several_outputs, (randn(5, 8), randn(5, 8))),
    "a dict": (lambda x: {"sum": x.sum(0), "tanh": x.tanh()}, (randn(5, 8),)),
    "unused": (lambda x, unused, scale: x * scale, (randn(5, 8), randn(3), 2.5)),
    "not differentiable": (with_running_statistics, (randn(5, 8), randn(8), randn(8).abs())),
    "a list": (lambda parts: torch.cat(parts).exp(), ([randn(2, 8), randn(3, 8)],)),
    "transposed": (
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1, 2, 2),
        (randn(1, 4, 3, 3), randn(4, 3, 2, 2)),
    ),
    "float64": (lambda x: x.cumsum(0).logsumexp(-1), (randn(5, 8).double(),)),
}


def off(function, value=1.0, slope=1.0):
    """With the first output, or the gradient that goes back from it, scaled."""

    def kernel(*arguments):
        result = function(*arguments)
        if isinstance(result, dict):
            return result | {"sum": spoilt(result["sum"])}
        return (spoilt(result[0]), *result[1:]) if isinstance(result, tuple) else spoilt(result)

    def spoilt(y):
        return (value * y).detach() + slope * (y - y.detach())

    return kernel


@pytest.mark.parametrize(("reference", "example"), REFERENCES.values(), ids=REFERENCES)
def test_the_reference_passes_as_its_own_kernel_and_fails_when_slightly_off(reference, example):
    backcheck.assert_conforms(reference, reference, example)
    (forward,) = backcheck.check(off(reference, value=1.001), reference, example, vary=()).failures
    (backward,) = backcheck.check(off(reference, slope=1.001), reference, example, vary=()).failures
    assert forward.tensor.startswith("output")
    assert backward.tensor.startswith("grad.")


def test_the_truth_has_none_of_the_float32_that_the_reference_asks_for():
    x = torch.full((4,), 1e-3) + 1e-5 * randn(4)
    backcheck.assert_conforms(
        lambda x: x.expm1(), lambda x: x.float().exp() - 1, (x,), vary=(), backward=False
    )


def test_a_kernel_need_not_work_in_place_where_the_reference_does():
    def kernel(x, y):
        return torch.cat([torch.ones_like(x[:1]), (2 * x + y).relu()[1:]])

    backcheck.assert_conforms(kernel, in_place, (randn(5, 8), randn(5, 8)))


def test_running_statistics_must_be_updated():
    def kernel(x, mean, var):
        return F.batch_norm(x, None, None, training=True)

    report = backcheck.check(
        kernel, with_running_statistics, REFERENCES["not differentiable"][1], vary=()
    )
    assert [failure.tensor for failure in report.failures] == ["mean"]


class WithSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, function, slope):
        ctx.x, ctx.slope = x.detach(), slope
        return function(x).clone()

    @staticmethod
    def backward(ctx, dy):
        return ctx.slope(ctx.x, dy), None, None


def winners(x):
    return (x == x.amax(-1, keepdim=True)).float()


def ranks(x):
    """Ties in the order opposite to PyTorch's."""
    return (x.shape[-1] - 1 - x.flip(-1).argsort(stable=True)).argsort()


KINKS = {
    "abs": (torch.abs, lambda x, dy: dy * torch.where(x >= 0, 1, -1)),
    "clamp": (lambda x: x.clamp(-1, 1), lambda x, dy: dy * (x.abs() < 1)),
    "where": (
        lambda x: torch.where(x > 0, x, 0.1 * x),
        lambda x, dy: dy * torch.where(x >= 0, 1, 0.1),
    ),
    "max": (
        lambda x: x.max(-1).values,
        lambda x, dy: dy[:, None] * winners(x) / winners(x).sum(-1, True),
    ),
    "sort": (lambda x: x.sort().values, lambda x, dy: dy.gather(-1, ranks(x))),
    "top-k": (
        lambda x: x.topk(2).values,
        lambda x, dy: F.pad(dy.flip(-1), (4, 0)).gather(-1, ranks(x)),
    ),
}
AT_KINKS = torch.tensor(
    [[0, 1, -1, 0.3, 1, 1], [2, -0.7, 0, 2, 0.5, -3], [0.1, 0.2, 0.4, -0.6, 0.8, 5]]
)


@pytest.mark.parametrize(("reference", "slope"), KINKS.values(), ids=KINKS)
def test_either_side_of_a_kink_is_right_and_the_rest_is_still_judged(reference, slope):
    def check(own):
        return backcheck.check(
            lambda x: WithSlope.apply(x, reference, own), reference, (AT_KINKS,), vary=()
        )

    assert check(slope).passed
    assert not check(lambda x, dy: 1.001 * slope(x, dy)).passed


def test_ties_may_share_a_gradient_but_not_each_take_it():
    def kernel(x):
        return WithSlope.apply(x, KINKS["max"][0], lambda x, dy: dy[:, None] * winners(x))

    assert not backcheck.check(kernel, KINKS["max"][0], (AT_KINKS,), vary=()).passed


def test_a_value_within_rounding_of_a_kink_may_take_either_branch():
    x = torch.tensor([0.1, 0.7, 0.9, 0.05])
    backcheck.assert_conforms(
        lambda x: (x * 3 - 0.30000004).relu(), lambda x: (x * 3 - 0.3).relu(), (x,), vary=()
    )


def test_a_changed_reference_is_never_answered_from_a_cache():
    scale = [2.0]
    arguments = lambda x: 2 * x, lambda x: scale[0] * x, (randn(4),)
    assert backcheck.check(*arguments, vary=()).passed
    scale[0] = 3.0
    assert not backcheck.check(*arguments, vary=()).passed


@pytest.mark.parametrize(
    ("reference", "example", "keywords", "words"),
    [
        (lambda x: F.dropout(x, 0.001), (randn(4),), {}, "is random"),
        (lambda x: x @ x, (randn(4, 3),), {}, "raises on the example"),
        (lambda x: x.sum().item(), (randn(4),), {}, "returns no tensor"),
        (lambda x: x, randn(4), {}, "must be a tuple"),
        (lambda x: x, lambda n: (randn(n),), {}, "needs a default"),
        (lambda x: x.abs(), (torch.ones(2, dtype=torch.complex64),), {}, "complex64"),
        (lambda x: x, (randn(4),), {"vary": ("size",)}, "did you mean sizes"),
        (lambda x: x, (randn(4),), {"input": "overwritten"}, "did you mean inputs"),
        (lambda x: x, (randn(4),), {"budget_factor": 1e9}, "a wrong engine could pass"),
        (lambda x: x + 1e5 - 1e5, (randn(9),), {"vary": ()}, "cannot be judged finely"),
        ("relu", (randn(4),), {}, "must be a function"),
    ],
    ids=range(11),
)
def test_bad_usage_is_refused_with_its_cause(reference, example, keywords, words):
    with pytest.raises((ValueError, TypeError), match=words):
        backcheck.check(reference if callable(reference) else abs, reference, example, **keywords)


@pytest.mark.parametrize("seed", range(3))
def test_a_sigmoid_by_way_of_tanh_is_right_under_a_large_factor(seed):
    def kernel(gate, up):
        return gate * (0.5 + 0.5 * torch.tanh(gate / 2)) * up

    torch.manual_seed(seed)
    example = torch.randn(4, 8), torch.randn(4, 8)
    backcheck.assert_conforms(kernel, lambda gate, up: F.silu(gate) * up, example, seed=seed)


def test_a_sum_that_lies_at_a_threshold_may_fall_on_either_side():
    def reference(x, side=0.0):
        shares = x.softmax(-1)
        return shares * (shares.cumsum(-1) < 0.5 + side)

    x = torch.full((3, 8), 1e-6) * torch.arange(8) / 100
    for side in (2e-7, -2e-7):
        kernel = functools.partial(reference, side=side)
        assert backcheck.check(kernel, reference, (x,), vary=(), backward=False).passed
    kernel = functools.partial(reference, side=0.2)
    assert not backcheck.check(kernel, reference, (x,), vary=(), backward=False).passed
