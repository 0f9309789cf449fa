"""Items 14 to 16. Each experiment works while the other two bugs are still in the optimizer."""

import numpy as np

from backcheck.audit.rulings import Ruling, left_open, masked
from backcheck.audit.subject import Subject
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import EngineError
from backcheck.conformance.judge.examine import examine
from backcheck.oracle.names import Name, Shape, Tensors

MATRIX, VECTOR = (4, 4), (16,)
SECOND_MOMENT = Name("state", "v", 0)


def _trial(subject: Subject, function: str, *shapes: Shape) -> Trial:
    return subject.trial(function, "one-tensor", shapes=shapes)


def _gradients(trial: Trial, factor: int = 1, seed: int = 0) -> Tensors:
    """Positive by default, where g^g is a number. Tensors of one size get the same values."""
    given = {}
    for i, shape in enumerate(trial.case.shapes or ()):
        values = np.random.default_rng(seed).uniform(0.2, 0.8, (trial.case.steps, *shape))
        given[Name("input", "grads", i)] = factor * values
        given[Name("input", "params", i)] = np.zeros(shape)
    return given


def _weights(reply: Tensors, number: int = 0) -> np.ndarray:
    name = Name("state", "params", number)
    if name not in reply:
        raise EngineError(f"it reports no {name}")
    return reply[name].astype(float).ravel()


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-4, 0, equal_nan=True)


def moments_are_separate(subject: Subject, function: str) -> Ruling:
    for shapes in ((MATRIX, MATRIX), (VECTOR, VECTOR), (MATRIX, MATRIX[1:])):
        trial = _trial(subject, function, *shapes)
        given, other = _gradients(trial), _gradients(trial, seed=1)
        for changed, watched in ((0, 1), (1, 0)):
            name = Name("input", "grads", changed)
            replies = subject.run(trial, given, given, given | {name: other[name]})
            first, again, third = (_weights(reply, watched) for reply in replies)
            if not _agree(first, again):
                return left_open("two identical runs of the optimizer differ")
            if not _agree(first, third):
                return Ruling("fail", "one parameter's gradient changes the update of another")
            if not (np.isfinite(first).all() and first.any()):
                return left_open("the weights do not move, or do not stay finite")
    return Ruling("pass", "no parameter's gradient changes the update of another")


def _has_right_v(subject: Subject, function: str, shape: Shape) -> bool:
    """By v itself if it is reported, or else by the weights."""
    finding = examine(subject.engine, _trial(subject, function, shape)).finding
    v = finding.measure(SECOND_MOMENT)
    return v.passed if v else finding.verdict == "pass"


def _breaks_on_negative(subject: Subject, function: str, shape: Shape) -> bool:
    """A negative number to a fractional power is NaN."""
    trial = _trial(subject, function, shape)
    replies = subject.run(trial, _gradients(trial), _gradients(trial, factor=-1))
    positive, negative = map(_weights, replies)
    return bool(np.isfinite(positive).all() and np.isnan(negative).all())


def _wrong_v(subject: Subject, function: str) -> str:
    subject.require_declared(function)
    bad = next((own for own in subject.findings(function) if own.bad), None)
    return subject.describe(bad) if bad else "the update of a single tensor is wrong"


def weights_have_second_moment(subject: Subject, function: str) -> Ruling:
    if _has_right_v(subject, function, MATRIX):
        return Ruling("pass", "a weight matrix has the right second moment")
    trials = [_trial(subject, function, shape) for shape in (MATRIX, VECTOR)]
    matrix, vector = (_weights(subject.run(own, _gradients(own))[0]) for own in trials)
    if not _agree(matrix, vector):
        return Ruling("fail", "a matrix and a vector with the same gradients move differently")
    doubled = _weights(subject.run(trials[0], _gradients(trials[0], factor=2))[0])
    if matrix.any() and np.isfinite(matrix).all() and _agree(doubled, 2 * matrix):
        return Ruling("fail", "twice the gradient moves a weight twice as far: no v divides it")
    if _breaks_on_negative(subject, function, MATRIX):
        return Ruling("pass", "weights and biases take the same update, which has item 16")
    return left_open(_wrong_v(subject, function))


def gradient_is_squared(subject: Subject, function: str) -> Ruling:
    if all(_has_right_v(subject, function, shape) for shape in (MATRIX, VECTOR)):
        return Ruling("pass", "the second moment is right, for gradients of either sign")
    if any(_breaks_on_negative(subject, function, shape) for shape in (MATRIX, VECTOR)):
        return Ruling("fail", "negative gradients give NaN and positive ones do not, as g^g does")
    if subject.rule_one(weights_have_second_moment, function).is_shown:
        return masked([15], "the branch for weights may never run")
    return left_open(_wrong_v(subject, function))
