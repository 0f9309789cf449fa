"""The built-in engine against the oracle, on shapes that the catalogue does not list."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from backcheck.conformance.cases.draws import integers
from backcheck.conformance.cases.records import Case
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.builtin import BuiltinEngine
from backcheck.conformance.judge.examine import examine

SIZE = st.integers(3, 9)
LAYERS = [name for name, operation in CATALOGUE.items() if operation.form == "layer"]


@st.composite
def cases(draw, operation):
    axes = sorted({axis for signature in operation.arrays.values() for axis in signature.split()})
    values = {axis: draw(SIZE) for axis in axes}
    values["lead"] = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    values |= {"kh": draw(st.integers(1, 3)), "kw": draw(st.integers(1, 3)), "context": 9}
    options = {
        "kernel": st.integers(2, 3),
        "stride": st.integers(1, 4),
        "padding": st.integers(0, 1),
        "heads": st.sampled_from([n for n in (1, 2, 3) if values.get("D", 1) % n == 0]),
        "causal": st.booleans(),
        "training": st.booleans(),
    }
    values |= {name: draw(options[name]) for name in operation.options if name in options}
    indices = {"embedding": ("ids", "V"), "cross_entropy": ("targets", "C")}
    if operation.name in indices:
        array, axis = indices[operation.name]
        values[array] = integers(values[axis])
    return Case("random", values)


@pytest.mark.parametrize("op", LAYERS)
@settings(max_examples=8)
@given(data=st.data())
def test_a_layer_on_random_shapes(op, data):
    trial = Trial(CATALOGUE[op], data.draw(cases(CATALOGUE[op])), Settings(), seed=0)
    assume(not trial.reference.flaw)
    finding = examine(BuiltinEngine(), trial).finding
    assert finding.verdict == "pass", (finding.first_wrong, finding.output)
