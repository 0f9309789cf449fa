import gzip
import tempfile
from pathlib import Path

import numpy as np

from backcheck.audit.checks.files import idx_bytes
from backcheck.audit.records import require
from backcheck.impl import data


def _samples(count: int, features: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Sample i is a row of i, with the target i."""
    return np.repeat(np.arange(count, dtype=np.float32)[:, None], features, axis=1), np.arange(
        count
    )


def epochs_are_shuffled_anew() -> None:
    """two epochs from one generator have different orders"""
    rng = np.random.default_rng(0)
    first, second = (next(data.batches(*_samples(23), 23, rng))[1] for _ in range(2))
    require(not np.array_equal(first, second), "order", "epochs are not shuffled anew")


def _read_back(images: np.ndarray, gzipped: bool) -> np.ndarray:
    stored = idx_bytes(images)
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
