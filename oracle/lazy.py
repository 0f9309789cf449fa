"""Torch, and the modules that need it, imported on first use. A run from the cache needs none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "F",
    "edits",
    "evaluate",
    "expect",
    "half_mistakes",
    "mistakes",
    "models",
    "operators",
    "optimizers",
    "torch",
]


class ImportedOnUse:
    def __init__(self, module: str) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.module), name)


if TYPE_CHECKING:
    import torch
    import torch.nn.functional as F

    from backcheck.oracle import (
        edits,
        evaluate,
        expect,
        half_mistakes,
        mistakes,
        models,
        operators,
        optimizers,
    )
else:
    torch, F = ImportedOnUse("torch"), ImportedOnUse("torch.nn.functional")
    edits, evaluate, expect, half_mistakes, mistakes, models, operators, optimizers = (
        ImportedOnUse(f"backcheck.oracle.{name}") for name in __all__[1:-1]
    )
