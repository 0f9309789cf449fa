"""Models as plain data: a list of named layers, each an operation of the catalogue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from backcheck.oracle.names import Shape


@dataclass(frozen=True)
class Node:
    name: str
    op: str  # "residual" adds its input to what its `layers` make of it
    shapes: dict[str, Shape] = field(default_factory=dict)  # of its parameters
    options: dict[str, Any] = field(default_factory=dict)
    layers: tuple["Node", ...] = ()
    owner: str | None = None  # the layer whose parameters it shares
    formula: dict[str, Any] = field(default_factory=dict)  # the conventions that it follows

    def parameter(self, array: str) -> str:
        return f"{self.owner or self.name}.{array}"


def walk(layers: Sequence[Node]) -> Iterator[Node]:
    """Every layer, in the order in which their outputs come into being."""
    for node in layers:
        yield from walk(node.layers)
        yield node


def parameter_shapes(layers: Sequence[Node]) -> dict[str, Shape]:
    return {node.parameter(a): shape for node in walk(layers) for a, shape in node.shapes.items()}


def linear(name: str, inputs: int, outputs: int, bias: bool = True) -> Node:
    return Node(
        name, "linear", {"weight": (outputs, inputs)} | ({"bias": (outputs,)} if bias else {})
    )


def conv(name: str, inputs: int, outputs: int, kernel: Shape, **options: int) -> Node:
    return Node(name, "conv2d", {"weight": (outputs, inputs, *kernel), "bias": (outputs,)}, options)


def norm(name: str, width: int, op: str = "layer_norm", **options: float) -> Node:
    return Node(name, op, {"weight": (width,), "bias": (width,)}, options)


def residual(name: str, *layers: Node) -> Node:
    return Node(name, "residual", layers=layers)


def self_attention(name: str, width: int, heads: int, causal: bool, bias: bool) -> Node:
    shapes: dict[str, Shape] = {f"w{part}": (width, width) for part in "qkvo"}
    shapes |= {f"b{part}": (width,) for part in "qkvo" if bias}
    return Node(name, "multi_head_attention", shapes, {"heads": heads, "causal": causal})


def feed_forward(name: str, width: int, hidden: int, activation: str, bias: bool) -> list[Node]:
    return [
        linear(f"{name}.up", width, hidden, bias),
        Node(f"{name}.activation", activation),
        linear(f"{name}.down", hidden, width, bias),
    ]


def mlp(sizes: Sequence[int], activation: str) -> list[Node]:
    layers = []
    for i in range(len(sizes) - 1):
        layers += [linear(str(2 * i), sizes[i], sizes[i + 1]), Node(str(2 * i + 1), activation)]
    return layers[:-1]


def decoder(
    vocab: int,
    context: int,
    blocks: int,
    width: int,
    heads: int,
    hidden: int,
    positions: str,
    activation: str,
    bias: bool,
    tied: bool,
) -> list[Node]:
    layers = [Node("embedding", "embedding", {"weight": (vocab, width)})]
    if positions == "learned":
        layers.append(Node("positions", "learned_positions", {"weight": (context, width)}))
    elif positions == "sinusoidal":
        layers.append(Node("positions", "add_positions"))
    for i in range(blocks):
        first, second = f"blocks.{i}.attention", f"blocks.{i}.mlp"
        attend = self_attention(f"{first}.heads", width, heads, causal=True, bias=bias)
        expand = feed_forward(second, width, hidden, activation, bias)
        layers.append(residual(first, norm(f"{first}.norm", width), attend))
        layers.append(residual(second, norm(f"{second}.norm", width), *expand))
    head = Node("head", "linear", {"weight": (vocab, width)}, owner="embedding" if tied else None)
    return [*layers, norm("norm", width), head]


def encoder(blocks: int, width: int, heads: int, hidden: int) -> list[Node]:
    layers = [Node("positions", "add_positions")]
    for i in range(blocks):
        first, second = f"blocks.{i}.attention", f"blocks.{i}.mlp"
        layers += [
            residual(
                first, self_attention(f"{first}.heads", width, heads, causal=False, bias=False)
            ),
            norm(f"{first}_norm", width),
            residual(second, *feed_forward(second, width, hidden, "relu", bias=True)),
            norm(f"{second}_norm", width),
        ]
    return [*layers, Node("pool", "mean_pool"), linear("head", width, 1)]
