"""Items 17, 18 and 20."""

import math
from dataclasses import dataclass

import numpy as np

from backcheck.audit.rulings import Ruling, Settled, left_open, masked
from backcheck.audit.subject import Subject, output_of
from backcheck.oracle.names import Name, Shape, Tensors
from backcheck.oracle.precision import dtype_named

SIZE = 5  # of a batch
MOST_BATCHES = 64  # that are taken from one epoch
WIDE, LONG = (2048, 1024), (1 << 17, 1)  # the data sets on which memory is measured
BATCH_BYTES = 64  # the least that a batch takes: two arrays' headers. Its start takes up to 40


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
                return left_open(flaw)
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


def _held(subject: Subject, shape: Shape, batch_size: int) -> float:
    """The bytes that are newly held when the first batch is there."""
    arrays = {Name("input", "x"): np.ones(shape), Name("input", "y"): np.ones(shape[0])}
    call = subject.call("batches", arrays, {"held": ()}, batch_size=batch_size, shuffle=False)
    (reply,) = subject.engine.run([call])
    if np.any(reply.tensors.get("output.listed")):
        raise Settled(Ruling("fail", "the batches come as a finished list"))
    if "output.held" not in reply.tensors:
        detail = "the program reports no memory; backcheck.h can measure it on Linux only"
        raise Settled(Ruling("unchecked", detail))
    return float(output_of(reply, "batches", "held").sum()) * 2**20


def batches_are_lazy(subject: Subject) -> Ruling:
    subject.require("batches")
    earlier = {17: subject.rule(batches_are_slices), 18: subject.rule(count_follows_rows)}
    if failing := [number for number, own in earlier.items() if own.verdict == "fail"]:
        return masked(failing, "the memory of wrong batches says nothing of the right ones")
    size = math.prod(WIDE) * dtype_named(subject.dtype).itemsize
    if _held(subject, WIDE, 32) < size / 2:
        return Ruling("pass", f"at the first batch, it holds no copy of {size >> 20} MiB of data")
    # One copy of the data takes the same memory, however many batches it is cut into.
    if _held(subject, LONG, 1) - _held(subject, LONG, 1024) > BATCH_BYTES * LONG[0]:
        return Ruling("fail", "at the first batch, it holds all the batches in memory")
    return Ruling("unchecked", "it holds a copy of the data, which may or may not be its batches")
