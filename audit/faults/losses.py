from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right, wrong_output
from backcheck.audit.records import Patch, instead_of


def _clipped_log(_: Any, logits: Array, targets: Array) -> Any:
    probabilities = impl.Softmax().forward(logits)[np.arange(len(targets)), targets]
    return -np.log(np.maximum(probabilities, 1e-7)).mean()


def _log_of_sigmoid(_: Any, logits: Array, targets: Array) -> Any:
    p = 1 / (1 + np.exp(-logits))
    return -np.mean(targets * np.log(p) + (1 - targets) * np.log(1 - p))


clipped_probability = wrong_output(impl.CrossEntropy, _clipped_log)
saturated_sigmoid = wrong_output(impl.BCEWithLogits, _log_of_sigmoid)
absolute_value_missing = wrong_output(
    impl.MAE, lambda _, prediction, target: np.mean(prediction - target)
)
# MAE falls back on the base class's backward, which returns nothing.
mae_without_gradient = Patch(impl.MAE, "backward", lambda _: impl.Loss.backward)


@instead_of(impl.CrossEntropy, "backward")
def gradient_not_averaged(right: Right, self: Any) -> Any:
    gradient = right(self)
    return gradient * len(gradient)


@instead_of(impl.MSE, "forward")
def shapes_broadcast(right: Right, self: Any, prediction: Array, target: Array) -> Any:
    return right(self, *np.broadcast_arrays(prediction, target))
