"""Initial weights that expose bugs, and the layout of weights.bin."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from backcheck.oracle.architectures import Node, parameter_shapes, walk
from backcheck.oracle.names import Shape

# name: what it is, and what it is there to expose
STYLES = {
    "pytorch": "PyTorch's default scales",
    "small": "σ = 0.02, where a norm's eps and the embedding's gradient count",
    "sharp": "Q, K and V three times larger, where the gradients of attention count",
}


def draw_weights(
    layers: Sequence[Node], style: str, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """float32 values, so that every engine and weights.bin hold them exactly."""
    weights = {}
    for node in walk(layers):
        for array, shape in node.shapes.items():
            if node.owner is None:
                weights[node.parameter(array)] = _draw(node.op, array, shape, style, rng)
    for node in walk(layers):
        if node.owner and style != "small":  # as a head, a table of σ = 1 would saturate softmax
            weights[node.parameter("weight")] /= math.sqrt(node.shapes["weight"][1])
    return {name: values.astype(np.float32) for name, values in weights.items()}


def _draw(
    op: str, array: str, shape: tuple[int, ...], style: str, rng: np.random.Generator
) -> np.ndarray:
    if len(shape) == 1:  # scales of one and biases of zero would hide the terms that they are in
        return rng.uniform(0.5, 1.5, shape) if array == "weight" else rng.normal(0, 0.1, shape)
    if style == "small":
        return rng.normal(0, 0.02, shape)
    if op in ("embedding", "learned_positions"):
        return rng.normal(0, 1, shape)
    gain = 3 if style == "sharp" and array in ("wq", "wk", "wv") else 1
    return gain * rng.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:]))


def _file_order(layers: Sequence[Node]) -> Iterator[tuple[str, slice]]:
    """A decoder's (parameter, rows) in the order of weights.bin; absent ones are skipped later."""
    whole = slice(None)
    yield from (("embedding.weight", whole), ("positions.weight", whole))
    for node in walk(layers):
        if node.op != "multi_head_attention":
            continue
        block = node.name.removesuffix(".attention.heads")
        size = node.shapes["wq"][0] // node.options["heads"]
        for head in range(node.options["heads"]):
            rows = slice(head * size, (head + 1) * size)
            yield from ((f"{node.name}.w{part}", rows) for part in "qkv")
        rest = ["attention.heads.wo", "mlp.up.weight", "mlp.down.weight"]
        rest += ["attention.norm.weight", "attention.norm.bias", "mlp.norm.weight", "mlp.norm.bias"]
        rest += [*(f"attention.heads.b{part}" for part in "qkvo"), "mlp.up.bias", "mlp.down.bias"]
        yield from ((f"{block}.{name}", whole) for name in rest)
    yield from (("norm.weight", whole), ("norm.bias", whole), ("head.weight", whole))


@dataclass(frozen=True)
class FileLayout:
    """Of a file of little-endian floats with no header, such as weights.bin."""

    shapes: Mapping[str, Shape]
    order: Sequence[tuple[str, slice]]  # a tensor, and which of its rows come next

    @classmethod
    def whole(cls, shapes: Mapping[str, Shape]) -> "FileLayout":
        return cls(shapes, [(name, slice(None)) for name in shapes])

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def only(self, names: Container[str]) -> "FileLayout":
        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        return FileLayout(shapes, [piece for piece in self.order if piece[0] in names])

    def labelled(self) -> Iterator[tuple[str, Shape]]:
        for name, rows in self.order:
            if rows.stop is None:
                yield name, self.shapes[name]
            else:
                shape = (rows.stop - rows.start, *self.shapes[name][1:])
                yield f"{name}[{rows.start}:{rows.stop}]", shape

    def to_bytes(self, tensors: Mapping[str, np.ndarray]) -> bytes:
        pieces = (np.atleast_1d(tensors[name])[rows] for name, rows in self.order)
        return b"".join(piece.astype("<f4").tobytes() for piece in pieces)

    def split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        tensors = {name: np.empty(shape, values.dtype) for name, shape in self.shapes.items()}
        start = 0
        for name, rows in self.order:
            piece = np.atleast_1d(tensors[name])[rows]
            piece[...] = values[start : start + piece.size].reshape(piece.shape)
            start += piece.size
        return tensors


def decoder_layout(layers: Sequence[Node]) -> FileLayout:
    shapes = parameter_shapes(layers)
    return FileLayout(shapes, list(_file_order(layers))).only(shapes)
