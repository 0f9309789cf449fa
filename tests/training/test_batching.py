import numpy as np
import pytest

from backcheck.impl import MSE, BatchNorm, Dropout, Sequential
from backcheck.impl.data import batches, normalize, shift_randomly, split
from backcheck.impl.training import evaluate

X, Y = np.arange(20).reshape(10, 2), np.arange(10)


def test_batches_cover_each_sample_once_and_keep_the_partial_one():
    xs, ys = zip(*batches(X, Y, 4, np.random.default_rng(0)), strict=True)
    order = np.concatenate(ys)
    assert [len(y) for y in ys] == [4, 4, 2]
    assert sorted(order) == list(Y) != list(order)
    assert np.array_equal(np.concatenate(xs), X[order])


def test_batches_keep_the_order_without_a_generator():
    assert [list(y) for _, y in batches(X, Y, 7)] == [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9]]


def test_unequal_counts_are_refused():
    with pytest.raises(ValueError, match="10 inputs but 9 targets"):
        next(batches(X, Y[:9], 4))


@pytest.mark.parametrize(("fraction", "held"), [(0.3, 3), (0.001, 1), (0.999, 9)])
def test_split_is_a_partition(fraction, held):
    (x, y), (x_val, y_val) = split(X, Y, fraction, np.random.default_rng(0))
    assert len(y_val) == held
    assert sorted([*y, *y_val]) == list(Y)
    assert np.array_equal(x, X[y]) and np.array_equal(x_val, X[y_val])


def test_a_split_does_not_depend_on_what_a_generator_draws():
    class FutureGenerator(np.random.Generator):
        def permutation(self, count):
            return np.arange(count)

    rows = np.arange(60_000)
    _, (held_out, _) = split(rows, rows, 0.1, FutureGenerator(np.random.PCG64(0)))
    assert list(held_out[:4]) == [4013, 23840, 29603, 43011]  # as in release 0.1.0


def test_normalize_treats_bytes_as_unsigned():
    values = normalize(np.array([0, 51, 204, 255], np.uint8))
    assert values.dtype == np.float32
    assert list(values) == list(np.float32([0, 0.2, 0.8, 1]))


def test_shifts_reach_every_offset_and_fill_with_zeros():
    images = np.ones((400, 5, 7), np.uint8)
    images[:, 2, 3] = 9
    shifted = shift_randomly(images, 1, np.random.default_rng(0))
    moves = np.argwhere(shifted == 9)[:, 1:] - (2, 3)
    assert {tuple(move) for move in moves} == {(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)}
    assert np.array_equal((shifted > 0).sum((1, 2)), np.prod((5, 7) - abs(moves), axis=1))


def test_evaluate_weights_by_batch_size_in_eval_mode():
    x = np.float32([1, 1, 1, 1, 1, 2, 2, 2])[:, None]
    loss = evaluate(Sequential(Dropout(0.5)), MSE(), batches(x, 0 * x, 5))
    assert loss == pytest.approx((5 * 1 + 3 * 4) / 8)


def test_evaluate_gives_each_layer_its_mode_back():
    model = Sequential(BatchNorm(2), frozen=BatchNorm(2).eval())
    evaluate(model, MSE(), [(np.float32(X), np.float32(X))])
    assert [layer.training for layer in model.all_layers()] == [True, True, False]
    assert not model.layers["0"].running_mean.any()
