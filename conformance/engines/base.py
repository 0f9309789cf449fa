"""What every engine is to the harness: it says what it supports, and answers calls."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from backcheck.conformance.cases.changes import Strides
from backcheck.oracle.names import Name, Shape, Tensors

PLAIN_CALL = "plain."  # before the name of an output from a further call, with no differentiation


@dataclass(frozen=True)
class Call:
    op: str
    form: str
    dtype: str
    arrays: Tensors
    options: Mapping[str, Any]
    shapes: Mapping[Name, Shape]  # of the tensors that are wanted back
    steps: int = 0
    strides: Mapping[Name, Strides] = field(default_factory=dict)  # where not contiguous
    memory: str | None = None  # one of `changes.MEMORY`
    skip_backward: bool = False
    opt_in: Sequence[str] = ()  # the options that are only for a function that names them

    def header(self) -> dict[str, Any]:
        """All but the arrays, as the driver reads it."""
        header = {name: value for name, value in vars(self).items() if name != "arrays"}
        return header | {"shapes": list(self.shapes.items()), "strides": list(self.strides.items())}


@dataclass(frozen=True)
class Signature:
    """What one of an engine's functions declares."""

    takes: Sequence[str]
    requires: Sequence[str] = ()  # those without a default
    takes_any: bool = False
    arrays_by_name: bool = True  # a program finds its arrays in the request, and lists only options
    is_own: bool = True  # it is a function that the user wrote, and no class or library's

    def accepts(self, name: str, opt_in: Sequence[str] = ()) -> bool:
        return name in self.takes or (self.takes_any and name not in opt_in)


@dataclass(frozen=True)
class Reply:
    tensors: Mapping[str, np.ndarray]  # by the engine's own spelling
    forward_only: bool = False
    changed: Sequence[str] = ()  # the inputs that it wrote into
    # For a tensor that came as text or in a narrower type: the size of its last digit.
    precision: Mapping[str, np.ndarray] = field(default_factory=dict)
    strict_dtypes: bool = False  # its library never widens a type by accident
    filled: bool = False  # a program's output buffers started as NaN

    def named(self, names: Iterable[Name]) -> Tensors:
        return {name: self.tensors[str(name)] for name in names if str(name) in self.tensors}


class Unsupported(Exception):
    pass


class EngineError(Exception):
    def __init__(
        self,
        message: str,
        output: str = "",
        *,
        raised: bool = False,
        exited: bool = False,
        hung: bool = False,
        in_backward: bool = False,
    ) -> None:
        super().__init__(message)
        self.output = output  # the engine's own traceback or the end of what it printed
        self.raised = raised  # it turned the input down by itself, and is still well
        self.exited = exited  # it stopped on purpose, as after a failed assertion
        self.hung = hung
        self.in_backward = in_backward


class Engine(ABC):
    name: str
    command: str = ""  # that checks it again
    cannot_express: frozenset[str] = frozenset()  # kinds of `Change` that cannot be handed to it

    @abstractmethod
    def signatures(self) -> dict[str, Signature]:
        """Every function that the engine offers, by name."""

    @abstractmethod
    def run(self, calls: Sequence[Call]) -> list[Reply]:
        """Make the calls in order, in one process. Raises Unsupported or EngineError."""

    def keep(self, case_id: str, calls: Sequence[Call]) -> str | None:
        """Store a failing case, and return the command that replays it under a debugger."""
        return None

    def close(self) -> None:  # noqa: B027 (most engines hold nothing)
        """End whatever the engine has started."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read_answer(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> Reply:
    """From what `driver.answer` returns."""
    if "unsupported" in header:
        raise Unsupported(header["unsupported"])
    if "error" in header:
        flags = {name: header[name] for name in ("raised", "in_backward")}
        raise EngineError(header["error"], header["traceback"], **flags)
    return Reply(tensors, header["forward_only"], header["changed"])
