"""The files in which a model's weights and its batch go out to a program."""

from collections.abc import Iterator

import numpy as np
import safetensors.numpy
from tabulate import tabulate

from backcheck.conformance.cases.trial import Trial
from backcheck.oracle.names import Tensors, of_kind
from backcheck.oracle.precision import is_float
from backcheck.oracle.weights import FileLayout, decoder_layout


def weights_layout(trial: Trial, arrays: Tensors) -> FileLayout:
    """A module's float weights come in the order of its `state_dict`."""
    if trial.operation.reference is trial.operation.architecture and "vocab" in trial.options:
        return decoder_layout(trial.layers)
    params = of_kind(arrays, "param").items()
    return FileLayout.whole({name.of: array.shape for name, array in params if is_float(array)})


def contents(trial: Trial, arrays: Tensors) -> dict[str, bytes]:
    """By the setting that names each file."""
    weights = {name.of: np.asarray(a, order="C") for name, a in of_kind(arrays, "param").items()}
    batch = (array.astype(_stored(array)).tobytes() for array in of_kind(arrays, "input").values())
    return {
        "weights_file": weights_layout(trial, arrays).to_bytes(weights),
        "safetensors_file": safetensors.numpy.save(weights),
        "batch_file": b"".join(batch),
    }


def _stored(array: np.ndarray) -> np.dtype:
    return np.dtype("<f4" if is_float(array) else "<i4")


def order_lines(trial: Trial, arrays: Tensors, weights_file: str, batch_file: str) -> Iterator[str]:
    weights = [(name, "float32", shape) for name, shape in weights_layout(trial, arrays).labelled()]
    batch = [(str(n), _stored(a).name, a.shape) for n, a in of_kind(arrays, "input").items()]
    for file, pieces in ((weights_file, weights), (batch_file, batch)):
        rows, start = [], 0
        for name, dtype, shape in pieces:
            rows.append([name, dtype, str(list(shape)), start])
            start += 4 * int(np.prod(shape))
        yield from ("", f"{file} has {start:,} bytes, in this order:")
        yield from tabulate(rows, ["tensor", "dtype", "shape", "from byte"]).splitlines()
