"""The IDX format of MNIST: two zero bytes, a type code, the rank, the sizes, then the values.

Sizes are 32-bit, and everything is big-endian.
"""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.data.limits import MAX_ARRAY_BYTES

DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_RANK = 32
GZIP_MAGIC = b"\x1f\x8b"


def read_idx(path: str | Path) -> np.ndarray:
    """Read an IDX file, gzipped or not, with its stored shape and type in native byte order."""
    with Path(path).open("rb") as file:
        # The name does not tell: browsers unpack a download and keep its ".gz".
        gzipped = file.peek(2).startswith(GZIP_MAGIC)
        try:
            return _read_array(gzip.GzipFile(fileobj=file) if gzipped else file, path)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path}: the gzip data is truncated or damaged ({error})") from None


def _read_array(stream: io.BufferedIOBase, path: str | Path) -> np.ndarray:
    dtype, shape = _read_header(stream, path)
    size = math.prod(shape) * dtype.itemsize
    claim = f"the header claims {' x '.join(map(str, shape))} values ({size:,} bytes)"
    if size == 0:
        raise InputError(f"{path}: empty: {claim}")
    if size > MAX_ARRAY_BYTES:
        raise InputError(f"{path}: {claim}, over the limit of {MAX_ARRAY_BYTES:,} bytes")

    # Memory is taken as the data arrives, never on the header's word.
    data = bytearray()
    while len(data) <= size and (block := stream.read(2**20)):
        data += block
    if len(data) < size:
        raise InputError(f"{path}: truncated: {claim}, but only {len(data):,} bytes follow")
    if len(data) > size:
        raise InputError(f"{path}: {claim}, but more data follows")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _read_header(stream: io.BufferedIOBase, path: str | Path) -> tuple[np.dtype, tuple[int, ...]]:
    def read(layout: str) -> tuple[int, ...]:
        try:
            return struct.unpack(layout, stream.read(struct.calcsize(layout)))
        except struct.error:
            raise InputError(f"{path}: truncated: the file ends within the IDX header") from None

    zeros, code, rank = read(">HBB")
    if zeros != 0 or code not in DTYPES or not 1 <= rank <= MAX_RANK:
        raise InputError(f"{path}: not an IDX file: it starts with {zeros:04x}{code:02x}{rank:02x}")
    return np.dtype(DTYPES[code]), read(f">{rank}I")
