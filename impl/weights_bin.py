"""The reference trainer's weights.bin: a decoder's parameters as bare little-endian float32."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.impl.arrays import Array
from backcheck.impl.models.decoder import Decoder

STORED = np.dtype("<f4")
BLOCK_ORDER = (
    "attention.heads.out.weight",
    "mlp.up.weight",
    "mlp.down.weight",
    "attention.norm.weight",
    "attention.norm.bias",
    "mlp.norm.weight",
    "mlp.norm.bias",
    "attention.heads.qkv.bias",
    "attention.heads.out.bias",
    "mlp.up.bias",
    "mlp.down.bias",
)


def save_weights_bin(decoder: Decoder, path: str | os.PathLike[str]) -> None:
    write_atomically(path, b"".join(view.astype(STORED).tobytes() for view in _layout(decoder)))


def load_weights_bin(decoder: Decoder, path: str | os.PathLike[str]) -> None:
    views = list(_layout(decoder))
    expected = sum(view.size for view in views) * STORED.itemsize
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size != expected:
                raise InputError(f"{path} has {size:,} bytes, but this decoder needs {expected:,}")
            for view in views:
                view[...] = np.fromfile(file, STORED, view.size).reshape(view.shape)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _layout(decoder: Decoder) -> Iterator[Array]:
    """Views of the parameters in file order. Those that this decoder lacks are left out."""
    config, params = decoder.config, decoder.named_parameters()
    if config.kv_heads not in (None, config.heads):
        raise InputError("weights.bin has no layout for fewer key/value heads than heads")

    def present(*names: str) -> list[Array]:
        return [params[name].data for name in names if name in params]

    yield from present("embedding.weight", "positions.weight")
    for index in range(config.layers):
        # The file has q, k and v of the first head, then those of the second, and so on.
        qkv = params[f"blocks.{index}.attention.heads.qkv.weight"].data
        yield qkv.reshape(3, config.heads, -1).swapaxes(0, 1)
        yield from present(*(f"blocks.{index}.{name}" for name in BLOCK_ORDER))
    yield from present("norm.weight", "norm.bias", "head.weight")
