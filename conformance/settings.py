"""What a user has declared about an engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from backcheck.conformance.cases import Case
from backcheck.conformance.conventions import CONVENTIONS


@dataclass(frozen=True)
class Settings:
    # By "reduction" for every operation, or by "mse.reduction" for one.
    conventions: Mapping[str, Any] = field(default_factory=dict)
    sequential: tuple[Case, ...] = ()  # the user's own model
    trainer: Mapping[str, Any] = field(default_factory=dict)
    pytest: Mapping[str, Any] = field(default_factory=dict)

    def convention(self, name: str, op: str) -> Any:
        everywhere = self.conventions.get(name, CONVENTIONS[name].default)
        return self.conventions.get(f"{op}.{name}", everywhere)

    def declaring(self, choices: Mapping[str, Any]) -> "Settings":
        """With these choices for every operation, whatever was declared for single ones."""
        kept = {k: v for k, v in self.conventions.items() if k.rpartition(".")[2] not in choices}
        return replace(self, conventions={**kept, **choices})
