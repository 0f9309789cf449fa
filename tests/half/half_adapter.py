"""A right half-precision engine for the whole catalogue: the built-in one, with rounded results."""

import functools

import numpy as np

from backcheck.conformance.engines.builtin import models, operations


def _mapped(change, value):
    if isinstance(value, dict):
        return {key: _mapped(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(change, item) for item in value)
    is_float = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "iub"
    return change(value) if is_float else value


def _in_half(function, dtype):
    @functools.wraps(function)
    def rounded(*args, **keywords):
        wide = _mapped(lambda array: array.astype(np.float32), keywords)
        result = function(*_mapped(lambda array: array.astype(np.float32), args), **wide)
        for name in {"running_mean", "running_var"} & {*keywords}:
            keywords[name][...] = wide[name]
        if callable(result):  # a model's step
            return _in_half(result, dtype)
        if isinstance(result, tuple) and callable(result[-1]):
            return result[0].astype(dtype), _in_half(result[1], dtype)
        masters = (
            {"params": result["params"]} if isinstance(result, dict) and "params" in result else {}
        )
        result = _mapped(lambda array: array.astype(dtype), result)
        return result | masters if masters else result

    return rounded


def functions(dtype):
    return {
        name: function if name in operations.OPTIMIZERS else _in_half(function, dtype)
        for name, function in (operations.functions("float32") | models.FUNCTIONS).items()
    }
