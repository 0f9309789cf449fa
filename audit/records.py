"""What a known bug is made of."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal
from unittest import mock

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


@dataclass(frozen=True)
class Bug:
    key: int | str  # an audit item's number, or a name
    kind: Kind
    wrong: str
    fault: Sequence[Patch]
    shows_in: str  # the first wrong tensor, or the broken aspect, when the fault is in
    cases: tuple[str, ...] = ()  # of the catalogue: `linear/square`, or `linear` for all
    behaviour: Callable[[], None] | None = None
    cause: str | None = None  # words that a right diagnosis has in it
    stand_in: str | None = None  # for a missing feature: the wrong implementation that is injected

    @property
    def label(self) -> str:
        return f"item {self.key}" if isinstance(self.key, int) else self.key

    @contextmanager
    def put_back(self) -> Iterator[None]:
        with ExitStack() as stack:
            for patch in self.fault:
                wrong = patch.replace(getattr(patch.owner, patch.name))
                stack.enter_context(mock.patch.object(patch.owner, patch.name, wrong))
            yield
