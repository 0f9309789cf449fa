"""Readers of images and text, and the batches made from them."""

from impl.data.batching import Batch, batches, split
from impl.data.idx import read_idx
from impl.data.image_csv import read_csv
from impl.data.pixels import normalize, shift_randomly

__all__ = ["Batch", "batches", "normalize", "read_csv", "read_idx", "shift_randomly", "split"]
