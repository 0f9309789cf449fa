"""The built-in adapter's functions for single operations."""

import inspect
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from backcheck import impl
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.impl import sampling

OPTIMIZERS: dict[str, Callable[..., impl.Optimizer]] = {
    "sgd": impl.SGD,
    "adam": impl.Adam,
    "adamw": impl.AdamW,
}

# The opt-in options that the engine has.
OPT_IN = {
    "attention": ("enable_gqa", "offset"),
    "max_pool2d": ("oblong",),
    "avg_pool2d": ("oblong",),
}

# Each builds a layer from those of the operation's arguments that it names.
LAYERS: dict[str, Callable[..., Any]] = {
    "linear": lambda weight, bias=None: impl.Linear(weight.shape[1], len(weight), bias is not None),
    "embedding": lambda weight: impl.Embedding(*weight.shape),
    "learned_positions": lambda weight: impl.LearnedPositions(*weight.shape),
    "add_positions": impl.SinusoidalPositions,
    "flatten": impl.Flatten,
    "mean_pool": impl.MeanPool,
    "relu": impl.ReLU,
    "tanh": impl.Tanh,
    "sigmoid": impl.Sigmoid,
    "gelu": impl.GELU,
    "gelu_tanh": lambda: impl.GELU("tanh"),
    "silu": impl.SiLU,
    "swiglu": impl.SwiGLU,
    "softmax": impl.Softmax,
    "layer_norm": lambda weight, eps: impl.LayerNorm(len(weight), eps),
    "rms_norm": lambda weight, eps: impl.RMSNorm(len(weight), eps),
    "batch_norm": lambda weight, momentum, eps: impl.BatchNorm(len(weight), momentum, eps),
    "conv2d": lambda weight, stride, padding, bias=None: impl.Conv2D(
        weight.shape[1], len(weight), weight.shape[2:], stride, padding, bias is not None
    ),
    "max_pool2d": impl.MaxPool,
    "avg_pool2d": impl.AvgPool,
    "attention": impl.Attention,
    "multi_head_attention": lambda wq, heads, causal, bq=None: impl.MultiHeadAttention(
        len(wq), heads, causal, bq is not None
    ),
    "rope": impl.RoPE,
    "cross_entropy": impl.CrossEntropy,
    "mse": impl.MSE,
    "mae": impl.MAE,
    "bce_with_logits": impl.BCEWithLogits,
}

Arrays = dict[str, np.ndarray]
Step = Callable[..., dict[str, Any]]


def functions(dtype: str) -> dict[str, Callable[..., Any]]:
    # One layer for each p, so that a call shows what earlier ones have left behind.
    dropouts: dict[float, impl.Dropout] = {}

    def dropout(x: np.ndarray, p: float, training: bool) -> Any:
        rng = np.random.default_rng(zlib.crc32(x.tobytes()))  # repeatable, yet new for each seed
        layer = dropouts.setdefault(p, impl.Dropout(p, rng)).train(training)
        return layer.forward(x), lambda dy: {"x": layer.backward(dy)}

    def sinusoidal_positions(length: int, width: int) -> np.ndarray:
        return impl.sinusoidal_positions(length, width, dtype)

    def next_token_probabilities(**arguments: Any) -> np.ndarray:
        return sampling.next_token_probabilities(**arguments)

    plain: list[Callable[..., Any]] = [dropout, sinusoidal_positions, next_token_probabilities]
    plain += [cached_attention, clip_grad_norm, warmup_cosine]
    return {
        **{name: layer_function(CATALOGUE[name], dtype) for name in LAYERS},
        **{name: optimizer_function(kind) for name, kind in OPTIMIZERS.items()},
        **{function.__name__: function for function in plain},
    }


def build(op: str, arguments: Mapping[str, Any]) -> Any:
    constructor = LAYERS[op]
    taken = inspect.signature(constructor).parameters
    return constructor(**{name: arguments[name] for name in taken if name in arguments})


def views(model: impl.Layer, part: str) -> Arrays:
    """Each parameter's `data` or `grad`."""
    return by_catalogue_name({n: getattr(p, part) for n, p in model.named_parameters().items()})


def by_catalogue_name(own: Arrays) -> Arrays:
    """There, Q, K and V are apart."""
    arrays: Arrays = {}
    for name, values in own.items():
        *path, array = name.split(".")
        if path[-1:] in (["qkv"], ["out"]):
            roles = "qkv" if path[-1] == "qkv" else "o"
            for role, rows in zip(roles, np.split(values, len(roles)), strict=True):
                arrays[".".join([*path[:-1], array[0] + role])] = rows
        else:
            arrays[name] = values
    return arrays


def load(model: impl.Layer, params: Mapping[str, Any], dtype: Any) -> None:
    for name, view in views(model.astype(dtype), "data").items():
        view[...] = params[name]


def layer_function(operation: Operation, dtype: str) -> Callable[..., Any]:
    def function(**arguments: Any) -> Any:
        layer = build(operation.name, arguments)
        if isinstance(layer, impl.Loss):
            prediction, target = operation.arrays
            loss = layer.forward(arguments[prediction], arguments[target])
            return loss, lambda dy: {prediction: dy * layer.backward()}

        load(layer.train(arguments.get("training", True)), arguments, dtype)
        own = [*operation.parameters, *operation.state]
        inputs = [name for name in operation.arrays if name not in own]
        for name in operation.state:
            getattr(layer, name)[...] = arguments[name]
        start = {"start": arguments["offset"]} if "offset" in arguments else {}
        y = layer.forward(*(arguments.get(name) for name in inputs), **start)
        for name in operation.state:
            arguments[name][...] = getattr(layer, name)

        def backward(dy: np.ndarray) -> Arrays:
            dx = layer.backward(dy)
            by_input = zip(inputs, dx if isinstance(dx, tuple) else [dx], strict=False)
            return dict(by_input) | views(layer, "grad")

        return y, backward

    # The signature is the declaration, and ** does not declare an opt-in option.
    first = next(iter(operation.arrays))
    named = [
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY)
        for n in (first, *OPT_IN.get(operation.name, ()))
    ]
    rest = inspect.signature(function).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([*named, *rest])
    return function


def optimizer_function(kind: Callable[..., impl.Optimizer]) -> Callable[..., Step]:
    def function(params: list[np.ndarray], **options: Any) -> Step:
        parameters = [impl.Parameter(values) for values in params]
        optimizer = kind(parameters, **options)

        def step(grads: list[np.ndarray]) -> dict[str, Any]:
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter.grad[...] = grad
            optimizer.step()
            moments = {name: getattr(optimizer, name, None) for name in ("m", "v")}
            return {"params": [p.data for p in parameters], "step_count": optimizer.t, **moments}

        return step

    return function


def cached_attention(x: np.ndarray, heads: int, chunk: int, **weights: np.ndarray) -> np.ndarray:
    layer = impl.MultiHeadAttention(x.shape[2], heads, causal=True)
    load(layer, weights, x.dtype)
    cache, outputs = impl.KeyValueCache(x.shape[1]), []
    for start in range(0, x.shape[1], chunk):
        cache.length = start
        outputs.append(layer.extend(x[:, start : start + chunk], cache))
    return np.concatenate(outputs, axis=1)


def clip_grad_norm(grads: list[np.ndarray], max_norm: float) -> list[np.ndarray]:
    parameters = [impl.Parameter(np.zeros_like(grad)) for grad in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad[...] = grad
    impl.clip_grad_norm(parameters, max_norm)
    return [parameter.grad for parameter in parameters]


def warmup_cosine(peak: float, warmup: int, total: int, floor: float) -> list[float]:
    return [impl.warmup_cosine(step, peak, warmup, total, floor) for step in range(total)]
