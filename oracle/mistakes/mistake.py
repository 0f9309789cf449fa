"""A wrong formula, with the sentence that names it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from backcheck.oracle.evaluate import taking_known
from backcheck.oracle.names import Name

Function = Callable[..., Any]


class Given:
    """What a formula may use: each argument of the operation, and `dy`, as attributes."""

    def __init__(self, op: str, reference: Function, arguments: Mapping[str, Any]) -> None:
        known = inspect.signature(reference).parameters.values()
        self.op, self.reference = op, reference
        self.arguments = {p.name: p.default for p in known if p.default is not p.empty}
        self.arguments |= arguments

    def __getattr__(self, name: str) -> Any:
        if name not in self.arguments:
            raise AttributeError(name)
        return self.arguments[name]

    def right(self, **changed: Any) -> Any:
        """The right output, for these arguments or changed ones."""
        return taking_known(self.reference)(**{**self.arguments, **changed})

    @property
    def y(self) -> Tensor:
        return self.right()

    def grad(self, name: str, formula: "Formula | None" = None, **changed: Any) -> Tensor:
        """The gradient of the operation, or of another formula, for the argument `name`."""
        arguments = {**self.arguments, **changed}
        with torch.enable_grad():
            leaf = arguments[name] = arguments[name].detach().requires_grad_()
            given = Given(self.op, self.reference, arguments)
            y = formula(given) if formula else given.y
            return torch.autograd.grad(y, leaf, given.dy, materialize_grads=True)[0]


Formula = Callable[[Given], Any]


@dataclass(frozen=True)
class Mistake:
    cause: str
    is_forward: bool
    output: Formula | None = None  # autograd gives its gradients
    # Results that are worked out directly: `grad.x`, `running_var`, ...
    tensors: Mapping[Name, Formula] = field(default_factory=dict)

    def function(self, op: str, reference: Function) -> Function:
        """The operation with this mistake in it, to stand in for the right one in a model."""
        if formula := self.output:
            return lambda **arguments: formula(Given(op, reference, arguments))

        def with_wrong_gradients(**arguments: Any) -> Tensor:
            upstream: dict[str, Tensor] = {}
            own = dict(arguments)
            for tensor, formula in self.tensors.items():
                name = tensor.of
                if tensor.kind == "grad" and own.get(name) is not None and own[name].requires_grad:
                    own[name] = own[name].view_as(own[name])
                    own[name].register_hook(
                        lambda _, f=formula: f(Given(op, reference, arguments | upstream))
                    )
            y = taking_known(reference)(**own)
            y.register_hook(lambda dy: upstream.update(dy=dy))
            return y

        return with_wrong_gradients


def forward(cause: str, output: Formula) -> Mistake:
    return Mistake(cause, True, output)


def backward(cause: str, **gradients: Formula) -> Mistake:
    return Mistake(cause, False, tensors={Name("grad", name): f for name, f in gradients.items()})


def backward_of(cause: str, output: Formula) -> Mistake:
    """Forward is right, and backward is that of another formula."""

    def spliced(c: Given) -> Tensor:
        other = output(c)
        return c.y.detach() + (other - other.detach())

    return Mistake(cause, False, spliced)


def state(cause: str, **tensors: Formula) -> Mistake:
    return Mistake(cause, True, tensors={Name("state", name): f for name, f in tensors.items()})


def singly(mistakes: list[Mistake]) -> Iterator[Mistake]:
    """Each mistake and, if it spoils several gradients, the same in each one alone."""
    for mistake in mistakes:
        yield mistake
        for name, formula in mistake.tensors.items() if len(mistake.tensors) > 1 else ():
            yield replace(mistake, cause=f"in {name}, {mistake.cause}", tensors={name: formula})
