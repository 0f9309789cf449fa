"""Finding and checking labelled images: a folder of IDX or CSV files, or one CSV file."""

import math
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.data.batching import split
from backcheck.impl.data.idx import read_idx
from backcheck.impl.data.image_csv import NoLabels, read_csv
from backcheck.impl.data.limits import MAX_CLASSES

Part = Literal["train", "test"]
PART_NAMES = {"train": "train", "test": "(t10k|test)"}
# The names of the files in a folder, as patterns with a place for the name of the part.
IMAGES = r"{}[-_.]images[-_.]idx3[-_.]ubyte(\.gz)?"
LABELS = r"{}[-_.]labels[-_.]idx1[-_.]ubyte(\.gz)?"
TABLE = r"(?![.~])(.*[^a-z])?{}(ing)?([^a-z].*)?\.csv"


@dataclass(frozen=True)
class ImageSet:
    images: np.ndarray  # uint8 [N, H, W]
    labels: np.ndarray  # int64 [N]
    files: tuple[Path, ...]  # the first holds the images, the last the labels
    name: str

    def fingerprint(self) -> int:
        return zlib.crc32(self.labels.astype("<i8").data, zlib.crc32(self.images.data))

    def hold_out(self) -> tuple["ImageSet", "ImageSet"]:
        """(nine tenths, one tenth): always the same ones, whatever the seed of a run."""
        rest, tenth = split(self.images, self.labels, 0.1, np.random.Generator(np.random.PCG64(0)))
        return (
            ImageSet(*rest, self.files, self.name),
            ImageSet(*tenth, self.files, f"a held-out tenth of {self.name}"),
        )

    def require(self, size: tuple[int, ...], classes: int) -> None:
        """Refuse images or labels that a model of this size and these classes cannot score."""
        if self.images.shape[1:] != size:
            height, width = self.images.shape[1:]
            raise InputError(
                f"{self.files[0]}: images of {height} x {width} pixels, "
                f"but the training images have {size[0]} x {size[1]}"
            )
        if self.labels.max() >= classes:
            raise InputError(
                f"{self.files[-1]}: has the label {self.labels.max()}, "
                f"but the training labels end at {classes - 1}"
            )


def read_training_set(data: Path) -> ImageSet:
    found = _read_part(data, "train") if data.is_dir() else _from_csv(data)
    if found is None:
        raise InputError(
            f"{data}: no training images; expected train-images-idx3-ubyte and "
            'train-labels-idx1-ubyte (gzipped or not), or a .csv file with "train" in its name'
        )
    return found


def read_test_set(data: Path) -> ImageSet | None:
    """None where `data` has no test images with labels."""
    try:
        return _read_part(data, "test") if data.is_dir() else None
    except NoLabels:
        return None


def data_files(data: Path, outputs: Iterable[str | Path | None]) -> list[Path]:
    """Each file that reading `data` may open, now or once the `outputs` are written."""
    if not data.is_dir():
        return [data]
    future = [data / Path(output).name for output in outputs if output is not None]
    return [
        path
        for path in (*data.iterdir(), *future)
        if any(_is_named(path, *kind) for kind in product((IMAGES, LABELS, TABLE), PART_NAMES))
    ]


def _read_part(folder: Path, part: Part) -> ImageSet | None:
    images, labels = _find(folder, IMAGES, part), _find(folder, LABELS, part)
    if images and labels:
        return _from_idx(images[0], labels[0])  # several are one file, packed and unpacked
    if images or labels:
        missing = "labels-idx1" if images else "images-idx3"
        raise InputError(f"{(images or labels)[0]}: no matching {missing}-ubyte file beside it")

    tables = _find(folder, TABLE, part)
    if len(tables) > 1:
        names = ", ".join(path.name for path in tables)
        raise InputError(f"{folder}: more than one {part} file ({names}); keep one of them there")
    return _from_csv(tables[0]) if tables else None


def _find(folder: Path, pattern: str, part: Part) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _is_named(path, pattern, part))


def _is_named(path: Path, pattern: str, part: str) -> bool:
    match = re.fullmatch(pattern.format(PART_NAMES[part]), path.name, re.IGNORECASE)
    return match is not None and not path.is_dir()


def _from_idx(images_path: Path, labels_path: Path) -> ImageSet:
    images, labels = read_idx(images_path), read_idx(labels_path)
    for path, array, rank, kind in (
        (images_path, images, 3, "images"),
        (labels_path, labels, 1, "labels"),
    ):
        if array.ndim != rank:
            raise InputError(
                f"{path}: expected {kind}, of rank {rank}, but found shape {array.shape}; "
                "are the image and label files swapped?"
            )
    if images.dtype != np.uint8:
        raise InputError(f"{images_path}: pixels are {images.dtype}; expected unsigned bytes")
    if labels.dtype.kind == "f" or labels.min() < 0 or int(labels.max()) >= MAX_CLASSES:
        raise InputError(f"{labels_path}: labels must be integers from 0 to {MAX_CLASSES - 1}")
    if len(images) != len(labels):
        raise InputError(
            f"{images_path} has {len(images):,} images, "
            f"but {labels_path} has {len(labels):,} labels"
        )
    return ImageSet(images, labels.astype(np.int64), (images_path, labels_path), images_path.name)


def _from_csv(path: Path) -> ImageSet:
    if "ubyte" in path.name:
        raise InputError(f"{path}: IDX files come in pairs; give the folder that holds them")
    pixels, labels = read_csv(path)
    side = math.isqrt(pixels.shape[1])
    if side * side != pixels.shape[1]:
        raise InputError(
            f"{path}: {pixels.shape[1]} columns beside the label do not make a square image; "
            "is the label missing, or is there a column of row numbers?"
        )
    return ImageSet(pixels.reshape(-1, side, side), labels, (path,), path.name)
