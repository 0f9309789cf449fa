"""The kernel that is given to `backcheck.check`, on torch tensors, JAX arrays or NumPy arrays."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from backcheck.conformance.cases.changes import LAYOUTS
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines import driver
from backcheck.conformance.engines.base import PLAIN_CALL, Call, Reply, Signature
from backcheck.conformance.engines.in_process import InProcessEngine
from backcheck.conformance.references import modules
from backcheck.conformance.references.operation import UserOperation
from backcheck.oracle.evaluate import arguments_in, named_outputs, to_numpy, to_torch, uncompiled
from backcheck.oracle.models import TARGETS
from backcheck.oracle.names import Name
from backcheck.oracle.operators import OperatorMode, name_of
from backcheck.oracle.optimizers import build_optimizer
from backcheck.oracle.taps import Taps

HARNESS = True  # marks this file's frames for `driver.describe`
MOST_COMPILES = 32


class KernelEngine(InProcessEngine):
    def __init__(self, kernel: Callable[..., Any], operation: UserOperation) -> None:
        super().__init__(operation.name, {operation.name: kernel})
        self.operation, library = operation, operation.arguments.library
        runs = {"torch": TorchRun, "jax": JaxRun, "numpy": NumpyRun}
        self.run_class = type("Run", (runs[library],), {"operation": operation})
        if library == "jax":  # its arrays have no strides, and nothing can write into them
            self.cannot_express = frozenset([*LAYOUTS, "dirty-buffers"])

    def signatures(self) -> dict[str, Signature]:
        return {self.operation.name: Signature((), takes_any=True)}

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        """A kernel with no backward has every gradient missing."""
        strict = self.operation.arguments.library != "numpy"
        return [
            replace(own, forward_only=False, strict_dtypes=strict) for own in super().run(calls)
        ]


def example_of(operation: UserOperation, call: Call) -> tuple[Any, ...]:
    """The arguments that the kernel gets in this call."""
    runs = {"torch": TorchRun, "jax": JaxRun, "numpy": NumpyRun}
    run = runs[operation.arguments.library](call.header(), call.arrays)
    run.operation = operation
    return run.positional(
        {Name(*name): run.handed(Name(*name)) for name in run.arrays if name[0] == "input"}
    )


class NumpyRun(driver.Run):
    operation: UserOperation

    def positional(self, given: Mapping[Name, Any]) -> tuple[Any, ...]:
        return self.operation.arguments.positional({**self.call["options"], **arguments_in(given)})

    def wanted(self) -> list[Name]:
        """The arrays that get a gradient."""
        return [
            n
            for n in self.arrays
            if n.kind in ("input", "param") and n.as_kind("grad") in self.shapes
        ]

    def forward(self, function: Any) -> tuple[Any, Any]:
        offered = {"params": self.given("param"), "tap": self.tap} if self.operation.params else {}
        further = {
            name: offered[name] for name in driver.signature(function)["takes"] if name in offered
        }
        return self.split(function(*self.positional(self.arrays), **further))

    def note_changes(self, may_change: str = "") -> None:
        super().note_changes()


class InterleavedRun(NumpyRun):
    """Autograd runs many forward passes before any backward pass, and keeps all their results."""

    def layer(self, function: Any) -> None:
        output, backward = self.forward(function)
        other = self.with_other_values() if self.call["memory"] == "second-call" else None
        pending = other.forward(function) if other else None
        self.record_outputs(output)
        grads = self.gradients(output, backward)
        if other and pending:
            other.gradients(*pending)
        for name, grad in grads.items():
            self.record(name, grad)
        self.note_changes()

    function = layer

    def record_outputs(self, outputs: Mapping[Name, Any]) -> None:
        for name, value in outputs.items():
            self.record(str(name), value)

    def upstream(self, output: Any, kind: str, key: str = "") -> Any:
        """For each output of the right shape."""
        pairs = ((name, name.as_kind("dy")) for name in output)
        return {
            name: self.handed(dy)
            for name, dy in pairs
            if dy in self.arrays and self.arrays[dy].shape == tuple(output[name].shape)
        }


class Handed(torch.autograd.Function):
    """Gives the kernel a tensor with exactly the strides that we chose, and takes its gradient."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor, tensors: list[Tensor]) -> Tensor:
        ctx.set_materialize_grads(False)
        return tensors[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        return gradient, None


class DirtyAllocations(OperatorMode):
    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if "empty" in name_of(func) and result.is_floating_point():
            result.fill_(torch.nan)
        return result


def _never_falling_back() -> contextlib.AbstractContextManager[Any]:
    """Past its limit, `torch.compile` runs the eager code, whose pass would say nothing."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    return torch._dynamo.config.patch(
        recompile_limit=MOST_COMPILES, fail_on_recompile_limit_hit=True
    )


class TorchRun(InterleavedRun):
    def __init__(self, call: Mapping[str, Any], arrays: Mapping[Any, np.ndarray]) -> None:
        super().__init__(call, arrays)
        self.storages: dict[Name, Tensor] = {}
        self.device: Any = None

    def handed(self, name: Name) -> Any:
        if self.operation.arguments.libraries.get(name.of) == "numpy" and name.kind == "input":
            return self.arrays[name]
        device = (
            self.operation.arguments.devices.get(name.of) if name.kind == "input" else self.device
        )
        storage = self.storages[name] = to_torch(self.buffers[name]).to(device, copy=True)
        offset, steps = self.strides.get(name, (0, storage.stride()))
        shape = self.arrays[name].shape
        return storage.new_empty(0).set_(storage.untyped_storage(), offset, shape, steps)

    def forward(self, function: Any) -> tuple[Any, Any]:
        own = modules.weights_of(function) if isinstance(function, nn.Module) else {}
        self.device = next((tensor.device for tensor in own.values()), None)
        given = {
            n: self.handed(n)
            for n in self.arrays
            if n.kind == "input" or (n.kind == "param" and own)
        }
        leaves = {
            n: given[n].detach().requires_grad_()
            for n in self.wanted()
            if isinstance(given.get(n), Tensor)
        }
        for name, leaf in leaves.items():
            given[name] = leaf if name.kind == "param" else Handed.apply(leaf, [given[name]])
        taps = Taps({})
        if isinstance(function, nn.Module):
            result = self._result_of_module(function, given, taps)
        else:
            result = function(*self.positional(given))
        outputs = named_outputs(result)
        self.record_outputs(taps.forward)
        self.device = next((tensor.device for tensor in outputs.values()), None)

        def backward(upstream: dict[Name, Tensor]) -> dict[str, Tensor | None]:
            ends = [name for name in upstream if outputs[name].requires_grad]
            if not (ends and leaves):
                return {}
            dys = [upstream[name] for name in ends]
            found = torch.autograd.grad(
                [outputs[name] for name in ends], [*leaves.values()], dys, allow_unused=True
            )
            grads = {name.as_kind("grad"): grad for name, grad in zip(leaves, found, strict=True)}
            return {str(name): grad for name, grad in taps.in_backward_order(grads).items()}

        return outputs, backward

    def model(self, function: Any) -> None:
        is_module = isinstance(function, nn.Module)
        super().model(functools.partial(self._training, function) if is_module else function)

    def _training(self, module: nn.Module, **options: Any) -> Callable[..., dict[str, Any]]:
        """A module brings no optimizer, so PyTorch's trains it."""
        model = self.operation.model(options, ())
        device = next(module.parameters()).device
        params = {Name("param", n): t.to(device) for n, t in options.pop("params").items()}
        leaves = {name: params[name].requires_grad_() for name in model.learning(list(params))}
        known = CATALOGUE[options["optimizer"]].options
        settings = {name: options.get(name, default) for name, default in known.items()}
        optimizer = build_optimizer([*leaves.values()], options["optimizer"], **settings)

        def step(**_: Any) -> dict[str, Any]:
            given, taps = {n: self.handed(n) for n in self.arrays if n.kind == "input"}, Taps({})
            storage = getattr(torch, self.call["dtype"])
            held = {n: t.to(storage) if n in leaves else t for n, t in params.items()}
            optimizer.zero_grad()
            loss = model.loss_of(self._result_of_module(module, given | held, taps), given[TARGETS])
            loss.backward()
            self.record_outputs(taps.forward | taps.backward)
            grads = {name.of: leaf.grad for name, leaf in leaves.items()}
            if self.call["steps"]:
                optimizer.step()
            return {"loss": loss, "grads": grads, "params": {n.of: t for n, t in leaves.items()}}

        return step

    def _result_of_module(self, module: nn.Module, given: Mapping[Name, Tensor], taps: Taps) -> Any:
        layers = [name[1] for name in self.shapes if name[0] == "activation"]
        weights = self._weights(modules.weights_of(module), given)
        arguments = self.operation.arguments_of_reference(self.positional(given))
        with modules.tapped(module, layers, taps):
            return torch.func.functional_call(module, weights, arguments, tie_weights=False)

    def _weights(
        self, own: Mapping[str, Tensor], given: Mapping[Name, Tensor]
    ) -> dict[str, Tensor]:
        """The reference's, and copies of any others, so that the module stays as it is."""
        reference = self.operation.reference
        first = modules.first_names(reference) if isinstance(reference, nn.Module) else {}
        first = {modules.plain_name(name): judged for name, judged in first.items()}
        theirs = {name: Name("param", first.get(modules.plain_name(name), "")) for name in own}
        return {
            name: given[theirs[name]] if theirs[name] in given else own[name].detach().clone()
            for name in own
        }

    def as_numpy(self, value: Any) -> Any:
        return to_numpy(value.to_dense()) if isinstance(value, Tensor) else value

    def note_changes(self, may_change: str = "") -> None:
        for name, storage in self.storages.items():
            if name.kind != "param" or name.as_kind("state") in self.shapes:
                self.buffers[name][...] = to_numpy(storage)
        super().note_changes()

    def answer(self, function: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        with torch.inference_mode(False), torch.enable_grad(), _never_falling_back():
            return super().answer(function)

    @contextlib.contextmanager
    def dirty_allocations(self) -> Iterator[None]:
        with uncompiled(), DirtyAllocations(), driver.dirty_allocations():
            yield


class JaxRun(InterleavedRun):
    def handed(self, name: Name) -> Any:
        import jax

        device = self.operation.arguments.devices.get(name.of) if name.kind == "input" else None
        if self.operation.arguments.libraries.get(name.of) == "numpy" and name.kind == "input":
            return self.arrays[name]
        return jax.device_put(self.arrays[name], device)

    def forward(self, function: Any) -> tuple[Any, Any]:
        import jax

        given = {name: self.handed(name) for name in self.arrays if name.kind == "input"}
        leaves = {name: given[name] for name in self.wanted() if name in given}
        plain = _jax_outputs(function(*self.positional(given)))
        if not leaves:
            return plain, None
        # jax.vjp runs a custom_vjp's forward rule in place of its function. Both must be right.
        for name, value in plain.items():
            self.record(PLAIN_CALL + str(name), value)
        ends = [name for name in plain if name.as_kind("dy") in self.arrays]

        def of_leaves(*values: Any) -> tuple[list[Any], list[Any]]:
            arguments = self.positional(given | dict(zip(leaves, values, strict=True)))
            found = _jax_outputs(function(*arguments))
            return [found[name] for name in ends], [found[name] for name in plain]

        _, pull_back, values = jax.vjp(of_leaves, *leaves.values(), has_aux=True)
        outputs = dict(zip(plain, values, strict=True))

        def backward(upstream: dict[Name, Any]) -> dict[str, Any]:
            if len(upstream) != len(ends):  # an output has the wrong shape
                return {}
            grads = pull_back([upstream[name].astype(outputs[name].dtype) for name in ends])
            return {str(n.as_kind("grad")): grad for n, grad in zip(leaves, grads, strict=True)}

        return outputs, backward


def _jax_outputs(result: Any, key: str = "") -> dict[Name, Any]:
    if not isinstance(result, Mapping | tuple | list):
        return {} if result is None else {Name("output", key): result}
    items = result.items() if isinstance(result, Mapping) else enumerate(result)
    found = (_jax_outputs(item, f"{key}.{own}" if key else str(own)) for own, item in items)
    return {name: value for outputs in found for name, value in outputs.items()}
