import numpy as np

from backcheck import impl
from backcheck.audit.checks.initializers import flaw_of
from backcheck.audit.records import require

SHAPES = ((200, 300), (48, 32, 3, 5))


def layers_use_their_initializer() -> None:
    """Linear and Conv2D take their weights from the initializer; a deep stack keeps its scale"""
    rng = np.random.default_rng(0)

    def marked(shape: tuple[int, ...], _: object) -> np.ndarray:
        return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)

    for layer in (impl.Linear(3, 4, init=marked), impl.Conv2D(2, 3, 2, init=marked)):
        weight = layer.weight.data
        message = f"{type(layer).__name__} ignores its initializer"
        require(np.array_equal(weight, marked(weight.shape, rng)), "used", message)
    x = rng.standard_normal((64, 256), np.float32)
    growth = impl.mlp([256] * 9, rng=rng).forward(x).std()
    require(0.2 < growth < 8, "used", f"eight layers scale a signal by {growth:.2g}")


def each_initializer_works() -> None:
    """Glorot, He and LSUV each give the variance that they promise"""
    variances_are_right()
    rng = np.random.default_rng(0)
    layers = [
        impl.Conv2D(2, 4, 3),
        impl.ReLU(),
        impl.Flatten(),
        impl.Linear(64, 9),
        impl.Tanh(),
        impl.Linear(9, 5),
    ]
    x = 5 * rng.standard_normal((32, 2, 6, 6), np.float32)
    impl.lsuv(impl.Sequential(*layers), x, rng)
    for layer in layers:
        x = layer.forward(x)
        unit = not layer.parameters() or abs(x.std() - 1) < 0.01
        require(
            unit, "variance", f"after LSUV a {type(layer).__name__} has deviation {x.std():.2f}"
        )


def variances_are_right() -> None:
    """Glorot and He give their variance, on matrices and on kernels"""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        area = int(np.prod(shape[2:]))
        fan_in, fan_out = shape[1] * area, shape[0] * area
        for name in ("glorot", "he"):
            weights = getattr(impl, name)(shape, rng)
            require(weights.shape == shape, "shape", f"{name} gives another shape")
            flaw = flaw_of(weights, name, fan_in, fan_out)
            require(not flaw, "variance", f"{name} gives {flaw}")


def weights_are_independent() -> None:
    """each weight is a draw of its own, in every layer"""
    rng = np.random.default_rng(0)
    for layer in (
        impl.Linear(9, 7, rng=rng),
        impl.Conv2D(3, 7, 2, rng=rng),
        impl.Embedding(7, 9, rng),
    ):
        rank = np.linalg.matrix_rank(layer.weight.data.reshape(7, -1))
        require(
            rank == 7, "rank", f"the weight of a new {type(layer).__name__} has rank {rank}, not 7"
        )
    first, _, second = impl.mlp([6, 6, 6], rng=rng).layers.values()
    equal = np.array_equal(first.parameters()[0].data, second.parameters()[0].data)
    require(not equal, "rank", "two layers of one model start with the same weights")
