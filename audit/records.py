"""What a known bug is made of."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal
from unittest import mock

from backcheck.audit.subject import Check

Kind = Literal["numerical", "behavioural", "feature", "packaging"]


class Broken(Exception):
    """A behavioural check has failed, in this one aspect."""

    def __init__(self, aspect: str, message: str) -> None:
        super().__init__(message)
        self.aspect = aspect


def require(condition: object, aspect: str, message: str) -> None:
    if not condition:
        raise Broken(aspect, message)


def raises(error: type[Exception], action: Callable[[], object]) -> bool:
    try:
        action()
    except error:
        return True
    return False


@dataclass(frozen=True)
class Patch:
    owner: Any
    name: str
    replace: Callable[[Any], Any]  # from the right attribute to the wrong one


def instead_of(owner: Any, name: str) -> Callable[[Callable[..., Any]], Patch]:
    """Makes a function replace `owner.name`. Its first argument is the right one."""

    def patch(wrong: Callable[..., Any]) -> Patch:
        def replace(right: Any) -> Any:
            return functools.wraps(right)(lambda *args, **named: wrong(right, *args, **named))

        return Patch(owner, name, replace)

    return patch


@contextmanager
def put_back(patches: Sequence[Patch]) -> Iterator[None]:
    """A module's function is replaced in each module of the engine that has imported it."""
    engine = [own for name, own in sys.modules.items() if name.startswith("backcheck.impl")]
    with ExitStack() as stack:
        for patch in patches:
            right, owners = getattr(patch.owner, patch.name), [patch.owner]
            if isinstance(patch.owner, ModuleType):
                owners = [own for own in engine if vars(own).get(patch.name) is right]
            wrong = patch.replace(right)
            for owner in owners:
                stack.enter_context(mock.patch.object(owner, patch.name, wrong))
        yield


@dataclass(frozen=True)
class Fault:
    """An audit item's bug, in the built-in engine."""

    patches: Sequence[Patch]
    words: str  # that the item's failure must have in it
    stand_in: str | None = None  # for a missing feature: the wrong implementation that is put in


@dataclass(frozen=True)
class Item:
    number: int
    kind: Kind
    wrong: str
    check: Check  # of any engine
    faults: Sequence[Fault] = ()
    not_put_back: str | None = None  # why it has no fault
    operations: tuple[str, ...] = ()  # of the catalogue, whose worst error is reported
    behaviour: Callable[[], None] | None = None  # a further check, of the built-in engine alone


@dataclass(frozen=True)
class Bug:
    """One beyond the 23 items. It is checked on the built-in engine alone."""

    key: str
    kind: Kind
    wrong: str
    fault: Sequence[Patch]
    shows_in: str  # the first wrong tensor, or the broken aspect, when the fault is in
    cases: tuple[str, ...] = ()  # of the catalogue: `linear/square`, or `linear` for all
    behaviour: Callable[[], None] | None = None
    cause: str | None = None  # words that a right diagnosis has in it
