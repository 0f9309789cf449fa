"""Items 19 and 21."""

import contextlib
import struct
import tempfile
from pathlib import Path

import numpy as np

from backcheck.audit.rulings import Ruling
from backcheck.audit.subject import Subject, output_of
from backcheck.conformance.engines.base import Unsupported
from backcheck.oracle.names import Name, Tensors
from backcheck.oracle.precision import epsilon

MODEL = {"0.weight": (5, 3), "0.bias": (5,), "2.weight": (2, 5), "2.bias": (2,)}


def idx_bytes(values: np.ndarray) -> bytes:
    return (
        struct.pack(f">HBB{values.ndim}I", 0, 0x08, values.ndim, *values.shape) + values.tobytes()
    )


def _reads(subject: Subject, values: np.ndarray, name: str) -> bool:
    """In any shape, and as they are or divided by 255."""
    with tempfile.TemporaryDirectory(prefix="backcheck-") as folder:
        path = Path(folder) / name
        path.write_bytes(idx_bytes(values))
        got = subject.ask("read_idx", values.shape, path=str(path)).ravel()
    rounding = 2 * max(epsilon(subject.dtype), epsilon("float32"))
    return got.size == values.size and (
        np.array_equal(got, values.ravel())
        or np.allclose(got, values.ravel() / 255, rtol=rounding, atol=0)
    )


def reads_idx(subject: Subject) -> Ruling:
    # Over 255 samples, so that a size has two bytes; pixels over 127, where a signed byte differs.
    rng = np.random.default_rng(subject.seed)
    images = rng.integers(256, size=(300, 28, 28), dtype=np.uint8)
    if not _reads(subject, images, "train-images-idx3-ubyte"):
        return Ruling("fail", "it is there, but the pixels differ from the file's")
    with contextlib.suppress(Unsupported):
        if not _reads(
            subject, rng.integers(10, size=300, dtype=np.uint8), "train-labels-idx1-ubyte"
        ):
            return Ruling("fail", "it is there, but the labels differ from the file's")
        return Ruling("pass", "images and labels are read from IDX files")
    return Ruling("pass", "images are read from an IDX file; it declines labels")


def _parameters(subject: Subject, rng: np.random.Generator) -> Tensors:
    step = -1 if subject.settings.convention("weight_layout", "linear") == "in_out" else 1
    has_biases = subject.settings.convention("biases", "linear") == "present"
    return {
        Name("param", name): rng.normal(size=shape[::step])
        for name, shape in MODEL.items()
        if has_biases or len(shape) == 2
    }


def parameters_survive(subject: Subject) -> Ruling:
    subject.require("load_model")
    rng = np.random.default_rng(subject.seed)
    with tempfile.TemporaryDirectory(prefix="backcheck-") as folder:
        # Two models and a new process, so that only the file can bring the first one back.
        path, other = (str(Path(folder) / name) for name in ("first.model", "second.model"))
        saves = [
            subject.call("save_model", _parameters(subject, rng), {}, path=own)
            for own in (path, other)
        ]
        subject.engine.run(saves)
        subject.engine.close()
        if not any(Path(folder).iterdir()):
            return Ruling("fail", "save_model writes no file")
        shapes = {name.of: array.shape for name, array in saves[0].arrays.items()}
        load = subject.call("load_model", _parameters(subject, rng), shapes, path=path)
        (reply,) = subject.engine.run([load])
    for name, saved in saves[0].arrays.items():
        got = output_of(reply, "load_model", name.of)
        if not np.array_equal(got.astype(saved.dtype).ravel(), saved.ravel()):
            return Ruling("fail", f"it is there, but {name.of} differs after loading")
    return Ruling("pass", "each parameter comes back from the file, bit for bit")
