"""Every operation that can be checked, in the order in which they are run."""

from backcheck.conformance.cases.records import Operation
from backcheck.conformance.catalogue import (
    activations,
    attention,
    dense,
    losses,
    models,
    norms,
    training,
    windows,
)

CATALOGUE: dict[str, Operation] = {
    operation.name: operation
    for family in (dense, activations, norms, windows, attention, losses, training, models)
    for operation in family.OPERATIONS
}
