"""What an engine is given for a case, and what must come back.

There is one form for each way in which an adapter's function is called. Nothing outside this
folder needs to know which one a case has.
"""

from backcheck.conformance.cache import cached
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.forms.base import Form, Problem
from backcheck.conformance.forms.call import CallForm
from backcheck.conformance.forms.curve import CurveForm
from backcheck.conformance.forms.dropout import DropoutForm
from backcheck.conformance.forms.model import ModelForm
from backcheck.conformance.forms.optimizer import OptimizerForm

FORMS: dict[str, Form] = {
    "layer": CallForm(),
    "function": CallForm(),
    "optimizer": OptimizerForm(),
    "dropout": DropoutForm(),
    "model": ModelForm(),
    "curve": CurveForm(),
}


def form_of(trial: Trial) -> Form:
    is_curve = trial.operation.form == "model" and trial.case.steps
    return FORMS["curve" if is_curve else trial.operation.form]


@cached
def problem_of(trial: Trial, thorough: bool) -> Problem:
    """In PyTorch's layouts. Unless `thorough`, its budgets are only the least that they can be."""
    return form_of(trial).problem(trial, thorough)
