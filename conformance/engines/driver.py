"""Calls an adapter's functions, and turns what they return into named tensors.

The worker loads this file in the user's interpreter, so it needs only NumPy and Python 3.8.
The arrays of a call are keyed by (kind, name, number), as `oracle.names.Name` has them.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import mmap
import sys
import traceback
import tracemalloc
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

HARNESS = True  # marks this file's frames for `describe`
SNAPSHOT_EVERY = 10  # steps between two comparisons of a model's weights
LIBRARIES = ("numpy", "scipy", "math", "builtins")  # `from numpy import tanh` offers nothing


class BadResult(Exception):
    """The adapter ran, but returned something that is not what its function should."""


def is_snapshot(step: int, steps: int) -> bool:
    return step % SNAPSHOT_EVERY == 0 or step == steps


def parameters(function: Any) -> list[inspect.Parameter]:
    unevaluated: dict[
        str, Any
    ] = {}  # an annotation may name what is imported only for a type checker
    if sys.version_info >= (3, 14):
        import annotationlib

        unevaluated["annotation_format"] = annotationlib.Format.STRING
    try:
        return list(inspect.signature(function, **unevaluated).parameters.values())
    except ValueError:  # compiled functions and some classes have no signature
        return [inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)]


def signature(function: Any) -> dict[str, Any]:
    every = parameters(function)
    named = [p for p in every if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return {
        "takes": [p.name for p in named],
        "requires": [p.name for p in named if p.default is p.empty],
        "takes_any": any(p.kind is p.VAR_KEYWORD for p in every),
    }


def signatures(adapter: Any) -> dict[str, dict[str, Any]]:
    found = {}
    for name, member in vars(adapter).items():
        home = (getattr(member, "__module__", None) or "builtins").partition(".")[0]
        if callable(member) and not name.startswith("_") and home not in LIBRARIES:
            file = getattr(sys.modules.get(home), "__file__", None) or ""
            is_library = file.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib"))
            is_own = not (inspect.isclass(member) or is_library or "site-packages" in file)
            found[name] = {**signature(member), "is_own": is_own}
    return found


def placed(array: np.ndarray, strides: Any) -> tuple[np.ndarray, np.ndarray]:
    """A copy of the array with these (offset, steps), and the buffer that it lies in.

    The rest of the buffer is NaN, and is long enough for code that takes it for contiguous.
    """
    if strides is None:
        buffer = np.array(array, order="C")
        return buffer, buffer
    offset, steps = strides
    span = 1 + sum(max(size - 1, 0) * step for size, step in zip(array.shape, steps))  # noqa: B905
    buffer = np.zeros(offset + max(span, array.size), array.dtype)
    if array.dtype.kind not in "iub":
        buffer[:] = np.nan
    in_bytes = [step * array.itemsize for step in steps]
    view: np.ndarray = np.ndarray(
        array.shape, array.dtype, buffer, offset * array.itemsize, in_bytes
    )
    view[...] = array
    return view, buffer


@contextlib.contextmanager
def dirty_allocations() -> Iterator[None]:
    """Fresh memory is often zeros by luck. Meanwhile, that from np.empty is NaN."""

    def filled(allocate: Any) -> Any:
        def dirty(*args: Any, **keywords: Any) -> Any:
            array = allocate(*args, **keywords)
            if array.dtype.kind == "f" or array.dtype.name == "bfloat16":
                array.fill(np.nan)
            return array

        return dirty

    stock = {name: getattr(np, name) for name in ("empty", "empty_like")}
    try:
        vars(np).update({name: filled(allocate) for name, allocate in stock.items()})
        yield
    finally:
        vars(np).update(stock)


class Run:
    """One call: hands out copies of the inputs, and notes what comes back or was changed."""

    def __init__(self, call: Mapping[str, Any], arrays: Mapping[Any, np.ndarray]) -> None:
        self.call, self.pristine = call, arrays
        self.strides = {tuple(name): own for name, own in call["strides"]}
        self.shapes = {tuple(name): tuple(shape) for name, shape in call["shapes"]}
        self.arrays, self.buffers = {}, {}
        for name, array in arrays.items():
            self.arrays[name], self.buffers[name] = placed(array, self.strides.get(name))
        self.tensors: dict[str, np.ndarray] = {}
        self.changed: list[str] = []
        self.forward_only = self.in_backward = False

    def given(self, kind: str) -> dict[str, Any]:
        """The arrays of one kind by name, with the numbered ones gathered into lists."""
        found: dict[str, Any] = {}
        for key in self.arrays:
            if key[0] == kind and key[2] is None:
                found[key[1]] = self.handed(key)
            elif key[0] == kind:
                found.setdefault(key[1], []).append(self.handed(key))
        return found

    def handed(self, name: Any) -> Any:
        """As the engine gets it."""
        return self.arrays[name]

    def as_numpy(self, value: Any) -> Any:
        return value

    def invoke(self, function: Any, **arguments: Any) -> Any:
        declared = signature(function)
        offered = {**self.call["options"], **arguments}
        taken = set(declared["takes"])
        if declared["takes_any"]:
            taken |= offered.keys() - set(self.call["opt_in"])
        return function(**{name: value for name, value in offered.items() if name in taken})

    def record(self, name: str, value: Any, several: bool = False) -> None:
        """With `several`, a tuple, list or dict holds one tensor in each item."""
        if several and isinstance(value, (Mapping, tuple, list)):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                self.record(f"{name}.{key}", item, several)
        elif value is not None:
            self.tensors[name] = as_array(name, self.as_numpy(value))

    def record_output(self, output: Any) -> None:
        single = self.shapes.get(("output", "", None))
        self.record("output", output, several=single is None)
        if single == () and np.size(self.tensors.get("output", ())) == 1:  # a loss of shape [1]
            self.tensors["output"] = self.tensors["output"].reshape(())

    def note_changes(self, may_change: str = "") -> None:
        for key, buffer in self.buffers.items():
            kind, name, number = key
            label = ("dy." + name).rstrip(".") if kind.endswith("dy") else name
            label += "" if number is None else f".{number}"
            if kind in ("input", "param") and ("state", name, number) in self.shapes:
                self.tensors.setdefault(label, np.array(self.arrays[key]))
            elif kind in ("input", "dy", "earlier_dy") and name != may_change:
                strides = self.strides.get(key)
                before = placed(self.pristine[key], strides)[1] if strides else self.pristine[key]
                self.changed += [label] * (buffer.tobytes() != before.tobytes())

    def forward(self, function: Any) -> tuple[Any, Any]:
        """The output, and the function that gives its gradients if there is one."""
        further: dict[str, Any] = {"params": self.given("param")} if self.given("param") else {}
        if "tap" in signature(function)["takes"]:
            further["tap"] = self.tap
        return self.split(self.invoke(function, **self.given("input"), **further))

    def split(self, result: Any) -> tuple[Any, Any]:
        if not isinstance(result, (tuple, list)):
            return result, None
        if len(result) == 2 and (callable(result[1]) or result[1] is None):
            return result[0], result[1]
        if ("output", "", None) in self.shapes and self.call["form"] != "function":
            raise BadResult("it should return (output, backward), or the output alone")
        return result, None

    def upstream(self, output: Any, kind: str, key: str = "") -> Any:
        """A dy for each tensor of the output, in the same tuple or dict."""
        if (kind, key, None) in self.arrays:
            return self.arrays[kind, key, None][()]
        prefix = key + "." if key else ""
        if isinstance(output, Mapping):
            return {k: self.upstream(item, kind, f"{prefix}{k}") for k, item in output.items()}
        if isinstance(output, (tuple, list)):
            return tuple(self.upstream(o, kind, f"{prefix}{i}") for i, o in enumerate(output))
        return None

    def gradients(self, output: Any, backward: Any) -> Mapping[str, Any]:
        kinds = [
            kind for kind in ("earlier_dy", "dy") if any(key[0] == kind for key in self.arrays)
        ]
        self.forward_only = backward is None or self.call["skip_backward"]
        grads: Mapping[str, Any] = {}
        self.in_backward = True
        try:
            for kind in () if self.forward_only else kinds:
                dy = self.upstream(output, kind)
                by_keyword = signature(backward)["takes"][:1] == ["dy"]
                grads = as_dict("backward", backward(dy=dy) if by_keyword else backward(dy))
        except NotImplementedError:  # its forward is still judged
            self.forward_only = True
        self.in_backward = False
        return grads

    def record_gradients(self, grads: Mapping[str, Any]) -> None:
        for name, grad in grads.items():
            self.record(f"grad.{name}", grad, several=("grad", name, 0) in self.shapes)

    def with_other_values(self) -> Run:
        halved = {
            name: array if array.dtype.kind in "iub" else (array / 2).astype(array.dtype)
            for name, array in self.pristine.items()
        }
        return type(self)({**self.call, "memory": None}, halved)

    def layer(self, function: Any) -> None:
        output, backward = self.forward(function)
        self.record_output(output)
        self.record_gradients(self.gradients(output, backward))
        if self.call["memory"] == "second-call":
            first = dict(self.tensors)
            self.record_output(output)  # backward may have used it up
            used = dict(self.tensors)
            self.with_other_values().layer(function)
            self.record_output(output)
            for name, array in used.items():
                if self.tensors[name].tobytes() == array.tobytes():
                    self.tensors[name] = first[name]
        self.note_changes(may_change="grads")  # PyTorch clips in place, so an engine may too

    dropout = function = layer

    def optimizer(self, function: Any) -> None:
        given = self.given("input")
        step = self.invoke(function, params=given["params"])
        by_keyword = signature(step)["takes"][:1] == ["grads"]
        buffers = [np.zeros_like(sequence[0]) for sequence in given["grads"]]
        history: dict[str, list[np.ndarray]] = {}
        for t in range(self.call["steps"]):
            grads = [sequence[t] for sequence in given["grads"]]
            if self.call["memory"] == "reused-gradients":
                for buffer, grad in zip(buffers, grads):  # noqa: B905
                    buffer[...] = grad
                grads = list(buffers)
            state = as_dict("step", step(grads=grads) if by_keyword else step(grads))
            if "step_count" in state:
                history.setdefault("step_count", []).append(state["step_count"])
            for key in ("m", "v", "params"):
                for i, item in enumerate(as_list(key, state.get(key))):
                    history.setdefault(f"{key}.{i}", []).append(as_array(key, item))
        for name, steps in history.items():
            self.record(name, steps)
        self.shapes.clear()  # what it does not report is missing, whatever became of the arrays
        self.note_changes(may_change="params")

    def model(self, function: Any) -> None:
        step, batch = self.invoke(function, params=self.given("param")), self.given("input")
        steps, losses = self.call["steps"], []
        if "tap" in signature(step)["requires" if steps else "takes"]:
            batch["tap"] = (lambda name, value: value) if steps else self.tap
        for t in range(1, max(steps, 1) + 1):
            result = as_dict("step", step(**batch))
            loss = as_array("loss", self.as_numpy(result.get("loss")))
            losses.append(loss.reshape(()) if loss.size == 1 else loss)
            snapshot = {"params": f"step{t}.", "m": f"step{t}.m.", "v": f"step{t}.v."}
            wanted = (snapshot if is_snapshot(t, steps) else {}) if steps else {"grads": "grad."}
            for key, prefix in wanted.items():
                for name, value in as_dict(key, result.get(key, {})).items():
                    self.record(prefix + name, value)
            if (
                t == 2
                and not {"grads", "params"} & {*result}
                and np.array_equal(losses[0], losses[1])
            ):
                raise NotImplementedError("it reports only a loss, and does not train")
        self.record("loss", losses if steps else losses[0])
        self.forward_only = "grads" not in result
        self.note_changes()

    def entry(self, function: Any) -> None:
        """One of the audit's entries, other than `batches`."""
        further = {"params": self.given("param")} if self.given("param") else {}
        result = self.invoke(function, **further)
        if self.shapes:
            self.record_output(result)

    def epoch(self, function: Any) -> None:
        """The audit's entry `batches`: what each batch holds, or else the memory that it takes."""
        if ("output", "held", None) in self.shapes:
            self.record_output(
                memory_of_epoch(lambda: self.invoke(function, **self.given("input")))
            )
            return
        (most,) = self.shapes["output", "rows", None]
        found: dict[str, Any] = {"rows": [], "x": [], "y": []}
        for batch in itertools.islice(self.invoke(function, **self.given("input")), most):
            if not isinstance(batch, (tuple, list)) or len(batch) != 2:
                raise BadResult("each batch should be a pair (x, y)")
            found["rows"].append(len(batch[0]))
            found["x"].extend(as_array("x", batch[0]).ravel())
            found["y"].extend(as_array("y", batch[1]).ravel())
        found["count"] = len(found["rows"])
        self.record_output({name: np.array(values) for name, values in found.items()})

    def tap(self, name: str, value: Any) -> Any:
        self.record(name, value)
        return value

    def answer(self, function: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        is_dirty = self.call["memory"] == "dirty-buffers"
        try:
            with self.dirty_allocations() if is_dirty else contextlib.nullcontext():
                getattr(self, self.call["form"])(function)
        except NotImplementedError as error:
            return {"unsupported": str(error) or "it raised NotImplementedError"}, {}
        except (Exception, SystemExit) as error:
            return {**describe(error), "in_backward": self.in_backward}, {}
        return {"forward_only": self.forward_only, "changed": self.changed}, self.tensors

    dirty_allocations: Any = staticmethod(dirty_allocations)


def resident_bytes() -> int:
    """0 where the system does not say."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0


def memory_of_epoch(start: Any) -> dict[str, Any]:
    """The MiB that are newly held once the first batch is there, and if all came as a list."""
    next(iter(start()), None)  # what only a first call loads does not count
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        # NumPy's arrays are traced exactly. Those of other libraries show as resident memory.
        traced, resident = tracemalloc.get_traced_memory()[0], resident_bytes()
        epoch = start()
        remaining = iter(epoch)
        next(remaining, None)
        held = max(tracemalloc.get_traced_memory()[0] - traced, resident_bytes() - resident)
    finally:
        if not was_tracing:
            tracemalloc.stop()
    return {"held": held / 2**20, "listed": isinstance(epoch, (list, tuple))}


def as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.array(value)
    except ValueError as error:
        raise BadResult(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
        raise BadResult(f"{name} is {type(value).__name__}, not an array of real numbers")
    return array


def as_dict(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise BadResult(f"{name} should give a dict by name, not {type(value).__name__}")
    return value


def as_list(name: str, value: Any) -> list[Any]:
    if not isinstance(value, (list, tuple, type(None))):
        raise BadResult(f"{name} should give a list of arrays, not {type(value).__name__}")
    return list(value or [])


def describe(error: BaseException) -> dict[str, Any]:
    """The error with its traceback, less the frames of the harness."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("HARNESS"):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames) if frames else []
    own = isinstance(error, BadResult)
    message = str(error) if own else f"{type(error).__name__}: {error}"
    raised = isinstance(error, Exception) and not own
    return {"error": message, "traceback": "".join(lines), "raised": raised}
