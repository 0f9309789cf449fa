"""Items 13 and 23: what the engine takes for a loss, and for a number."""

import contextlib

from backcheck.audit.rulings import Ruling, Settled
from backcheck.audit.subject import Subject
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.base import EngineError, Unsupported


def metric_is_refused(subject: Subject) -> Ruling:
    with_mse, with_metric = (
        subject.call("train_with_loss", {}, {}, loss=loss) for loss in ("mse", "accuracy")
    )
    subject.engine.run([with_mse])  # or else a refusal would prove nothing
    try:
        subject.engine.run([with_metric])
    except EngineError as error:
        if error.raised or error.exited:
            return Ruling("pass", f"it trains with mse, but not with accuracy: {error}")
        raise
    return Ruling("fail", "a training step with accuracy as its loss goes through")


def _dtypes(subject: Subject) -> dict[str, str]:
    """Of each tensor that a layer or an optimizer returns. A loss may be a Python float."""
    found = {}
    stepwise = [op for op, own in CATALOGUE.items() if own.form in ("layer", "optimizer")]
    for function in subject.functions(*stepwise):
        with contextlib.suppress(EngineError, Unsupported, Settled):
            (got,) = subject.run(subject.trial(function), {})
            for name, array in got.items():
                if array.ndim and name.of != "step_count":
                    found[f"{name} of {function}"] = array.dtype.name
    return found


def is_single_precision(subject: Subject) -> Ruling:
    if subject.dtype == "float64":
        return Ruling("fail", 'it declares dtype = "float64"')
    dtypes = _dtypes(subject)
    if wide := [name for name, dtype in dtypes.items() if dtype == "float64"]:
        count = f"{len(wide)} of the {len(dtypes)} tensors that it returns"
        return Ruling("fail", f"{wide[0]} is float64 ({count})")
    if "value_bytes" in subject.signatures:
        size = subject.ask("value_bytes", ()).sum()
        return Ruling("pass" if 0 < size <= 4 else "fail", f"a stored value takes {size:g} bytes")
    if dtypes and all(own.arrays_by_name for own in subject.signatures.values()):
        return Ruling("pass", f"none of the {len(dtypes)} tensors that it returns is float64")
    return Ruling("unchecked", "its tensors do not show the type inside; offer value_bytes")
