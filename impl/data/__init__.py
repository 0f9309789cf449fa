"""Readers of images and text, and the batches made from them."""

from backcheck.impl.data.batching import Batch, batches, split
from backcheck.impl.data.idx import read_idx
from backcheck.impl.data.image_csv import read_csv
from backcheck.impl.data.pixels import normalize, shift_randomly

__all__ = ["Batch", "batches", "normalize", "read_csv", "read_idx", "shift_randomly", "split"]
