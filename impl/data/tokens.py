"""Token ids on disk, and lazy batches of sequences from them."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np

from backcheck.impl.data.batching import Batch

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class TokenFile:
    """The ids of `pieces`, in a nameless temporary file in `folder` that ends with the process."""

    def __init__(
        self, pieces: Iterable[np.ndarray], vocab: int, folder: Path | None = None
    ) -> None:
        self._dtype = np.min_scalar_type(vocab - 1)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed by __exit__)
        try:
            self._file.writelines(ids.astype(self._dtype).tobytes() for ids in pieces)
            self._file.flush()
        except BaseException:
            self._file.close()
            raise
        self._length = self._file.tell() // self._dtype.itemsize

    def __len__(self) -> int:
        return self._length

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def sequences(self, starts: Iterable[int], length: int) -> Batch:
        """(ids[B, length], targets[B, length]), where a target is the token after its id."""
        # Read, and not mapped: a map keeps every page that it ever touched resident, so memory
        # would grow with the corpus.
        stored = bytearray()
        for start in starts:
            self._file.seek(start * self._dtype.itemsize)
            stored += self._file.read((length + 1) * self._dtype.itemsize)
        rows = np.frombuffer(stored, self._dtype).reshape(-1, length + 1).astype(np.int64)
        return rows[:, :-1], rows[:, 1:]


def training_sequences(
    tokens: TokenFile, span: range, context: int, batch_size: int, steps: range, seed: int
) -> Iterator[Batch]:
    """One batch from within `span` for each of `steps`; it depends on the step and seed alone.

    Sequence i starts at the share frac(phase + i * golden ratio) of the span. Like a shuffle, and
    unlike independent draws, that covers the text evenly, and it needs no table.
    """
    phase = np.random.default_rng(seed).random()
    for step in steps:
        shares = (phase + np.arange(step * batch_size, (step + 1) * batch_size) * GOLDEN_RATIO) % 1
        starts = span.start + (shares * (len(span) - context)).astype(np.int64)
        yield tokens.sequences(starts.tolist(), context)


def evaluation_sequences(
    tokens: TokenFile, span: range, context: int, batch_size: int, most_tokens: int
) -> Iterator[Batch]:
    """`span` cut into whole sequences; evenly spaced ones, where it has over `most_tokens`."""
    length = min(context, len(span) - 1)
    starts = range(span.start, span.stop - length, length)
    starts = starts[:: math.ceil(len(starts) * length / most_tokens)]
    # The short batch comes first. A model holds on to its last batch's activations, and their
    # size would otherwise vary with the length of the text.
    for stop in reversed(range(len(starts), 0, -batch_size)):
        yield tokens.sequences(starts[max(stop - batch_size, 0) : stop], length)
