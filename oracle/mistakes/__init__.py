"""The classic wrong formulas of each operation, for the diagnosis to try against the numbers."""

from backcheck.oracle.mistakes import (
    activations,
    attention,
    dense,
    losses,
    norms,
    optimizers,
    recurrent,
    training,
    windows,
)
from backcheck.oracle.mistakes.mistake import Given, Mistake, singly

__all__ = ["MISTAKES", "Given", "Mistake", "optimizers", "singly"]

MISTAKES: dict[str, list[Mistake]] = {
    op: mistakes
    for family in (activations, attention, dense, losses, norms, recurrent, training, windows)
    for op, mistakes in family.MISTAKES.items()
}
