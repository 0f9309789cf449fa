"""What a user has declared about an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from backcheck.conformance.cases.conventions import CONVENTIONS, toml_line
from backcheck.conformance.cases.records import Case, Operation

VARY = ("sizes", "layouts", "values")


@dataclass(frozen=True)
class Settings:
    conventions: Mapping[str, Any] = field(default_factory=dict)
    by_operation: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    own_cases: Mapping[str, Sequence[Case]] = field(default_factory=dict)  # of a built-in model
    references: tuple[Operation, ...] = ()  # the user's own operations
    trainer: Mapping[str, Any] = field(default_factory=dict)
    pytest: Mapping[str, Any] = field(default_factory=dict)
    vary: tuple[str, ...] = VARY
    path: Path | None = None  # of the backcheck.toml that says all this
    unread: tuple[Path, ...] = ()  # others that were found after it
    searched: tuple[Path, ...] = ()  # the folders that were looked in, if none was found

    def declared(self, op: str) -> dict[str, Any]:
        return {**self.conventions, **self.by_operation.get(op, {})}

    def convention(self, name: str, op: str) -> Any:
        return self.declared(op).get(name, CONVENTIONS[name].default)

    def declaring(self, choices: Mapping[str, Any]) -> "Settings":
        """With these choices for every operation, whatever was declared for single ones."""
        kept = {
            op: {name: choice for name, choice in own.items() if name not in choices}
            for op, own in self.by_operation.items()
        }
        return replace(self, conventions={**self.conventions, **choices}, by_operation=kept)

    def notes(self) -> list[str]:
        """What was read, and each line of it that loosens a check."""
        tables = {"": self.conventions} | {f"{op}.": own for op, own in self.by_operation.items()}
        loosening = [
            toml_line(prefix + name, choice)
            for prefix, table in tables.items()
            for name, choice in table.items()
            if CONVENTIONS[name].loosens and choice != CONVENTIONS[name].default
        ]
        notes = [f"settings were read from {self.path}"] if self.path else []
        if self.searched:
            folders = {own.resolve(): str(own) for own in self.searched}.values()
            places = ("the current folder" if own == "." else own for own in folders)
            notes.append(f"no backcheck.toml was found in {' or '.join(places)}")
        notes += [f"{path} was not read; name it with --config" for path in self.unread]
        return notes + [f"declared: {'; '.join(loosening)}"] * bool(loosening)
