import numpy as np
import pytest

from backcheck.conformance.cases.records import Case
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.forms import problem_of
from backcheck.conformance.judge.measure import judge, measure
from backcheck.oracle.budget import within_noise
from backcheck.oracle.names import OUTPUT, Name
from backcheck.oracle.precision import Precision

TRUTH = np.linspace(1, 2, 1000).reshape(1, 1000)


def expected(noise):
    return within_noise(TRUTH, [TRUTH + noise], Precision())


@pytest.mark.parametrize(("error", "passes"), [(7.9e-5, True), (8.1e-5, False)])
def test_the_budget_is_eight_times_the_noise(error, passes):
    assert measure(OUTPUT, TRUTH + error, expected(1e-5)).passed == passes


def test_both_norms_count():
    spike = np.eye(1, 1000) * 1e-3
    assert not measure(OUTPUT, TRUTH + spike, expected(1e-5)).passed  # within the RMS budget
    assert not measure(OUTPUT, TRUTH + 1e-3, expected(spike)).passed  # within the maximum's


@pytest.mark.parametrize("got", [TRUTH[0], TRUTH.T, TRUTH * np.nan, TRUTH * np.inf, None])
def test_wrong_shapes_non_finite_values_and_missing_tensors_fail(got):
    tensors = {} if got is None else {OUTPUT: got}
    assert [m.passed for m in judge(tensors, {OUTPUT: expected(1e-5)})] == [False]


def test_a_budget_that_zeros_would_pass_is_noticed():
    assert expected(1.0).resolution > 1
    assert expected(1e-5).resolution < 1e-4


def test_a_blunt_case_is_an_error_and_never_a_pass(cli, monkeypatch):
    from backcheck.conformance.cases.draws import normal

    drowned = Case("drowned", {"rows": 3, "D": 4}, draws={"x": normal(1e-3, mean=1e4)})
    monkeypatch.setitem(vars(CATALOGUE["layer_norm"]), "cases", [drowned])
    (only,) = cli("check", "--op", "layer_norm").cases
    assert only["verdict"] == "error"
    assert "wrong result would pass" in only["message"]


def test_a_case_differs_by_seed(trial):
    def x(seed):
        return problem_of(trial("relu/square", seed), True).inputs[Name("input", "x")]

    assert np.array_equal(x(0), x(0))
    assert not np.array_equal(x(0), x(1))
