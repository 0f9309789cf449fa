"""Dropout is judged by its properties, since no engine shares PyTorch's random stream."""

import math
from dataclasses import replace

import numpy as np

from backcheck.conformance.engines.base import Call
from backcheck.conformance.handover import to_engine
from backcheck.conformance.judge import Expected, Measure, Tensors, judge, reproduces, within_noise
from backcheck.conformance.trial import Trial

SIGMAS = 6.5  # a right engine strays further in fewer than one of 10^10 statistics
AT_ZEROS = "drop rate of the gradient where x is 0"


def calls(trial: Trial) -> list[Call]:
    interlude = [to_engine(trial, training=False)] if trial.case.values.get("interlude") else []
    return [to_engine(trial), *interlude, to_engine(trial)]


def measures(
    trial: Trial, replies: list[Tensors], forward_only: bool
) -> tuple[list[Measure], str | None]:
    """Those of the first call that fails, or else of the last; and the cause, where one shows."""
    masks: list[np.ndarray] = []
    zeros = trial.case.values.get("zero_rows", 0)
    for call, got in zip(calls(trial), replies, strict=True):
        p, training = call.options["p"], call.options["training"]
        x = trial.reference.arrays["x"]
        random = training and p > 0 and "output" in got and got["output"].shape == x.shape
        kept = got["output"] != 0 if random else np.ones(x.shape, bool)
        found = _statistics(kept[zeros:], p, masks) if random else []
        if random and zeros and got.get("grad.x", np.empty(0)).shape == x.shape:
            kept[:zeros] = got["grad.x"][:zeros] != 0  # where x is 0, only backward shows the mask
            found.append(replace(_statistics(kept[:zeros], p, [])[1], name=AT_ZEROS))
        scale = (1 / (1 - p) if training else 1) * (1 - p if _scales_in_eval(trial) else 1)
        expected = _passing(trial, kept * scale, forward_only)
        found += judge(got, expected)
        if wrong := next((measure for measure in found if not measure.passed), None):
            after_eval = bool(masks) and training and len(replies) == 3
            return found, _cause(trial, wrong, got, expected, kept, training, after_eval)
        masks += [kept[zeros:]] if random else []
    return found, None


def _scales_in_eval(trial: Trial) -> bool:
    return bool(trial.convention("dropout_scaling") == "eval")


def _passing(trial: Trial, factor: np.ndarray, forward_only: bool) -> dict[str, Expected]:
    arrays = trial.reference.arrays
    truth = {"output": arrays["x"] * factor} | (
        {} if forward_only else {"grad.x": arrays["dy"] * factor}
    )
    return within_noise(truth, [], trial.dtype, {})


def _statistics(kept: np.ndarray, p: float, earlier: list[np.ndarray]) -> list[Measure]:
    def near(name: str, got: float, want: float, variance: float) -> Measure:
        budget = SIGMAS * math.sqrt(variance / kept.size)
        return Measure(name, abs(got - want) / budget, None, (), got, want)

    def correlation(name: str, others: list[np.ndarray]) -> Measure:
        centred = kept - kept.mean()
        products = [np.mean(centred * (other - other.mean())) for other in others]
        return near(name, float(max(products, key=abs)) / (p * (1 - p)), 0, 1)

    found = [
        correlation("independent values", [np.roll(kept, 1, axis) for axis in range(kept.ndim)])
    ]
    found.append(near("drop rate", 1 - float(kept.mean()), p, p * (1 - p)))
    return found + ([correlation("fresh mask", earlier)] if earlier else [])


def _cause(
    trial: Trial,
    wrong: Measure,
    got: Tensors,
    expected: dict[str, Expected],
    kept: np.ndarray,
    training: bool,
    after_eval: bool,
) -> str | None:
    p = trial.options["p"]
    if wrong.name == "drop rate":
        if kept.all():
            return (
                "dropout stays off after an eval-mode forward"
                if after_eval
                else "nothing is dropped"
            )
        swapped = _statistics(kept, 1 - p, [])[1].passed
        return (
            "it keeps a share p of the values, where it should drop that share" if swapped else None
        )
    if wrong.name == "independent values":
        shared = any((kept == kept.take([0], axis)).all() for axis in range(kept.ndim))
        return (
            "one random draw is shared along an axis; each value needs its own" if shared else None
        )
    if wrong.name == AT_ZEROS:
        return (
            "backward takes every zero of the output for a dropped value"
            if wrong.got == 1
            else None
        )
    if wrong.name == "fresh mask":
        return "the mask is the same in every call, as if seeded anew" if wrong.got > 0.9 else None
    if wrong.name not in got or got[wrong.name].shape != kept.shape or p == 0:
        return None

    values = trial.reference.arrays["x" if wrong.name == "output" else "dy"].astype(np.float64)
    own = got[wrong.name] != 0
    side = "values" if wrong.name == "output" else "gradients"
    hypotheses: dict[str, np.ndarray | float] = {
        f"kept {side} are divided by p, not by 1 - p": kept / p,
        f"kept {side} are not scaled by 1/(1 - p)": kept * 1.0,
        f"kept {side} are multiplied by 1 - p, not divided by it": kept * (1 - p),
        "backward does not apply the forward's mask": 1 / (1 - p),
        "backward passes dy through, with neither mask nor scale": 1.0,
        "backward uses another mask than forward did": own / (1 - p)
        if 0 < own.mean() < 1
        else np.nan,
    }
    if not training:
        hypotheses = {
            f"{side} are still scaled by 1/(1 - p) in eval mode": 1 / (1 - p),
            f"{side} are still scaled by 1 - p in eval mode": 1 - p,
            f"{side} are still dropped in eval mode": own / (1 - p),
        }
    for cause, factor in hypotheses.items():
        if reproduces(values * factor, got[wrong.name], expected[wrong.name]):
            return cause
    return None
