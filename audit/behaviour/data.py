import gzip
import itertools
import struct
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from backcheck.audit.records import require
from backcheck.impl import data


def _samples(count: int, features: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Sample i is a row of i, with the target i."""
    return np.repeat(np.arange(count, dtype=np.float32)[:, None], features, axis=1), np.arange(
        count
    )


def batches_are_slices() -> None:
    """an epoch has each sample once, beside its own target, in batches of the size asked for"""
    x, y = _samples(23)
    orders = []
    for rng in (None, *[np.random.default_rng(0)] * 2):
        epoch = list(data.batches(x, y, 5, rng))
        largest = max(len(inputs) for inputs, _ in epoch)
        require(largest == 5, "slices", f"a batch has {largest} samples where 5 were asked for")
        inputs, targets = (np.concatenate(part) for part in zip(*epoch, strict=True))
        require(sorted(targets) == list(y), "slices", "an epoch does not hold each sample once")
        require(
            np.array_equal(inputs[:, 0], targets), "pairs", "inputs and targets are shuffled apart"
        )
        orders.append(tuple(targets))
    require(
        orders[0] == tuple(y) and len(set(orders)) == 3, "order", "epochs are not shuffled anew"
    )


def batch_count_follows_rows() -> None:
    """the number of batches is rows / batch size, rounded up, whatever the number of features"""
    for rows, features in itertools.product((20, 23, 3), (1, 7)):
        count = sum(1 for _ in data.batches(*_samples(rows, features), 5))
        require(
            count == -(-rows // 5),
            "count",
            f"{rows} rows of {features} in fives give {count} batches",
        )


def memory_does_not_grow() -> None:
    """the peak memory of an epoch is the same for 4 batches and for 64"""
    peaks = []
    for count in (4, 64):
        x, y = _samples(8 * count, features=4096)
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            for _ in data.batches(x, y, 8, np.random.default_rng(0)):
                pass
            peaks.append(tracemalloc.get_traced_memory()[1] - before)
        finally:
            tracemalloc.stop()
    require(peaks[1] < 1.5 * peaks[0], "memory", "the peak memory grows with the number of batches")


def _read_back(images: np.ndarray, gzipped: bool) -> np.ndarray:
    stored = (
        struct.pack(f">HBB{images.ndim}I", 0, 0x08, images.ndim, *images.shape) + images.tobytes()
    )
    with tempfile.TemporaryDirectory(prefix="backcheck-") as folder:
        path = Path(folder) / "images-idx3-ubyte"
        path.write_bytes(gzip.compress(stored) if gzipped else stored)
        return data.read_idx(path)


def idx_files_load() -> None:
    """IDX, gzipped or not, is read exactly; pixels are scaled to 0..1; a split loses nothing"""
    images = np.random.default_rng(0).integers(128, size=(300, 4, 4), dtype=np.uint8)
    for gzipped in (False, True):
        require(
            np.array_equal(_read_back(images, gzipped), images),
            "pixels",
            "the pixels differ from the file's",
        )
    scaled = data.normalize(np.array([0, 51, 255], np.uint8))
    require(np.allclose(scaled, [0, 0.2, 1]), "scale", f"0, 51 and 255 are scaled to {scaled}")
    (x, y), (held_x, held_y) = data.split(*_samples(50), 0.2, np.random.default_rng(0))
    require(
        len(held_y) == 10 and sorted([*y, *held_y]) == list(range(50)),
        "split",
        "the split loses samples",
    )
    require(
        [*x[:, 0], *held_x[:, 0]] == [*y, *held_y],
        "split",
        "the split parts inputs from their targets",
    )


def bytes_are_unsigned() -> None:
    """each byte from 0 to 255 is read as itself"""
    images = np.arange(256, dtype=np.uint8).reshape(4, 8, 8)
    require(
        np.array_equal(_read_back(images, False), images), "pixels", "bytes from 128 up are misread"
    )


def csv_header_is_no_sample() -> None:
    """a CSV file gives the same samples with a header line as without"""
    with tempfile.TemporaryDirectory(prefix="backcheck-") as folder:
        path = Path(folder) / "images.csv"
        for header in ("", "label,a,b,c,d\n"):
            path.write_text(header + "7,0,1,2,255\n3,9,8,7,6\n")
            images, labels = data.read_csv(path)
            require(list(labels) == [7, 3], "rows", f"two samples are read as {len(labels)}")
            require(
                images.tolist() == [[0, 1, 2, 255], [9, 8, 7, 6]], "pixels", "the pixels differ"
            )
