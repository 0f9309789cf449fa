"""What every engine is to the harness: it says what it supports, and answers calls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from backcheck.conformance.draws import Shape
from backcheck.conformance.judge import Tensors


@dataclass(frozen=True)
class Call:
    op: str
    form: str
    dtype: str
    arrays: Tensors
    options: Mapping[str, Any]
    shapes: Mapping[str, Shape]  # of the tensors that are wanted back
    state: Sequence[str]  # arrays that the engine updates in place
    steps: int

    def header(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "arrays"}


@dataclass(frozen=True)
class Signature:
    """What one of an engine's functions declares."""

    takes: Sequence[str]
    requires: Sequence[str] = ()  # those without a default
    takes_any: bool = False
    arrays_by_name: bool = (
        True  # a program finds its arrays in the request, and declares only options
    )


@dataclass(frozen=True)
class Reply:
    tensors: Tensors  # with `changed.NAME` for each input that the engine wrote into
    forward_only: bool = False
    # For a tensor that came as text or in a narrower type: the size of its last digit.
    precision: Mapping[str, np.ndarray] = field(default_factory=dict)


class Unsupported(Exception):
    pass


class EngineError(Exception):
    def __init__(self, message: str, output: str = "", *, raised: bool = False, hung: bool = False):
        super().__init__(message)
        self.output = output  # the engine's own traceback or the end of what it printed
        self.raised = raised  # it turned the input down by itself, and is still well
        self.hung = hung


class Engine(ABC):
    name: str
    command: str  # the words after `backcheck check` that select it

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


def read_answer(header: Mapping[str, Any], tensors: Tensors) -> Reply:
    """From what `driver.answer` returns."""
    if "unsupported" in header:
        raise Unsupported(header["unsupported"])
    if "error" in header:
        raise EngineError(header["error"], header["traceback"], raised=header["raised"])
    return Reply(tensors, header["forward_only"])
