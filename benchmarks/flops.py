"""How much of a step is matrix products, and how fast this machine can do those at best."""

import numpy as np

from backcheck import impl
from benchmarks.timing import seconds
from benchmarks.workloads import Workload


def matmul_peak() -> float:
    """Floating-point operations per second: NumPy's best on a large square product."""
    size = 2048
    square = np.ones((size, size), np.float32)
    other = square.copy()
    return 2 * size**3 / min(seconds(lambda: square @ other) for _ in range(8))


def step_flops(workload: Workload) -> int:
    """The operations that the matrix products of one step need."""
    model = workload.model()
    model.forward(workload.batches()[0][0])
    layers = model.all_layers()
    # Each product has two more in backward, but a first layer needs no gradient for its input.
    return 2 * (3 * sum(map(_multiplications, layers)) - _multiplications(layers[1]))


def _multiplications(layer: impl.Layer) -> int:
    match layer:
        case impl.Linear():
            return len(layer.rows) * layer.weight.data.size
        case impl.Conv2D():
            return layer.patches.size * len(layer.weight.data)
        case impl.Attention():
            length = layer.k.shape[2]
            return layer.q.size * (length + 1 if layer.causal else 2 * length)
    return 0
