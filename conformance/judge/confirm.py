"""A pass must mean that what the user wrote was checked."""

import math
from collections.abc import Sequence
from dataclasses import replace

from backcheck.conformance.forms import form_of
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import relative_error
from backcheck.oracle.budget import BLUNT
from backcheck.oracle.names import Name

# However wide its budget, each tensor must come this near the truth in some case.
NEAR_ENOUGH = 4e-4


def with_pass_confirmed(observations: Sequence[Observation]) -> list[Observation]:
    """Of all the cases of one operation. If they prove nothing, the first becomes an error."""
    first, *others = observations
    if first.finding.reason == "absent" or any(own.finding.bad for own in observations):
        return [first, *others]
    if all(own.finding.verdict == "unsupported" for own in observations):
        finding = replace(
            first.finding, verdict="error", reason=None, message=_why_nothing(observations)
        )
    elif first.trial.operation.is_users and first.finding.verdict == "unsupported":
        message = f"the example itself was not compared: {first.finding.message}"
        finding = replace(first.finding, verdict="error", reason=None, message=message)
    elif first.trial.operation.is_users and (coarse := _unconfirmed(observations)):
        name, error = max(coarse.items(), key=lambda own: own[1])
        names = ", ".join(map(str, list(coarse)[:4]))
        message = (
            f"{names} cannot be judged finely: rounding alone moves "
            f"{name} so far that it is within its budget at a relative error of {error:.1g}"
        )
        if all(_may_be_coarse(first, name) for name in coarse):
            finding = replace(first.finding, notes=[*first.finding.notes, message])
        else:
            advice = "give a better conditioned example, or declare its `intermediates`"
            finding = replace(
                first.finding, verdict="error", reason="unsound", message=f"{message}; {advice}"
            )
    else:
        return [first, *others]
    return [replace(first, finding=finding), *others]


def _may_be_coarse(example: Observation, name: Name) -> bool:
    """A module's parameter, or its input's gradient where kinks in its layers reach that."""
    own, inputs = example.problem.expected[name], example.problem.inputs
    is_at_a_kink = own.blurred or own.labels is not None
    is_in_layers = name.kind == "grad" and bool(example.problem.taps)
    return name.as_kind("param") in inputs or (is_in_layers and is_at_a_kink)


def _why_nothing(observations: Sequence[Observation]) -> str:
    trial, operation = observations[0].trial, observations[0].trial.operation
    reasons = list(dict.fromkeys(str(own.finding.message) for own in observations))
    options = [name for name in operation.options if name not in operation.opt_in]
    options += [name for name in trial.needs if name not in options]
    arguments = [*form_of(trial).arguments(trial), *options]
    message = f"nothing of it was compared: {reasons[0]}. Its arguments are {', '.join(arguments)}"
    if reasons[0] == "takes no bias" and "biases" in operation.conventions:
        return f'{message}; if it has no bias under any name, declare biases = "absent"'
    if "layers" in operation.options and "sequential" not in trial.settings.own_cases:
        return f"{message}; or describe its model in a [sequential] table of backcheck.toml"
    return message


def _unconfirmed(observations: Sequence[Observation]) -> dict[Name, float]:
    precision = observations[0].trial.precision
    limit = NEAR_ENOUGH if precision.is_plain else BLUNT / 2
    example = observations[0].problem.expected
    wanted = [
        name
        for name, own in example.items()
        if name.kind in ("output", "grad", "state") and name in observations[0].got
        if observations[0].finding.measure(name) or not own.is_judged
        if own.truth.size and not (own.is_judged and own.is_zero(precision))
    ]
    errors = dict.fromkeys(wanted, math.inf)
    for seen in observations:
        for name in (name for name in wanted if errors[name] > limit and name in seen.got):
            got, expected = seen.got[name], seen.problem.expected[name]
            if got.shape == expected.truth.shape and (seen is observations[0] or expected.size):
                errors[name] = min(errors[name], relative_error(got, expected))
    return {name: error for name, error in errors.items() if error > limit}
