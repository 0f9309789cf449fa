"""Every operation that can be checked, in the order in which they are run."""

from backcheck.conformance.cases.records import Operation
from backcheck.conformance.catalogue import (
    activations,
    attention,
    convolutions,
    dense,
    losses,
    models,
    norms,
    recurrent,
    training,
    windows,
)

FAMILIES = (
    *(dense, activations, norms, convolutions, windows, attention, recurrent),
    *(losses, training, models),
)
CATALOGUE: dict[str, Operation] = {
    operation.name: operation for family in FAMILIES for operation in family.OPERATIONS
}
