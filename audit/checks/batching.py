"""Items 17, 18 and 20."""

from dataclasses import dataclass

import numpy as np

from backcheck.audit.rulings import Ruling, left_open, masked
from backcheck.audit.subject import Subject, output_of
from backcheck.conformance.engines.base import EngineError
from backcheck.oracle.names import Name, Tensors

SIZE = 5  # of a batch
MOST_BATCHES = 64  # that are taken from one epoch
LARGE = (2048, 1024)  # the data set on which memory is measured


@dataclass(frozen=True)
class Epoch:
    sizes: list[int]  # of its batches
    x: np.ndarray  # all their values, one after another
    y: np.ndarray


def _samples(rows: int, features: int) -> Tensors:
    """Sample i is i, i + 1, ..., with the target i."""
    y = np.arange(float(rows))
    return {Name("input", "x"): y[:, None] + np.arange(features), Name("input", "y"): y}


def _epoch(subject: Subject, rows: int, features: int, shuffle: bool = False) -> Epoch:
    room = MOST_BATCHES * rows
    shapes = {"count": (), "rows": (MOST_BATCHES,), "x": (room, features), "y": (room,)}
    arrays = _samples(rows, features)
    call = subject.call("batches", arrays, shapes, batch_size=SIZE, shuffle=shuffle)
    (reply,) = subject.engine.run([call])
    count = int(output_of(reply, "batches", "count").sum())
    sizes = [int(own) for own in output_of(reply, "batches", "rows")[:count]] if count else []
    if not any(sizes):
        return Epoch(sizes, np.empty(0), np.empty(0))
    x, y = (output_of(reply, "batches", key).ravel() for key in "xy")
    return Epoch(sizes, x[: sum(sizes) * features], y[: sum(sizes)])


def _is_count(count: int, rows: int) -> bool:
    """The last, smaller batch may be dropped."""
    return count in (rows // SIZE, -(-rows // SIZE))


def _flaw(epoch: Epoch, rows: int, features: int) -> str | None:
    whole = [SIZE] * (rows // SIZE)
    sizes = [size for size in epoch.sizes if size]  # empty batches belong to item 18
    if sizes not in (whole, [*whole, rows % SIZE]):
        return f"{rows} samples in batches of {SIZE} come in batches of {sizes[:8]}"
    if len(set(epoch.y) & set(range(rows))) != sum(sizes):
        return "an epoch does not hold each sample once"
    if not np.array_equal(epoch.x, (epoch.y[:, None] + np.arange(features)).ravel()):
        return "the inputs of a batch are not those of its targets"
    return None


def batches_are_slices(subject: Subject) -> Ruling:
    subject.require("batches")
    # With one feature, elements and rows are the same, so item 18 changes nothing.
    widths = (1,) if subject.rule(count_follows_rows).verdict == "fail" else (1, 3)
    for shuffle in (False, True)[: 1 + subject.takes("batches", "shuffle")]:
        for rows, features in ((rows, width) for rows in (20, 23) for width in widths):
            epoch = _epoch(subject, rows, features, shuffle)
            if set(epoch.sizes) == {rows}:
                return Ruling("fail", f"each batch has all {rows} samples, not {SIZE}")
            flaw = _flaw(epoch, rows, features)
            if not flaw and shuffle and (np.diff(epoch.y) > 0).all():
                flaw = "the samples keep their order when they are to be shuffled"
            if flaw:
                return Ruling("fail", f"the batches are wrong in another way: {flaw}", is_open=True)
    return Ruling("pass", "an epoch has each sample once, with its target, in batches of the size")


def count_follows_rows(subject: Subject) -> Ruling:
    for rows in (20, 23):
        narrow, wide = (len(_epoch(subject, rows, features).sizes) for features in (1, 3))
        what = f"{rows} rows in batches of {SIZE} give {narrow} batches"
        if narrow != wide:
            return Ruling("fail", f"{what} with 1 feature, and {wide} with 3")
        if not _is_count(narrow, rows):
            return left_open(what + " or more" * (narrow == MOST_BATCHES))
    return Ruling("pass", "the number of batches follows the rows, whatever the features")


def batches_are_lazy(subject: Subject) -> Ruling:
    subject.require("batches")
    try:
        is_whole = 20 in _epoch(subject, 20, 1).sizes
    except EngineError:
        is_whole = False
    if is_whole:
        return masked([17], "a single batch already takes the memory of the data set")
    arrays = _samples(*LARGE)
    call = subject.call("batches", arrays, {"held": ()}, batch_size=32, shuffle=False)
    (reply,) = subject.engine.run([call])
    if "output.held" not in reply.tensors:
        return Ruling("unchecked", "the program reports no memory; the header can only on Linux")
    if np.any(reply.tensors.get("output.listed")):
        return Ruling("fail", "the batches come as a finished list")
    size = call.arrays[Name("input", "x")].nbytes / 2**20
    if output_of(reply, "batches", "held").sum() > size / 2:
        what = f"at the first batch, it holds over half as much again as the {size:g} MiB of data"
        return Ruling("fail", f"{what}: all the batches, or a copy of the data")
    return Ruling("pass", f"at the first batch, it holds no second copy of {size:g} MiB of data")
