"""Each item's check, on right engines of other styles and on bugs of other forms."""

from pathlib import Path

import numpy as np
import pytest

RNG = np.random.default_rng(0)


def words(rulings):
    return ["open" if r.is_open else "masked" if r.masked_by else r.verdict for r in rulings]


def linear_with(forward=lambda x, w: x @ w.T, dx=lambda dy, w: dy @ w, db=lambda dy: dy.sum(0)):
    def linear(x, weight, bias):
        def backward(dy):
            return {"x": dx(dy, weight), "weight": dy.T @ x, "bias": db(dy)}

        return forward(x, weight) + bias, backward

    return linear


def reseeded(x, weight):
    return x @ np.random.default_rng(0).normal(size=weight.shape).T


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "pass pass pass"),
        ({"db": lambda dy: dy.sum(1)}, "pass pass fail"),
        ({"db": lambda dy: dy.mean(0)}, "pass pass open"),
        ({"dx": lambda dy, w: dy * w}, "pass fail pass"),
        ({"forward": lambda x, w: 1.1 * x @ w.T}, "pass open pass"),
        ({"forward": reseeded}, "fail masked pass"),
        (
            {"forward": lambda x, w: x * RNG.normal(size=w.shape), "db": lambda dy: dy.sum(1)},
            "fail fail fail",
        ),
    ],
)
def test_linear(rule, changes, expected):
    rulings = rule([1, 2, 4], {"ranks": "2d"}, linear=linear_with(**changes))
    assert words(rulings) == expected.split()


def test_another_layout_is_no_bug(rule):
    def linear(x, weight, bias):
        return x @ weight + bias, lambda dy: {
            "x": dy @ weight.T,
            "weight": x.T @ dy,
            "bias": dy.sum(0),
        }

    undeclared = rule([1, 2, 4], {"ranks": "2d"}, linear=linear)
    assert words(undeclared) == ["unchecked"] * 3
    assert 'weight_layout = "in_out"' in undeclared[0].detail
    declared = rule([1, 2, 4], {"ranks": "2d", "weight_layout": "in_out"}, linear=linear)
    assert words(declared) == ["pass"] * 3


def test_every_variant_counts(rule):
    wrong = linear_with(db=lambda dy: dy.sum(1))
    assert words(rule([4], {"ranks": "2d"}, linear=linear_with(), linear__fast=wrong)) == ["fail"]


@pytest.mark.parametrize(("diagonal", "expected"), [(True, "fail"), (False, "masked")])
def test_softmax_backward_behind_a_wrong_forward(rule, diagonal, expected):
    def softmax(x):
        y = np.exp(x) / np.exp(x).sum(-1)
        if diagonal:
            return y, lambda dy: {"x": dy * y * (1 - y)}
        return y, lambda dy: {"x": y * (dy - (dy * y).sum(-1, keepdims=True))}

    fifth, sixth = rule([5, 6], softmax=softmax)
    assert (words([fifth]), sixth.verdict) == ([expected], "fail")


def test_a_declared_limit_does_not_pass_for_stability(rule):
    def softmax(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    assert words(rule([5, 6], {"max_input": 30}, softmax=softmax)) == ["unchecked"] * 2


def test_adam_whose_second_moment_is_dead_code(rule):
    def adam(params, lr):
        m = [0 * p for p in params]

        def step(grads):
            for p, mean, g in zip(params, m, grads, strict=True):
                mean += 0.1 * (g - mean)
                p -= lr * mean / 1e-8
            return {"params": params}

        return step

    assert words(rule([14, 15, 16], adam=adam)) == ["pass", "fail", "masked"]


def slices(x, y, batch_size):
    return ((x[i : i + batch_size], y[i : i + batch_size]) for i in range(0, len(x), batch_size))


def without_remainder(x, y, batch_size):
    return (batch for batch in slices(x, y, batch_size) if len(batch[0]) == batch_size)


def shuffled_apart(x, y, batch_size, shuffle):
    return slices(RNG.permutation(x) if shuffle else x, y, batch_size)


def endless(x, y, batch_size):
    while True:
        yield from slices(x, y, batch_size)


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        (slices, "pass pass pass"),
        (without_remainder, "pass pass pass"),
        (lambda x, y, batch_size: list(slices(x, y, batch_size)), "pass pass fail"),
        (lambda x, y, batch_size: slices(x.copy(), y, batch_size), "pass pass unchecked"),
        (lambda x, y, batch_size, shuffle: slices(x, y, batch_size), "open pass masked"),
        (shuffled_apart, "open pass masked"),
        (endless, "open open masked"),
        (lambda x, y, batch_size: iter(()), "open open masked"),
        (lambda data, size: None, "unchecked unchecked unchecked"),
    ],
)
def test_batches(rule, batches, expected):
    assert words(rule([17, 18, 20], batches=batches)) == expected.split()


@pytest.mark.parametrize(
    ("dtype", "divisor", "expected"), [("u1", 1, "pass"), ("u1", 255, "pass"), ("i1", 1, "fail")]
)
def test_idx(rule, dtype, divisor, expected):
    def read_idx(path):
        stored = Path(path).read_bytes()
        return np.frombuffer(stored, dtype, offset=4 + 4 * stored[3]) / divisor

    assert words(rule([19], read_idx=read_idx)) == [expected]


def test_only_the_file_may_bring_a_model_back(rule):
    last = {}

    def save_model(params, path):
        last.update(params)
        Path(path).touch()

    for load_model in (lambda params, path: last, lambda params, path: params):
        assert words(rule([21], save_model=save_model, load_model=load_model)) == ["fail"]


@pytest.mark.parametrize(("power", "expected"), [(-0.5, "pass"), (0, "fail")])
def test_layers_that_take_no_initializer(rule, power, expected):
    def init_linear(fan_in, fan_out):
        return RNG.uniform(-1, 1, (fan_in, fan_out)) * fan_in**power

    assert words(rule([7, 8], init_linear=init_linear)) == [expected, "missing"]


def test_a_trainer_that_refuses_everything_does_not_pass(rule):
    assert words(rule([13], train_with_loss=lambda loss: {}[loss])) == ["open"]


def test_double_precision_in_one_layer(rule):
    (ruling,) = rule([23], relu=lambda x: np.maximum(x, 0), tanh=lambda x: np.tanh(x, dtype=float))
    assert ruling.verdict == "fail"
    assert "output of tanh" in ruling.detail
