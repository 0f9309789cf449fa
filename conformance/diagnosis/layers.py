"""Finds each layer of a model that is wrong by itself, and none that only inherits an error."""

from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.names import OUTPUT, Name

GRAD_X = Name("grad", "x")


def layer_of(name: Name) -> tuple[str, Name]:
    """The layer that gives this tensor, and what the layer itself would call it."""
    if name.kind == "grad":
        layer, _, array = name.of.rpartition(".")
        return layer, Name("grad", array)
    return (
        (name.of or "loss", GRAD_X) if name.kind == "layer_grad" else (name.of or name.kind, OUTPUT)
    )


def wrong_layers(observation: Observation) -> tuple[list[Name], str | None]:
    """The first wrong tensor of each, and what is left in doubt where taps are missing."""
    if observation.layers is None:
        return [], None
    expected, got = observation.layers.expected, observation.layers.got
    wrong = [measure.name for measure in observation.layers.measures if not measure.passed]
    forward = [name for name in wrong if name.kind not in ("grad", "layer_grad")]
    backward = [name for name in wrong if name not in forward]
    missing = {
        kind: [n for n in expected if n.kind == kind and n not in got]
        for kind in ("activation", "layer_grad")
    }
    lacks_gradients = missing["layer_grad"] not in (
        [],
        [n for n in expected if n.kind == "layer_grad"][-1:],
    )
    if lacks_gradients:  # every gradient behind a wrong one inherits its error
        backward = [] if forward else backward[:1]
    first: dict[str, Name] = {}
    for name in forward + backward:
        first.setdefault(layer_of(name)[0], name)
    in_doubt = (forward and missing["activation"]) or (backward and lacks_gradients)
    doubt = (
        "not every layer is tapped: the fault may lie in an untapped one just before"
        if in_doubt
        else None
    )
    return list(first.values()), doubt


def first_wrong_gradient(observation: Observation) -> str | None:
    gradients = [own for own in observation.finding.measures if own.name.kind == "grad"]
    wrong = [own.name.of for own in gradients if not own.passed]
    if not wrong or observation.finding.wrong[0].name.kind != "grad":
        return None
    count = f"{len(wrong)} of {len(gradients)} gradients are wrong"
    return f"{count}; going backward, the first is that of {wrong[0]}"
