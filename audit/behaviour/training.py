from collections.abc import Iterator

import numpy as np

from backcheck import impl
from backcheck.audit.records import raises, require
from backcheck.impl import data, training

ROUNDING = 1e-10  # two orders of summing in float64 differ by far less, and any bug by far more


def small_models(
    rng: np.random.Generator,
) -> Iterator[tuple[impl.Layer, impl.Loss, np.ndarray, np.ndarray]]:
    """Each of the four models, with its loss and a batch."""
    images, labels = (
        data.normalize(rng.integers(256, size=(6, 1, 16, 16), dtype=np.uint8)),
        np.arange(6),
    )
    yield impl.mlp([256, 12, 10], rng=rng), impl.CrossEntropy(), images.reshape(6, -1), labels
    yield impl.cnn(16, rng=rng, channels=(3, 4), hidden=12), impl.CrossEntropy(), images, labels
    config = impl.DecoderConfig(
        vocab=9, layers=1, positions="learned", activation="gelu", bias=True
    )
    tokens = rng.integers(9, size=(3, 6))
    yield impl.Decoder(config, rng), impl.CrossEntropy(), tokens[:, :-1], tokens[:, 1:]
    x = rng.standard_normal((6, 5, 8), np.float32)
    yield impl.Encoder(rng=rng), impl.BCEWithLogits(), x, (x[:, 0, :1] > 0).astype(np.float32)


def incomplete_loss_is_refused() -> None:
    """a loss without forward or without backward cannot be instantiated"""
    for written, missing in (("forward", "backward"), ("backward", "forward")):
        half = type("Half", (impl.Loss,), {written: lambda *_: 0.0})
        require(
            raises(TypeError, half), "abstract", f"a loss with no {missing} can be instantiated"
        )


def accuracy_counts_right_answers() -> None:
    """Accuracy is the share of right answers"""
    metric = impl.Accuracy()
    share = metric(np.array([[2.0, 1], [0, 3], [5, 4], [1, 2]]), np.array([0, 1, 1, 1]))
    require(share == 0.75, "value", f"the accuracy of 3 right answers in 4 is {share}")


def float32_throughout() -> None:
    """float32 from the loader through each layer to the optimizer's state; float64 on request"""
    for dtype in (np.float32, np.float64):
        for model, loss, x, targets in small_models(np.random.default_rng(0)):
            if dtype is np.float64:
                model, x = model.astype(dtype), x.astype(dtype) if x.dtype.kind == "f" else x
            seen = {"the input": x} if x.dtype.kind == "f" else {}
            assert isinstance(model, impl.Sequential)
            for name, layer in model.layers.items():
                x = seen[f"the output of layer {name}"] = layer.forward(x)
            seen["the loss"] = np.asarray(loss.forward(x, targets))
            dy = seen["the loss's gradient"] = loss.backward()
            for name, layer in reversed(model.layers.items()):
                dy = seen[f"the gradient into layer {name}"] = layer.backward(dy)
            optimizer = impl.AdamW(model.parameters())
            impl.clip_grad_norm(model.parameters(), 0.01)
            optimizer.step()
            seen |= model.state_dict() | {"Adam's m": optimizer.m[0], "Adam's v": optimizer.v[0]}
            for name, array in seen.items():
                right = array is None or array.dtype == dtype
                require(
                    right,
                    "dtype",
                    f"{name} is {getattr(array, 'dtype', '')}, not {np.dtype(dtype)}",
                )


def every_parameter_moves() -> None:
    """in each model, one step moves every parameter that forward uses"""
    for model, loss, x, targets in small_models(np.random.default_rng(0)):
        # Found by looking into each layer, and not by asking the model as the optimizer does.
        owned = {
            f"{name}.{attribute}": member
            for name, layer in model.named_layers().items()
            for attribute, member in vars(layer).items()
            if isinstance(member, impl.Parameter)
        }
        before = {name: parameter.data.copy() for name, parameter in owned.items()}
        impl.TrainStep(model, loss, impl.Adam(model.parameters()))(x, targets)
        for name, parameter in owned.items():
            require((parameter.data != before[name]).any(), "moves", f"{name} does not move")


def micro_batches_add_up() -> None:
    """micro-batches of 10 and 100 valid targets give the loss and gradient of one whole batch"""
    rng = np.random.default_rng(0)
    x, targets = rng.normal(size=(200, 4)), rng.integers(3, size=200)
    targets[10:100] = -100
    outcomes = []
    for batches in ([(x, targets)], [(x[:100], targets[:100]), (x[100:], targets[100:])]):
        model = impl.Linear(4, 3, rng=np.random.default_rng(1)).astype(np.float64)
        loss = impl.TrainStep(
            model, impl.CrossEntropy(), impl.SGD(model.parameters(), 0.1)
        ).accumulate(batches)
        outcomes.append(np.append(model.weight.grad, loss))
    require(
        np.abs(outcomes[0] - outcomes[1]).max() < ROUNDING,
        "weights",
        "short micro-batches weigh too much",
    )


def partial_batch_counts_less() -> None:
    """the mean loss over batches of 5 and 3 is that of all 8 samples"""
    rng = np.random.default_rng(0)
    model, x, y = (
        impl.Linear(4, 2, rng=rng).astype(np.float64),
        rng.normal(size=(8, 4)),
        rng.normal(size=(8, 2)),
    )
    mean = training.evaluate(model, impl.MSE(), data.batches(x, y, 5))
    whole = np.mean((model.forward(x) - y) ** 2)
    require(
        abs(mean - whole) < ROUNDING,
        "weights",
        "the last, smaller batch weighs as much as a full one",
    )
