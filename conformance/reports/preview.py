"""What a case will send to an engine, and what it will expect back."""

from collections.abc import Iterator

from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.forms import form_of, problem_of
from backcheck.conformance.reports.terminal import table
from backcheck.conformance.trainer.files import order_lines


def preview_lines(trial: Trial) -> Iterator[str]:
    form = form_of(trial)
    problem = form.for_engine(trial, problem_of(trial, trial.operation.form == "model"))
    call = form.call(trial, problem)
    yield f"{trial.id}, in the form {trial.operation.form}"
    if trial.case.change:
        yield f"Here, {trial.case.change.words}."
    if trial.case.refuses:
        yield f"The engine must refuse {trial.case.refuses}."
    yield ""
    options = {**call.options, **({"steps": call.steps} if call.steps else {})}
    yield from table(([name, repr(value)] for name, value in options.items()), ["option", "value"])
    if trial.operation.name == "trainer":
        names = trial.settings.trainer
        yield from list(
            order_lines(trial, call.arrays, names["weights_file"], names["batch_file"])
        )[1:]
        return
    sent = ([str(name), a.dtype.name, str(list(a.shape))] for name, a in call.arrays.items())
    yield from table(sent, ["it gets", "dtype", "shape"])
    taps = {name: form.shape_for_engine(trial, name, own) for name, own in problem.taps.items()}
    optional = {*taps, *(name for name, own in problem.expected.items() if own.optional)}
    wanted = (
        [str(name), str(list(shape)), "optional" * (name in optional)]
        for name, shape in {**call.shapes, **taps}.items()
    )
    yield from table(wanted, ["it gives", "shape", ""])
