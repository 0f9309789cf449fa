"""A user's module with a loss and an optimizer: a whole model, like those of the catalogue."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from backcheck.common.errors import InputError, first_line
from backcheck.conformance.cases.changes import Change
from backcheck.conformance.cases.records import Case
from backcheck.conformance.cases.settings import VARY
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.config import training
from backcheck.conformance.config.values import as_table, typed_table
from backcheck.conformance.references.arguments import Arguments, own_random_state
from backcheck.conformance.references.inspection import first_values, user_operation
from backcheck.conformance.references.operation import UserOperation
from backcheck.oracle import evaluate
from backcheck.oracle.models import TARGETS, Model
from backcheck.oracle.names import LOSS, Name
from backcheck.oracle.taps import Taps


@dataclass(frozen=True, eq=False, kw_only=True)
class UserModel(UserOperation):
    """Its last argument is `targets`, which goes to the loss and not to the module."""

    loss: Callable[[Any, Tensor], Tensor]

    def arguments_of_reference(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return arguments[:-1]

    def model(self, options: Mapping[str, Any], taps: Iterable[Name]) -> Model:
        return ModuleModel(self, options, [name.of for name in taps])


@dataclass
class ModuleModel(Model):
    operation: UserModel
    options: Mapping[str, Any]
    tapped: Sequence[str] = ()

    def output(self, given: dict[Name, Tensor], taps: Taps | None) -> Any:
        return self.operation.result(given, self.options, self.tapped if taps else (), taps)

    def loss_of(self, y: Any, targets: Tensor) -> Tensor:
        return self.operation.loss(y, targets).reshape(())

    def learning(self, names: Sequence[Name]) -> list[Name]:
        return [name for name in self.operation.leaves if name.kind == "param"]

    def typed(
        self, dtype: str, given: dict[Name, Tensor]
    ) -> contextlib.AbstractContextManager[Any]:
        storage = self.operation.dtype
        types = evaluate.in_float64(storage) if dtype == "float64" else evaluate.as_written(storage)
        types.adopt(list(given.values()))
        return types


def operation_of(
    name: str,
    reference: Any,
    example: Any,
    backward: bool,
    train: Any,
    vary: Sequence[str] = VARY,
    shared: Mapping[str, torch.dtype] | None = None,
) -> UserOperation:
    """A model if there is a table `train`, and otherwise a layer or a function."""
    if train is None:
        return user_operation(name, reference, example, backward, vary, shared)
    if not backward:
        raise InputError("`train` needs a backward pass; leave out one of the two")
    if not isinstance(reference, nn.Module):
        raise TypeError("`train` needs a module as the reference, since it trains its parameters")
    loss, values = _training(train)
    with own_random_state(0):
        whole = first_values(example)
    if not isinstance(whole, tuple | list) or len(whole) < 2:
        raise TypeError("with `train`, the example is the module's arguments and then the targets")
    layer = user_operation(name, reference, whole[:-1], True, (), shared)
    names = (*layer.arguments.names, TARGETS.of)
    if TARGETS.of in layer.arguments.names:
        raise InputError("with `train`, the module cannot have an argument called targets")
    if not any(own.kind == "param" for own in layer.leaves):
        raise InputError("`train` needs a module with parameters that learn")
    arguments = Arguments.named(names, whole)
    drawn = arguments.drawn(whole)
    if TARGETS not in drawn.arrays:
        raise TypeError("with `train`, the last item of the example must be one array of targets")

    steps = values.pop("steps")
    cases = [Case("gradients"), *[Case("curve", {"steps": steps})] * bool(steps)]
    if "values" in vary and layer.has_constant_parameters:
        cases.append(Case("perturbed-gradients", change=Change("perturbed")))
    own: dict[str, Any] = {
        "form": "model",
        "cases": cases,
        "arguments": arguments,
        "example": drawn,
        "updated": (),
    }
    own["options"] = {**drawn.options, **values}
    model = UserModel(**vars(layer) | own, loss=loss)
    _require_a_loss(model)
    return replace(model, further_arguments=("params",))


def _training(train: Any) -> tuple[Callable[[Any, Tensor], Tensor], dict[str, Any]]:
    table = as_table("train", train)
    own = table.pop("loss") if callable(table.get("loss")) else None
    keys = training.KEYS | {"loss": "cross_entropy"}
    values = training.DEFAULTS | typed_table("train", table, keys, training.CHOICES)
    stock = CATALOGUE[values.pop("loss", "cross_entropy")].reference
    training.check_training("train", values)

    def of_first_output(result: Any, targets: Tensor) -> Any:
        return stock(next(iter(evaluate.named_outputs(result).values())), targets)

    return own or of_first_output, values


def _require_a_loss(model: UserModel) -> None:
    arrays = model.example.arrays | model.params
    computation = ModuleModel(model, model.options).computation(arrays)
    try:
        results = evaluate.run(computation, arrays, evaluate.as_written(model.dtype))
    except Exception as error:
        raise InputError(f"the loss gives no single number: {first_line(error)}") from error
    if results.keys() == {LOSS}:
        raise InputError("the loss does not depend on the module's parameters")
