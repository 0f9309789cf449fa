"""Losses and metrics at their edges."""

import numpy as np
import pytest

from backcheck import impl

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("gap", [30, 1e4])
def test_cross_entropy_of_a_confidently_wrong_row_is_not_capped(gap):
    loss = impl.CrossEntropy()
    value = loss.forward(np.float32([[0, gap, 0]]), np.array([0]))
    assert (value, value.dtype) == (gap, np.float32)
    assert loss.backward()[0] == pytest.approx([-1, 1, 0])


def test_ignored_targets_do_not_count():
    loss, logits = impl.CrossEntropy(), np.zeros((2, 4), np.float32)
    assert loss.forward(logits, np.array([-100, 3])) == pytest.approx(np.log(4))
    assert loss.backward().tolist() == [[0] * 4, [0.25, 0.25, 0.25, -0.75]]
    assert np.isnan(loss.forward(logits, np.array([-100, -100])))
    assert not loss.backward().any()


def test_bce_of_huge_logits():
    loss = impl.BCEWithLogits()
    value = loss.forward(np.float32([1e4, 1e4, -1e4, -1e4]), np.array([0, 1, 0, 1]))
    assert (value, value.dtype) == (5000, np.float32)
    assert loss.backward().tolist() == [0.25, 0, 0, -0.25]


@pytest.mark.parametrize("loss", [impl.MSE, impl.MAE, impl.BCEWithLogits])
def test_shapes_that_would_broadcast_are_refused(loss):
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        loss().forward(np.zeros((3, 1)), np.zeros(3))


@pytest.mark.parametrize("target", [-1, 4])
def test_a_target_outside_the_classes_is_refused(target):
    with pytest.raises(ValueError, match=f"target {target} is outside 0..3"):
        impl.CrossEntropy().forward(np.zeros((1, 4)), np.array([target]))


def test_accuracy_of_classes_and_of_one_logit():
    accuracy = impl.Accuracy()
    assert accuracy(np.eye(4), np.array([0, 1, 2, 0])) == 0.75
    assert accuracy(np.array([[2.0], [-1.0]]), np.array([[1.0], [0.0]])) == 1
    with pytest.raises(ValueError, match="shape"):
        accuracy(np.eye(4), np.zeros((4, 1)))
