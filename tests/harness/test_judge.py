import numpy as np
import pytest
import torch
import torch.nn.functional as F

from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.judge import judge, measure, resolution, within_noise
from backcheck.conformance.runner import select
from backcheck.oracle.sequential_sums import SequentialSums

TRUTH = np.linspace(1, 2, 1000).reshape(1, 1000)


def expected(noise):
    return within_noise({"y": TRUTH}, [{"y": TRUTH + noise}], "float32", {})["y"]


@pytest.mark.parametrize(("error", "passes"), [(7.9e-5, True), (8.1e-5, False)])
def test_the_budget_is_eight_times_the_noise(error, passes):
    assert measure("y", TRUTH + error, expected(1e-5)).passed == passes


def test_both_norms_count():
    spike = np.eye(1, 1000) * 1e-3
    assert not measure("y", TRUTH + spike, expected(1e-5)).passed  # within the RMS budget
    assert not measure("y", TRUTH + 1e-3, expected(spike)).passed  # within the maximum's


@pytest.mark.parametrize("got", [TRUTH[0], TRUTH.T, TRUTH * np.nan, TRUTH * np.inf, None])
def test_wrong_shapes_non_finite_values_and_missing_tensors_fail(got):
    tensors = {} if got is None else {"y": got}
    assert [m.passed for m in judge(tensors, {"y": expected(1e-5)})] == [False]


def test_a_budget_that_zeros_would_pass_is_noticed():
    assert resolution(expected(1.0), "float32") > 1
    assert resolution(expected(1e-5), "float32") < 1e-4


def test_a_blunt_case_is_an_error_and_never_a_pass(cli, monkeypatch):
    from backcheck.conformance.cases.draws import normal
    from backcheck.conformance.cases.records import case
    from backcheck.conformance.catalogue import CATALOGUE

    drowned = case("drowned", lead=(3,), D=4, x=normal(1e-3, mean=1e4))
    monkeypatch.setitem(vars(CATALOGUE["layer_norm"]), "cases", [drowned])
    (only,) = cli("check", "--op", "layer_norm").cases
    assert only["verdict"] == "error"
    assert "wrong result would pass" in only["message"]


BIG = 2.0**24  # float32 cannot add 1 to it
ROW = torch.tensor([BIG] + [1.0] * 255)
ONES = torch.ones(256)


@pytest.mark.parametrize(
    "total",
    [
        lambda: ROW.sum(),
        lambda: ROW.mean() * 256,
        lambda: ROW[None] @ ONES[:, None],
        lambda: ROW.expand(3, 256) @ ONES.expand(5, 256).T,
        lambda: F.linear(ROW[None], ONES.expand(2, 256), torch.zeros(2)),
        lambda: ROW.expand(2, 3, 256) @ torch.ones(2, 256, 4),
        lambda: F.conv2d(ROW.view(1, 1, 16, 16), ONES.view(1, 1, 16, 16)),
    ],
)
def test_the_noise_runs_add_term_by_term(total):
    with SequentialSums():
        assert (total() == BIG).all()


def test_the_noise_runs_reach_the_sums_in_fused_operators():
    x = torch.randn(4, 3, 64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    for fused in (
        lambda: F.layer_norm(x, (64,)),
        lambda: F.batch_norm(x, None, None, training=True),
        lambda: F.softmax(x, -1),
        lambda: F.log_softmax(x, -1),
    ):
        y = fused()
        for step in (fused, lambda y=y: torch.autograd.grad(y, x, x, retain_graph=True)[0]):
            plain, mode, sums = step(), SequentialSums(), []
            mode.order = lambda terms, sums=sums: sums.append(terms) or slice(None)
            with mode:
                torch.testing.assert_close(step(), plain, atol=1e-4, rtol=1e-4)
            assert sums


def test_a_case_is_the_same_alone_and_differs_by_seed():
    def x(seed, *names):
        return next(
            t for t in select(Settings(), seed, names) if t.id == "relu/square"
        ).reference.arrays["x"]

    assert np.array_equal(x(0), x(0, "relu/square"))
    assert not np.array_equal(x(0), x(1))
