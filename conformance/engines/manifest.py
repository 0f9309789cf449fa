"""The files of one call to a program: request.txt with in/*.bin, and reply.txt with out/*.bin."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.common.text_files import read_text
from backcheck.conformance.engines.base import Call, EngineError, Reply, Signature, Unsupported
from backcheck.oracle.names import SNAPSHOTS, Name
from backcheck.oracle.precision import dtype_named, is_float

VERSION = "backcheck 1"
DTYPES = ("float32", "float64", "bfloat16", "float16", "int32")
MAX_REPLY = 1 << 20  # bytes of reply.txt
MAX_TENSOR = 1 << 28  # bytes of one output file


def write_request(folder: Path, call: Call | None) -> None:
    """With no call, the request asks which operations the program supports."""
    for part in ("in", "out"):
        (folder / part).mkdir(parents=True)
    lines = [VERSION, *(_request_lines(call, folder) if call else ["op describe"]), "end"]
    (folder / "request.txt").write_text("\n".join(lines) + "\n")


def _request_lines(call: Call, folder: Path) -> Iterator[str]:
    yield from (f"op {call.op}", f"dtype {call.dtype}")
    if call.memory == "dirty-buffers":
        yield "fill nan"
    for option, value in {**call.options, "steps": call.steps or None}.items():
        if option == "layers":
            yield from _layer_lines(value)
        elif option == "path" and call.form == "entry":  # it may have spaces
            yield f"path {value}"
        elif value is not None:
            yield f"option {option} {_word(value)}"
    for name, array in call.arrays.items():
        if name.kind != "earlier_dy":  # a program starts its buffers from that pass's gradients
            dtype = array.dtype.name if is_float(array) else "int32"
            (folder / "in" / f"{name}.bin").write_bytes(array.astype(_stored(dtype)).tobytes())
            yield " ".join(["input", str(name), dtype, *map(str, array.shape)])
    for name, shape in call.shapes.items():
        yield " ".join(["output", str(name), _output_dtype(call, name), *map(str, shape)])


def _output_dtype(call: Call, name: Name) -> str:
    """Training in mixed precision keeps its weights, and so their gradients, in float32."""
    weights = call.arrays.get(Name("param", name.of)) if name.kind in ("grad", *SNAPSHOTS) else None
    return call.dtype if weights is None else weights.dtype.name


def _stored(dtype: str) -> np.dtype:
    return dtype_named(dtype).newbyteorder("<")


def _layer_lines(layers: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for layer in layers:
        yield f"layer {layer['name']} {layer['op']}"
        for name, value in layer.items():
            if name not in ("name", "op", "layers") and value is not None:
                yield f"option {layer['name']}.{name} {_word(value)}"
        yield from _layer_lines(layer.get("layers", ()))


def _word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_word, value))
    return str(int(value) if isinstance(value, bool) else value)


def _reply_lines(folder: Path) -> list[tuple[str, list[str]]]:
    """Each line between the version and `end`: its keyword, and its other words."""
    path = folder / "reply.txt"
    if not path.is_file():
        raise EngineError("it exited with status 0 but wrote no reply.txt")
    try:
        text = read_text(path, MAX_REPLY)
    except InputError as error:
        raise EngineError(str(error).removeprefix(f"{folder}/")) from None
    lines = [(words[0].lower(), words[1:]) for line in text.splitlines() if (words := line.split())]
    if not lines or " ".join([lines[0][0], *lines[0][1]]) != VERSION:
        raise EngineError(f"reply.txt does not start with the line '{VERSION}'")
    if lines[-1] != ("end", []):
        raise EngineError("reply.txt is cut short: its last line is not 'end'")
    return lines[1:-1]


def read_signatures(folder: Path) -> dict[str, Signature]:
    signatures = {}
    for keyword, words in _reply_lines(folder):
        if keyword != "supports" or not words:
            raise EngineError(f"the reply to 'op describe' has '{keyword}' for 'supports OP ...'")
        signatures[words[0]] = Signature(words[1:], arrays_by_name=False)
    return signatures


def read_reply(folder: Path) -> Reply:
    tensors, flags, changed = {}, set(), []
    for keyword, words in _reply_lines(folder):
        if keyword == "unsupported":
            raise Unsupported(" ".join(words) or "the program says so")
        if keyword == "refused":
            raise EngineError(f"it refused the input: {' '.join(words)}", raised=True)
        if keyword in ("forward_only", "filled"):
            flags.add(keyword)
        elif keyword == "output" and words and words[0].startswith("changed."):
            changed.append(words[0].removeprefix("changed."))
        elif keyword == "output" and len(words) >= 2:
            tensors[words[0]] = _read_tensor(folder, words[0], words[1].lower(), words[2:])
        else:
            raise EngineError(
                f"reply.txt has a line that means nothing: {' '.join([keyword, *words])}"
            )
    for name in {"output", "loss"} & tensors.keys():
        if tensors[name].shape == (
            1,
        ) and f"output {name} {tensors[name].dtype.name}" in _requested(folder):
            tensors[name] = tensors[name].reshape(())  # a loss of shape [1]
    return Reply(tensors, "forward_only" in flags, changed, filled="filled" in flags)


def _requested(folder: Path) -> list[str]:
    return (folder / "request.txt").read_text().splitlines()


def _read_tensor(folder: Path, name: str, dtype: str, sizes: list[str]) -> np.ndarray:
    well_formed = len(sizes) <= 8 and all(re.fullmatch(r"[0-9]{1,9}", size) for size in sizes)
    if not (re.fullmatch(r"[\w.-]{1,200}", name, re.ASCII) and dtype in DTYPES and well_formed):
        raise EngineError(
            f"reply.txt: the line for {name} is not 'output NAME {'|'.join(DTYPES)} SIZE...'"
        )
    shape = [int(size) for size in sizes]
    path, wanted = (
        folder / "out" / f"{name}.bin",
        math.prod(shape) * _stored(dtype).itemsize,
    )
    if not path.is_file():
        raise EngineError(f"reply.txt lists {name}, but out/{name}.bin is missing")
    if not 0 < wanted <= MAX_TENSOR:
        raise EngineError(
            f"{name} has the shape {shape}: it is empty or over {MAX_TENSOR >> 20} MiB"
        )
    if (size := path.stat().st_size) != wanted:
        raise EngineError(f"out/{name}.bin has {size} bytes, but {dtype}{shape} takes {wanted}")
    return np.fromfile(path, _stored(dtype)).reshape(shape)
