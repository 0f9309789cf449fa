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
from backcheck.conformance.forms import problem_of
from backcheck.conformance.judge.examine import examine

SIZE = st.integers(3, 9)
LAYERS = [
    op for op in CATALOGUE if CATALOGUE[op].form == "layer" and op in BuiltinEngine().functions
]


@st.composite
def cases(draw, operation):
    axes = " ".join([*operation.arrays.values(), operation.output]).split()
    values = {axis: draw(SIZE) for axis in sorted({*axes} - {*operation.tied})}
    if operation.name == "rope":
        values["d"] *= 2
    draws = {array: integers(values[axis]) for array, axis in operation.indices.items()}
    lead = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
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
    return Case(
        "random",
        {n: v for n, v in values.items() if n not in operation.options},
        {n: values[n] for n in operation.options if n in values},
        draws,
        lead,
    )


@pytest.mark.parametrize("op", LAYERS)
@settings(max_examples=8)
@given(data=st.data())
def test_a_layer_on_random_shapes(op, data):
    trial = Trial(CATALOGUE[op], data.draw(cases(CATALOGUE[op])), Settings(), seed=0)
    assume(not problem_of(trial, True).flaw)
    finding = examine(BuiltinEngine(), trial).finding
    assert finding.verdict == "pass", (finding.wrong, finding.output)
