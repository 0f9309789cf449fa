"""Calls an adapter's functions, and turns what they return into named tensors.

The worker loads this file in the user's interpreter, so it needs only NumPy and Python 3.8.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

SNAPSHOT_EVERY = 10  # steps between two comparisons of a model's weights
LIBRARIES = ("numpy", "scipy", "math", "builtins")  # `from numpy import tanh` offers nothing


class BadResult(Exception):
    """The adapter ran, but returned something that is not what its function should."""


def is_snapshot(step: int, steps: int) -> bool:
    return step % SNAPSHOT_EVERY == 0 or step == steps


def signature(function: Any) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return {
        "takes": [p.name for p in named],
        "requires": [p.name for p in named if p.default is p.empty],
        "takes_any": any(p.kind is p.VAR_KEYWORD for p in parameters),
    }


def signatures(adapter: Any) -> dict[str, dict[str, Any]]:
    found = {}
    for name, member in vars(adapter).items():
        home = (getattr(member, "__module__", None) or "builtins").partition(".")[0]
        if callable(member) and not name.startswith("_") and home not in LIBRARIES:
            try:
                found[name] = signature(member)
            except ValueError:  # compiled functions and some classes have none
                found[name] = {"takes": [], "requires": [], "takes_any": True}
    return found


class Run:
    """One call: hands out copies of the inputs, and notes what comes back or was changed."""

    def __init__(self, call: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.call, self.pristine = call, arrays
        self.arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
        self.tensors: dict[str, np.ndarray] = {}
        self.forward_only = False

    def invoke(self, function: Any, **arguments: Any) -> Any:
        declared = signature(function)
        offered = {**self.call["options"], **arguments}
        taken = offered if declared["takes_any"] else declared["takes"]
        return function(**{name: value for name, value in offered.items() if name in taken})

    def listed(self, stem: str) -> list[np.ndarray]:
        return [array for name, array in self.arrays.items() if name.startswith(stem + ".")]

    def record(self, name: str, value: Any) -> None:
        if value is not None:
            self.tensors[name] = as_array(name, value)

    def note_changes(self, names: list[str]) -> None:
        for name in names:
            if not np.array_equal(self.arrays[name], self.pristine[name]):
                self.tensors["changed." + name] = self.arrays[name]

    def layer(self, function: Any) -> None:
        upstream = [name for name in ("earlier_dy", "dy") if name in self.arrays]
        inputs = [name for name in self.arrays if name not in upstream and "." not in name]
        result = self.invoke(function, **{name: self.arrays[name] for name in inputs})
        if isinstance(result, (tuple, list)):
            if len(result) != 2 or not (callable(result[1]) or result[1] is None):
                raise BadResult("it should return (output, backward), or the output alone")
            output, backward = result
        else:
            output, backward = result, None
        self.record("output", output)
        self.forward_only = backward is None
        for name in upstream if backward else ():
            dy = self.arrays[name][()]
            by_keyword = signature(backward)["takes"][:1] == ["dy"]
            grads = as_dict("backward", backward(dy=dy) if by_keyword else backward(dy))
            for key, grad in grads.items():
                self.record(f"grad.{key}", grad)
        for name in self.call["state"]:
            self.record(name, self.arrays[name])
        self.note_changes([name for name in inputs + upstream if name not in self.call["state"]])

    dropout = layer

    def function(self, function: Any) -> None:
        if self.listed("grads"):  # PyTorch clips in place, so an engine may too
            for i, item in enumerate(
                as_list("it", self.invoke(function, grads=self.listed("grads")))
            ):
                self.record(f"output.{i}", item)
        else:
            self.record("output", self.invoke(function, **self.arrays))
            self.note_changes(list(self.arrays))

    def optimizer(self, function: Any) -> None:
        step = self.invoke(function, params=self.listed("params"))
        history: dict[str, list[np.ndarray]] = {}
        for t in range(self.call["steps"]):
            grads = [sequence[t] for sequence in self.listed("grads")]
            by_keyword = signature(step)["takes"][:1] == ["grads"]
            state = as_dict("step", step(grads=grads) if by_keyword else step(grads))
            if "step_count" in state:
                history.setdefault("step_count", []).append(state["step_count"])
            for key in ("m", "v", "params"):
                for i, item in enumerate(as_list(key, state.get(key))):
                    history.setdefault(f"{key}.{i}", []).append(as_array(key, item))
        for name, steps in history.items():
            self.record(name, steps)
        self.note_changes([name for name in self.arrays if name.startswith("grads.")])

    def model(self, function: Any) -> None:
        params = {n[len("param.") :]: a for n, a in self.arrays.items() if n.startswith("param.")}
        step = self.invoke(function, params=params)
        batch: dict[str, Any] = {"x": self.arrays["x"], "targets": self.arrays["targets"]}
        steps, losses = self.call["steps"], []
        if "tap" in signature(step)["requires" if steps else "takes"]:
            batch["tap"] = (lambda name, value: value) if steps else self.tap
        for t in range(1, max(steps, 1) + 1):
            result = as_dict("step", step(**batch))
            losses.append(as_array("loss", result.get("loss")))
            if not steps or is_snapshot(t, steps):
                key, prefix = ("params", f"step{t}.") if steps else ("grads", "grad.")
                for name, value in as_dict(key, result.get(key, {})).items():
                    self.record(prefix + name, value)
        self.record("loss", losses if steps else losses[0])
        self.note_changes(["x", "targets"])

    def tap(self, name: str, value: Any) -> Any:
        """Records a tensor. In a replay it returns the oracle's, so that no error is inherited."""
        self.record(name, value)
        return value if value is None else self.arrays.get("pin." + name, value)


def as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.array(value)
    except ValueError as error:
        raise BadResult(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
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


HARNESS = True  # marks this file's frames for `describe`


def answer(
    adapter: Any, call: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    run = Run(call, arrays)
    try:
        getattr(run, call["form"])(getattr(adapter, call["op"]))
    except NotImplementedError as error:
        return {"unsupported": str(error) or "it raised NotImplementedError"}, {}
    except (Exception, SystemExit) as error:
        return describe(error), {}
    return {"forward_only": run.forward_only}, run.tensors
