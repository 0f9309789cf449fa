"""Reads the file that `references` names."""

import contextlib
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from backcheck.common.errors import InputError
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.engines.driver import describe
from backcheck.conformance.references.arguments import own_random_state
from backcheck.conformance.references.model import operation_of

HARNESS = True  # marks this file's frames for `describe`
RESERVED = ("dy", "output", "params", "tap", "steps")  # an engine could not tell these apart


def load_references(path: Path) -> tuple[Operation, ...]:
    """Each function or module in it that is marked with `backcheck.reference`."""
    if not path.is_file():
        raise InputError(f"references: {path}: no such file")
    module = sys.modules["backcheck_references"] = ModuleType("backcheck_references")
    module.__file__ = str(path.absolute())
    if str(path.parent.absolute()) not in sys.path:
        sys.path.append(str(path.parent.absolute()))
    try:
        # Seeded, so that a module and an example that it draws are the same in each run.
        with contextlib.redirect_stdout(sys.stderr), own_random_state(0):
            exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        described = describe(error)
        refusal = InputError(f"cannot load {path}: {described['error']}")
        refusal.add_note(described["traceback"])
        raise refusal from None
    marked = {
        name: own
        for name, own in vars(module).items()
        if "backcheck_example" in getattr(own, "__dict__", {})
    }
    if not marked:
        raise InputError(f"{path}: nothing in it is marked with @backcheck.reference(example)")
    return tuple(_operation(path, name, own) for name, own in marked.items())


def _operation(path: Path, name: str, reference: Any) -> Operation:
    try:
        operation = operation_of(name, reference, **vars(reference)["backcheck_example"])
        if taken := [own for own in operation.arguments.names if own in RESERVED]:
            raise InputError(f"an argument cannot be called {taken[0]}")
        if "__" in name or not name.isascii():
            raise InputError("its name must be ASCII, with no double underscore")
        json.dumps(operation.example.options)  # as they go to the engine
    except (InputError, TypeError) as error:
        raise InputError(f"{path}: {name}: {error}") from None
    return operation
