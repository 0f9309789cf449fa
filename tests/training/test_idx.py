import gzip
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from backcheck.impl import InputError
from backcheck.impl.data import read_idx

ARRAYS = arrays(st.sampled_from(["u1", "i1", "i2", "i4", "f4", "f8"]), array_shapes(max_side=4))
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("idx") / "sample"

    def read(data):
        path.write_bytes(data)
        return read_idx(path)

    return read


def test_values_are_big_endian_and_row_major(read):
    data = bytes.fromhex("00000b02 00000002 00000002 0001 0100 ffff 0002")
    assert read(data).tolist() == [[1, 256], [-1, 2]]


@seeded
@given(ARRAYS, st.booleans())
def test_round_trip(read, idx_bytes, array, packed):
    data = idx_bytes(array)
    np.testing.assert_array_equal(read(gzip.compress(data) if packed else data), array, strict=True)


@seeded
@given(ARRAYS, st.booleans(), st.data())
def test_any_truncation_is_refused(read, idx_bytes, array, packed, data):
    whole = gzip.compress(idx_bytes(array)) if packed else idx_bytes(array)
    with pytest.raises(InputError, match=r"sample: .*truncated"):
        read(whole[: data.draw(st.integers(0, len(whole) - 1))])


@seeded
@given(ARRAYS, st.integers(1, 255), st.data())
def test_damage_to_a_gzipped_file_never_changes_the_values(read, idx_bytes, array, flip, data):
    damaged = bytearray(gzip.compress(idx_bytes(array), mtime=0))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= flip
    try:
        np.testing.assert_array_equal(read(damaged), array)
    except InputError as error:
        assert "sample" in str(error)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<html>Not found</html>", "not an IDX file"),
        (struct.pack("<II", 2049, 1) + b"\0", "not an IDX file"),
        (struct.pack(">IIII", 2051, 2**32 - 1, 28, 28), "over the limit"),
        (struct.pack(">IIII", 2051, 10**6, 28, 28) + bytes(9), "only 9 bytes follow"),
        (struct.pack(">IIII", 2051, 0, 28, 28), "empty"),
        (gzip.compress(struct.pack(">II", 2049, 3) + bytes(2**25), 1), "more data follows"),
    ],
    ids=["html", "little-endian", "terabytes", "false-claim", "empty", "gzip-bomb"],
)
def test_bad_files_are_refused_in_little_memory(read, data, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()
