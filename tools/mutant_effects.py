"""Whether a mutant changes a result, found without the harness: no case or budget of it is used.

The mutant runs in float32, beside the unmutated engine in float32 and in float64.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Arguments = dict[str, Any]
Effect = Literal["none", "crash", "wrong"]

NOISE_FACTOR, LEAST_CHANGE = 30, 1e-5  # of the unmutated engine's error, and of the largest value
SMALL_DRAWS, SMALL = 24, 7
LONG = (12, 23, 50, 100, 200, 300, 700, 1100)
VALUES = ((1, 0), (1, 0), (0.01, 0), (5, 0), (60, 0), (1, -200))  # scale and shift
STEPS = 12  # of an optimizer

ROWS, IMAGES, SEQUENCES = {"x": "ND"}, {"x": "NCHW"}, {"x": "BTD"}
PROJECTIONS = dict.fromkeys(("wq", "wk", "wv", "wo"), "DD")
GATES = {"rnn": 1, "gru": 3, "lstm": 4}
RECURRENT = {"x": "BTI", "weight_ih": "gI", "weight_hh": "gH", "bias_ih": "g", "bias_hh": "g"}
OPTIMIZERS = ("sgd", "adam", "adamw", "rmsprop", "adagrad", "adadelta")
# For each operation: its arrays, with a letter for each axis. The quickest to check come first.
ARRAYS: dict[str, dict[str, str]] = {
    **dict.fromkeys(("relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "softmax", "dropout"), ROWS),
    **dict.fromkeys(("silu", "leaky_relu", "elu", "selu", "softplus", "log_softmax"), ROWS),
    **dict.fromkeys(("swiglu", "geglu"), ROWS),
    "linear": {"x": "NI", "weight": "OI", "bias": "O"},
    **{op: {"prediction": "ND", "target": "ND"} for op in ("mse", "mae")},
    "bce_with_logits": {"logits": "ND", "targets": "ND"},
    "cross_entropy": {"logits": "NC"},
    "rms_norm": ROWS | {"weight": "D"},
    "layer_norm": ROWS | {"weight": "D", "bias": "D"},
    "batch_norm": IMAGES | dict.fromkeys(("weight", "bias", "running_mean", "running_var"), "C"),
    "group_norm": IMAGES | {"weight": "C", "bias": "C"},
    "upsample": IMAGES,
    "rope": {"x": "BHTd"},
    "flatten": IMAGES,
    "mean_pool": SEQUENCES,
    "embedding": {"ids": "BT", "weight": "VD"},
    "learned_positions": SEQUENCES | {"weight": "TD"},
    "sinusoidal_positions": {"table": "TD"},
    "add_positions": SEQUENCES,
    "avg_pool2d": IMAGES,
    "max_pool2d": IMAGES,
    "conv2d": IMAGES | {"weight": "OCij", "bias": "O"},
    "conv1d": {"x": "NCW", "weight": "OCj", "bias": "O"},
    "conv_transpose1d": {"x": "NCW", "weight": "COj", "bias": "O"},
    "conv_transpose2d": IMAGES | {"weight": "COij", "bias": "O"},
    **dict.fromkeys(GATES, RECURRENT),
    **{op: {"params": "ND"} for op in OPTIMIZERS},
    "clip_grad_norm": {"grads": "ND"},
    "warmup_cosine": {"rates": "T"},
    "next_token_probabilities": {"logits": "NV"},
    "attention": {"q": "BHTd", "k": "BhSd", "v": "BhSd"},
    "multi_head_attention": SEQUENCES | PROJECTIONS,
    "cached_attention": SEQUENCES | PROJECTIONS,
}
OPTIMIZER = {"lr": (0.002, 0.07), "weight_decay": (0.0, 0.2)}
ADAM = OPTIMIZER | {"beta1": (0.9, 0.7), "beta2": (0.999, 0.93), "eps": (1e-8, 1e-3)}
POOLING = {"kernel": (2, 3, (2, 3)), "stride": (1, 2, 3, (2, 1)), "padding": (0, 1, (1, 0))}
CONVOLUTION = {
    "stride": (1, 2, 3),
    "padding": (0, 1, 2),
    "dilation": (1, 1, 2),
    "groups": (1, 1, 2),
}
TRANSPOSED = CONVOLUTION | {"output_padding": (0, 1)}
NORM = {"eps": (1e-5, 0.02), "affine": (True, True, False)}
OPTIONS: dict[str, Mapping[str, tuple[Any, ...]]] = {
    "dropout": {"p": (0.15, 0.6), "training": (True, True, False)},
    "cross_entropy": {
        "ignore_index": (-100, 1),
        "label_smoothing": (0.0, 0.15),
        "reduction": ("mean", "mean", "sum", "none"),
    },
    "leaky_relu": {"negative_slope": (0.01, 0.3)},
    "elu": {"alpha": (1.0, 0.6)},
    "softplus": {"beta": (1.0, 3.0), "threshold": (20.0, 4.0)},
    **{op: {"dim": (-1, 0)} for op in ("softmax", "log_softmax")},
    "rms_norm": NORM,
    "layer_norm": NORM,
    "group_norm": NORM | {"num_groups": (1, 2, 3)},
    "batch_norm": NORM | {"momentum": (0.1, 0.4), "training": (True, False)},
    "avg_pool2d": POOLING,
    "max_pool2d": POOLING,
    "upsample": {
        "scale_factor": (2, 3),
        "mode": ("nearest", "bilinear"),
        "align_corners": (False, True),
    },
    "conv1d": CONVOLUTION,
    "conv2d": CONVOLUTION,
    "conv_transpose1d": TRANSPOSED,
    "conv_transpose2d": TRANSPOSED,
    "rope": {"base": (10000.0, 300.0), "offset": (0, 11), "pairing": ("halves", "interleaved")},
    "rnn": {"nonlinearity": ("tanh", "relu")},
    "rmsprop": OPTIMIZER
    | {
        "alpha": (0.99, 0.85),
        "eps": (1e-8, 1e-3),
        "momentum": (0.0, 0.6),
        "centered": (False, True),
    },
    "adagrad": OPTIMIZER
    | {"lr_decay": (0.0, 0.1), "initial_accumulator_value": (0.0, 0.3), "eps": (1e-10, 1e-3)},
    "adadelta": OPTIMIZER | {"lr": (1.0, 0.5), "rho": (0.9, 0.6), "eps": (1e-6, 1e-2)},
    "sgd": OPTIMIZER | {"momentum": (0.0, 0.85)},
    "adam": ADAM,
    "adamw": ADAM,
    "clip_grad_norm": {"max_norm": (0.3, 4.0, 500.0)},
    "warmup_cosine": {"peak": (0.004, 0.5), "floor": (0.0, 0.001)},
    "next_token_probabilities": {
        "temperature": (1.0, 0.7),
        "top_k": (None, 1, 4),
        "top_p": (None, 0.55),
    },
    "attention": {
        "causal": (False, True),
        "offset": (0, 0, 2),
        "window": (None, None, 2),
        "softcap": (None, None, 2.5),
    },
    "multi_head_attention": {"causal": (False, True), "heads": (1, 2, 4)},
    "cached_attention": {"chunk": (1, 2), "heads": (1, 2, 4)},
}


def _fitted(op: str, sizes: dict[str, int], given: Arguments, coin: bool) -> dict[str, int]:
    """With the sizes that depend on one another, or on an option."""
    sizes = dict(sizes)
    steps = [("D", given.get("heads", 1)), ("C", given.get("num_groups", 1))]
    steps += [("D", 2)] * op.endswith("glu") + [("d", 2)] * (op == "rope")
    steps += [(axis, given.get("groups", 1)) for axis in "CO"]
    for axis, step in steps:
        sizes[axis] = -(-sizes.get(axis, 1) // step) * step
    if op == "attention":
        longer = sizes["T"] + given["offset"]
        sizes |= {"h": sizes["H"], "H": sizes["H"] * (1 + coin), "S": longer}
    return sizes | ({"g": GATES[op] * sizes["H"]} if op in GATES else {})


def _arguments(
    op: str, sizes: dict[str, int], values: tuple[float, float], rng: np.random.Generator
) -> Arguments:
    given = {name: own[rng.integers(len(own))] for name, own in OPTIONS.get(op, {}).items()}
    coin = bool(rng.integers(2))
    sizes = _fitted(op, sizes, given, coin)
    arrays = {name: rng.normal(size=[sizes[a] for a in axes]) for name, axes in ARRAYS[op].items()}
    first = next(iter(arrays))
    x = arrays[first] = arrays[first] * values[0] + values[1]
    match op:
        case "bce_with_logits":
            given["targets"] = rng.random(x.shape)
        case "cross_entropy":
            given["targets"] = rng.integers(sizes["C"], size=len(x))
        case "batch_norm":
            given["running_var"] = rng.uniform(0.2, 2, sizes["C"])
        case "embedding":
            given["ids"] = rng.integers(sizes["V"], size=x.shape)
        case "learned_positions":
            given["weight"] = rng.normal(size=(sizes["T"] + rng.integers(3), sizes["D"]))
        case "sinusoidal_positions":
            return {"length": sizes["T"], "width": sizes["D"]}
        case "warmup_cosine":
            return given | {"total": len(x), "warmup": int(rng.integers(len(x)))}
        case "conv1d" | "conv2d" | "conv_transpose1d" | "conv_transpose2d":
            given["weight"] = np.split(arrays["weight"], given["groups"], 1)[0]
            if "output_padding" in given:
                given["output_padding"] %= given["stride"]
        case "rnn" | "gru" | "lstm":
            given["weight_hh"] = arrays["weight_hh"] / (2 * sizes["H"] ** 0.5)  # or it is chaotic
            states = ("h0", "c0")[: coin * (1 + (op == "lstm"))]
            given |= {name: rng.normal(size=(len(x), sizes["H"])) for name in states}
        case _ if op in (*OPTIMIZERS, "clip_grad_norm"):
            given[first] = [x, rng.normal(size=3)]
        case "attention" if rng.random() < 0.5:
            given["mask"] = rng.random((*x.shape[:3], sizes["S"])) < 0.6
    if given.get("affine") is False:
        given |= dict.fromkeys(arrays.keys() & {"weight", "bias"})
    return arrays | given


def _sizes(op: str, rng: np.random.Generator) -> Iterator[tuple[dict[str, int], bool]]:
    """With whether an axis is long. Axes i and j, those of a convolution's kernel, never are."""
    axes = [a for a in dict.fromkeys("".join(ARRAYS[op].values())) if a not in "ghS"]  # see _fitted
    for _ in range(SMALL_DRAWS):
        yield {axis: int(rng.integers(1, SMALL + 1)) for axis in axes}, False
    for size, long in itertools.product(LONG, (axis for axis in axes if axis not in "ij")):
        short = {axis: int(rng.integers(3, 5) if axis in "HW" else 2) for axis in axes}
        yield short | {long: size}, True


def _in(dtype: type, value: Any) -> Any:
    """Rounded to float32 first, so that both types get the same values."""
    if isinstance(value, list):
        return [_in(dtype, item) for item in value]
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return value.astype(np.float32).astype(dtype) if is_float else copy.copy(value)


def _results(engine: Arguments, op: str, arguments: Arguments, dtype: type) -> Arguments:
    engine["CALLS"] = itertools.count()  # so that dropout draws the same mask
    rng = np.random.default_rng(0)
    given = {name: _in(dtype, value) for name, value in arguments.items()}
    result = engine[op](**given)
    if callable(result):  # an optimizer's step
        for _ in range(STEPS):
            state = result([_in(dtype, rng.normal(size=own.shape)) for own in arguments["params"]])
        return {f"{key}.{i}": own for key in state for i, own in enumerate(state[key])}
    if not isinstance(result, tuple):
        return dict(enumerate(result)) if isinstance(result, list) else {"y": result}
    y, backward = result
    dy = _in(dtype, rng.normal(size=np.shape(y))) if np.ndim(y) else dtype(1)
    running = {name: own for name, own in given.items() if name.startswith("running")}
    return {"y": y, **backward(dy), **running}


@dataclass(frozen=True)
class Probe:
    arguments: Arguments
    is_long: bool
    truth: Arguments
    tolerances: dict[str, float]

    def is_met_by(self, got: Arguments) -> bool:
        return all(
            np.shape(got.get(name)) == np.shape(truth)
            and np.abs(got[name] - truth).max() <= self.tolerances[name]
            for name, truth in self.truth.items()
        )


def probes_of(engine: Arguments) -> Callable[[str], list[Probe]]:
    """For each operation, the inputs on which the unmutated engine gives finite results."""

    @functools.cache
    def probes(op: str) -> list[Probe]:
        rng, found = np.random.default_rng(list(op.encode())), []
        for number, (sizes, is_long) in enumerate(_sizes(op, rng)):
            arguments = _arguments(op, sizes, VALUES[0 if is_long else number % len(VALUES)], rng)
            try:
                truth, plain = (_results(engine, op, arguments, t) for t in (float, np.float32))
            except (ValueError, TypeError):  # a kernel larger than its image, or no target counted
                continue
            tolerances = {
                name: NOISE_FACTOR * np.abs(plain[name] - own).max()
                + LEAST_CHANGE * (np.abs(own).max() + 0.1)
                for name, own in truth.items()
            }
            if np.isfinite([*tolerances.values()]).all():
                found.append(Probe(arguments, is_long, truth, tolerances))
        return found

    return probes


def effect_of(mutant: Arguments, op: str, probes: list[Probe]) -> tuple[Effect, bool]:
    """With whether it takes a long axis. "crash" means that it never gives a wrong result."""
    effect: tuple[Effect, bool] = "none", False
    for probe in probes:
        try:
            if not probe.is_met_by(_results(mutant, op, probe.arguments, np.float32)):
                return "wrong", probe.is_long and (effect[0] == "none" or effect[1])
        except Exception:  # a mutant may raise anything
            effect = ("crash", probe.is_long) if effect[0] == "none" else effect
    return effect
