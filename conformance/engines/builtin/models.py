"""The built-in adapter's functions for whole models."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backcheck import impl
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.catalogue.models import DECODER
from backcheck.conformance.engines.builtin.operations import (
    LAYERS,
    OPT_IN,
    OPTIMIZERS,
    Arrays,
    Step,
    build,
    by_catalogue_name,
    load,
)
from backcheck.oracle import architectures
from backcheck.oracle.weights import decoder_layout

Tap = Callable[[str, Any], Any]


def mlp(params: Arrays, sizes: Sequence[int], activation: str, **training: Any) -> Step:
    return stepper(loaded(impl.mlp(sizes, lambda: build(activation, {})), params), **training)


def cnn(params: Arrays, image_size: int, channels: Any, hidden: int, **training: Any) -> Step:
    return stepper(
        loaded(impl.cnn(image_size, channels=channels, hidden=hidden), params), **training
    )


def encoder(
    params: Arrays, blocks: int, width: int, heads: int, hidden: int, **training: Any
) -> Step:
    return stepper(loaded(impl.Encoder(blocks, width, heads, hidden), params), **training)


def decoder(params: Arrays, **options: Any) -> Step:
    """Its weights reach it as weights.bin, as they reach the reference trainer."""
    config = {name: options.pop(name) for name in DECODER}
    weights_bin = decoder_layout(architectures.decoder(**config)).to_bytes(params)
    model = impl.Decoder(impl.DecoderConfig(layers=config.pop("blocks"), **config))
    with tempfile.TemporaryDirectory(prefix="backcheck-") as folder:
        path = Path(folder) / "weights.bin"
        path.write_bytes(weights_bin)
        impl.load_weights_bin(model, path)
    return stepper(model.astype(dtype_of(params)), **options)


def sequential(params: Arrays, layers: Sequence[Mapping[str, Any]], **training: Any) -> Step:
    def children(descriptions: Sequence[Mapping[str, Any]]) -> dict[str, impl.Layer]:
        return {layer["name"].rpartition(".")[2]: child(layer) for layer in descriptions}

    def child(layer: Mapping[str, Any]) -> impl.Layer:
        if layer["op"] == "residual":
            return impl.Residual(**children(layer["layers"]))
        op = layer["op"]
        if op not in LAYERS:
            raise NotImplementedError(f"it has no {op}")
        lacking = [name for name in CATALOGUE[op].opt_in if name not in OPT_IN.get(op, ())]
        lacking += ["offset"] * bool(layer.get("offset"))
        if given := [name for name in lacking if name in layer]:
            raise NotImplementedError(f"its {op} takes no {given[0]} in a model")
        prefix = layer["name"] + "."
        own = {
            name.removeprefix(prefix): a for name, a in params.items() if name.startswith(prefix)
        }
        return build(layer["op"], {**layer, **own})

    return stepper(loaded(impl.Sequential(**children(layers)), params), **training)


def dtype_of(params: Arrays) -> np.dtype:
    return next(iter(params.values())).dtype


def loaded(model: impl.Sequential, params: Arrays) -> impl.Sequential:
    load(model, params, dtype_of(params))
    return model


def stepper(
    model: impl.Sequential, loss: str, optimizer: str, head_only: bool = False, **options: Any
) -> Step:
    if optimizer not in OPTIMIZERS:
        raise NotImplementedError(f"it has no {optimizer}")
    criterion = build(loss, {})
    trained = model.layers["head"] if head_only else model
    if optimizer not in OPTIMIZERS:
        raise NotImplementedError(f"it has no {optimizer}")
    update = OPTIMIZERS[optimizer](trained.parameters(), **options)
    train, parameters = impl.TrainStep(model, criterion, update), model.named_parameters()

    def step(x: np.ndarray, targets: np.ndarray, tap: Tap | None = None) -> dict[str, Any]:
        if tap:
            train.threads = 1  # each further thread has a copy of the model, which nobody taps
            listen(criterion, "backward", "loss.grad.x", tap)
            for name, layer in model.named_layers().items():
                listen(layer, "forward", f"{name}.output", tap)
                listen(layer, "backward", f"{name}.grad.x", tap)
        value = train(x, targets)
        result: dict[str, Any] = {"loss": value}
        for key, part in (("params", "data"), ("grads", "grad")):
            result[key] = by_catalogue_name({n: getattr(p, part) for n, p in parameters.items()})
        if isinstance(update, impl.Adam) and not head_only:
            result |= {
                key: by_catalogue_name(dict(zip(parameters, getattr(update, key), strict=True)))
                for key in "mv"
            }
        return result

    return step


def listen(owner: object, method: str, name: str, tap: Tap) -> None:
    """Passes what the method returns through `tap`."""
    original = getattr(owner, method)
    setattr(owner, method, lambda *args, **keywords: tap(name, original(*args, **keywords)))


FUNCTIONS = {function.__name__: function for function in (mlp, cnn, decoder, encoder, sequential)}
