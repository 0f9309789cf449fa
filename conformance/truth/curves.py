"""The truth of a free-running training curve, with a budget for each step.

Errors grow along a curve at a rate that no fixed tolerance foresees. The budget is therefore how
far the oracle's own runs stray when their first weights are moved by a few rounding errors.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

import numpy as np
from torch import Tensor

from backcheck.conformance.cache import Answer
from backcheck.conformance.draws import generator
from backcheck.conformance.engines.driver import is_snapshot
from backcheck.conformance.judge import SAFETY, TINY, Expected, Tensors, rms, within_noise
from backcheck.conformance.reference import Reference
from backcheck.conformance.trial import Trial
from backcheck.conformance.truth.drawing import ATTEMPTS, KINK_MARGIN
from backcheck.conformance.truth.models import draw_model, network, traced
from backcheck.oracle.architectures import Node, parameter_shapes, walk
from backcheck.oracle.kinks import KINKED, distance_to_kink
from backcheck.oracle.models import Network
from backcheck.oracle.sequential_sums import SequentialSums

PAIRS = 3  # of perturbed runs
PERTURBATION = 8  # in machine epsilons: a relative 2⁻²⁰ in float32


def training(trial: Trial) -> dict[str, Any]:
    """The keywords of `Network.train`."""
    name, values = trial.options["optimizer"], trial.case.values
    optimizer = trial.defaults(name) | values.get("optimizer_options", {}) | trial.formula(name)
    frozen = list(parameter_shapes(trial.layers[:-1])) if trial.options.get("head_only") else []
    return {"optimizer": optimizer | {"name": name, "lr": trial.options["lr"]}, "frozen": frozen}


def run_curve(model: Network, arrays: Tensors, dtype: str, steps: int, **keywords: Any) -> Tensors:
    losses = []
    snapshots: Tensors = {}
    for step, (loss, params) in enumerate(islice(model.train(arrays, dtype, **keywords), steps), 1):
        losses.append(loss)
        if is_snapshot(step, steps):
            snapshots |= {f"step{step}.{n}": p.detach().numpy().copy() for n, p in params.items()}
    return {"loss": np.array(losses), **snapshots}


def reference(trial: Trial) -> Answer:
    model, keywords = network(trial), training(trial)
    rng, arrays, classes, clear_steps = _clearest_draw(trial)
    truth = run_curve(model, arrays, "float64", trial.steps, **keywords)
    runs = [
        run_curve(model, moved, trial.dtype, trial.steps, loss_sums=SequentialSums, **own)
        for moved, own in _perturbed(arrays, keywords, trial.dtype, rng)
    ]
    expected = _budgets(truth, runs, trial.dtype)
    if trial.case.values.get("first_gradients") and clear_steps:
        first = traced(trial, arrays, classes, rng).expected
        gradients = {name: e for name, e in first.items() if name.startswith("grad.")}
        expected = {"loss": expected["loss"], **gradients, **expected}
    expected = {name: replace(e, optional=name != "loss") for name, e in expected.items()}
    return Reference(arrays, expected, classes, _flaw(expected["loss"])).pack()


def _clearest_draw(trial: Trial) -> tuple[np.random.Generator, Tensors, int, int]:
    """The draw that stays clear of every kink for longest, which gives the tightest budget.

    A large batch is never clear for long. Its perturbed runs show what a changed branch costs.
    """
    draws = []
    for number in range(ATTEMPTS):
        rng = generator(trial.seed, trial.id, number)
        arrays, classes = draw_model(trial, rng)
        draws.append((rng, arrays, classes, _clear_steps(trial, arrays)))
        survived = [draw[-1] for draw in draws]
        hopeless = number >= 5 and 0 < np.mean(survived) < trial.steps / 12
        if survived[-1] == trial.steps or hopeless:
            break
    return max(draws, key=lambda draw: draw[-1])


def _clear_steps(trial: Trial, arrays: Tensors) -> int:
    keywords, near = training(trial), []
    margin = KINK_MARGIN * float(np.finfo(trial.dtype).eps)
    if keywords["frozen"] or not any(node.op in KINKED for node in walk(trial.layers)):
        return trial.steps

    def watch(node: Node, x: Tensor, _: Tensor) -> None:
        if node.op in KINKED and distance_to_kink(node, x) < margin * rms(x.detach().numpy()):
            near.append(node)

    steps = islice(network(trial).train(arrays, "float64", watch=watch, **keywords), trial.steps)
    return sum(1 for _ in takewhile(lambda _: not near, steps))


def _perturbed(
    arrays: Tensors, keywords: dict[str, Any], dtype: str, rng: np.random.Generator
) -> Iterator[tuple[Tensors, dict[str, Any]]]:
    """In opposite pairs: of a value that is near a kink, one run then takes each branch."""
    eps, optimizer = float(np.finfo(dtype).eps), keywords["optimizer"]
    # Rounding β₂ moves each of Adam's steps by up to ε / (1 - β₂), all in the same direction.
    drift = eps / (1 - optimizer["beta2"]) / SAFETY if "beta2" in optimizer else 0
    for _ in range(PAIRS):
        moves = {
            name: rng.choice([-1, 1], array.shape) * PERTURBATION * eps * array
            for name, array in arrays.items()
            if name.startswith("param.")
        }
        for sign in (1, -1):
            moved = arrays | {name: arrays[name] + sign * move for name, move in moves.items()}
            yield (
                moved,
                keywords | {"optimizer": optimizer | {"lr": optimizer["lr"] * (1 + sign * drift)}},
            )


def _budgets(truth: Tensors, runs: list[Tensors], dtype: str) -> dict[str, Expected]:
    losses = truth["loss"]
    stray = np.abs([run["loss"] - losses for run in runs]).max(axis=0)
    noise = np.maximum.accumulate(np.maximum(stray, np.finfo(dtype).eps * np.abs(losses)))
    expected = within_noise(truth, runs, dtype, {})
    return expected | {"loss": Expected(losses, SAFETY * (noise + TINY))}


def _flaw(loss: Expected) -> str | None:
    if not np.isfinite(loss.max_budget).all():
        return "training diverges in PyTorch too; try a lower learning rate"
    if (np.abs(loss.truth - loss.truth[0]) <= loss.max_budget).all():
        return "the loss moves by less than its budget, so a model that never learns would pass"
    return None
