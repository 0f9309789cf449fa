"""Tiny synthetic data, and the command line run in this process."""

import gzip
import signal
import struct
from types import SimpleNamespace

import numpy as np
import pytest

from backcheck.cli import main

TYPE_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
VERSE = "The tide comes in, the tide goes out;\nthe gulls go round and round about.\n"


def _idx_bytes(array):
    header = struct.pack(
        f">HBB{array.ndim}I", 0, TYPE_CODES[array.dtype.name], array.ndim, *array.shape
    )
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def _shapes(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(count, dtype=np.uint8) % 3
    images = np.zeros((count, 16, 16), np.uint8)
    for image, label in zip(images, labels, strict=True):
        if label != 1:
            image[3:13, 7:9] = rng.integers(200, 256, (10, 2))
        if label != 0:
            image[7:9, 3:13] = rng.integers(200, 256, (2, 10))
    return images, labels


@pytest.fixture(scope="session")
def idx_bytes():
    return _idx_bytes


@pytest.fixture(scope="session")
def shapes():
    """shapes(count) -> (images[count, 16, 16], labels): 0 is "|", 1 is "-" and 2 is "+"."""
    return _shapes


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The working folder, with mnist/, digits.csv and plays.txt, under an awkward name."""
    folder = tmp_path / "my däta 数"
    (folder / "mnist").mkdir(parents=True)
    monkeypatch.chdir(folder)
    for part, count in (("train", 90), ("t10k", 30)):
        images, labels = _shapes(count, seed=count)
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            (folder / f"mnist/{part}-{name}-ubyte.gz").write_bytes(gzip.compress(_idx_bytes(array)))
    images, labels = _shapes(60)
    np.savetxt("digits.csv", np.c_[labels, images.reshape(60, -1)], "%d", ",")
    (folder / "plays.txt").write_text(VERSE * 40)
    return folder


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than training a tiny model."""
    monkeypatch.setattr("impl.training.run.plot_curves", lambda *_: None)


@pytest.fixture
def backcheck(workspace, capsys):
    """backcheck("train text ...", "one argument", status=0) -> .out and .err"""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}

    def run(words, *arguments, status=0):
        returned = main([*words.split(), *map(str, arguments)])
        out, err = capsys.readouterr()
        assert returned == status, err
        return SimpleNamespace(out=out, err=err)

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def refused(backcheck, workspace):
    """Run a command that must exit 2 with one line and change no file. Returns that line."""

    def contents():
        return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}

    def run(*command):
        before = contents()
        (line,) = backcheck(*command, status=2).err.splitlines()
        assert contents() == before
        return line

    return run
