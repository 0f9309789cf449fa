"""A bug that is put back is in the code that users run."""

from pathlib import Path, PurePosixPath

import numpy as np
import pytest

from backcheck.audit import ITEMS
from backcheck.audit.behaviour.packaging import no_local_paths
from backcheck.audit.checks.files import idx_bytes
from backcheck.audit.records import Broken, put_back
from backcheck.impl.data import batching, image_sets
from backcheck.impl.training import classifier, images


@pytest.mark.parametrize("number", [17, 18, 20])
def test_training_calls_the_faulty_batches(number):
    right = batching.batches
    with put_back(ITEMS[number - 1].faults[0].patches):
        assert images.batches is classifier.batches is batching.batches is not right
    assert images.batches is classifier.batches is right


def test_training_reads_through_the_faulty_reader():
    pixels = np.arange(27, dtype=np.uint8).reshape(3, 3, 3)
    Path("train-images-idx3-ubyte").write_bytes(idx_bytes(pixels))
    Path("train-labels-idx1-ubyte").write_bytes(idx_bytes(np.arange(3, dtype=np.uint8)))
    with put_back(ITEMS[18].faults[0].patches):
        assert np.array_equal(image_sets.read_training_set(Path()).images, pixels.swapaxes(1, 2))


def test_a_developers_path_in_a_build_file_is_found():
    Path("Makefile").write_text("CC = cc")
    no_local_paths(Path.cwd())
    Path("Makefile").write_text(f"CC = {PurePosixPath('/', 'Users', 'someone', 'cc')}")
    with pytest.raises(Broken, match="Makefile"):
        no_local_paths(Path.cwd())
