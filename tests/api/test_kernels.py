"""What a kernel may be, what it is given, and what the report holds."""

import copy
import random
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import backcheck

GENERATOR = torch.Generator().manual_seed(0)


def randn(*shape):
    return torch.randn(shape, generator=GENERATOR)


def gated(a, b):
    return torch.sigmoid(a) * b


def on_numpy(a, b, slip=1):
    s = 0.5 + 0.5 * np.tanh(a / 2)
    return s * b, lambda dy: {"a": dy * b * s * (1 - slip * s), "b": dy * s}


def test_a_numpy_kernel_returns_its_backward():
    example = randn(3, 5).numpy(), randn(3, 5).numpy()
    backcheck.assert_conforms(on_numpy, gated, example)
    (failure,) = backcheck.check(lambda a, b: on_numpy(a, b, slip=0), gated, example).failures
    assert failure.tensor == "grad.a"
    assert [(type(array), array.shape) for array in failure.example] == [(np.ndarray, (1, 1))] * 2


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [(lambda a, b: on_numpy(a, b)[0], np.array), (lambda a, b: gated(a, b).detach(), torch.tensor)],
)
def test_a_kernel_with_no_backward_fails_unless_that_is_said(kernel, kind):
    example = kind(np.float32([1, -2, 0.3])), kind(np.float32([0.5, 2, -1]))
    with pytest.raises(AssertionError, match="no gradient for a"):
        backcheck.assert_conforms(kernel, gated, example, vary=())
    backcheck.assert_conforms(kernel, gated, example, vary=(), backward=False)


def test_only_the_inputs_that_require_a_gradient_get_one_if_some_do():
    def kernel(a, b):
        return gated(a, b.detach())

    assert backcheck.check(kernel, gated, (randn(4).requires_grad_(), randn(4)), vary=()).passed
    assert not backcheck.check(kernel, gated, (randn(4), randn(4)), vary=()).passed


def test_a_custom_operator():
    @torch.library.custom_op("backcheck_tests::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x * x

    square.register_autograd(
        lambda ctx, dy: 2 * dy * ctx.saved_tensors[0],
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    backcheck.assert_conforms(square, torch.square, (randn(3, 5),))
    backcheck.assert_conforms(torch.square, lambda x: square(x), (randn(3, 5),), vary=())


def test_an_example_function_gives_sizes_to_vary_and_lists_to_keep_to():
    seen = set()

    def kernel(x, causal):
        seen.add((*x.shape, causal))
        return x.tril() if causal else x + 0

    def example(T=4, D=[8, 16], causal=[False, True]):  # noqa: B006
        return randn(T, D), causal

    backcheck.assert_conforms(kernel, lambda x, causal: x.tril() if causal else x + 0, example)
    assert {own[1:] for own in seen} == {(8, False), (8, True), (16, False), (16, True)}
    assert {1, 17, 1025} <= {own[0] for own in seen}


def test_with_nothing_to_vary_the_kernel_sees_the_example_alone():
    seen, x = [], randn(4, 6)[:, ::2]
    report = backcheck.check(lambda x: seen.append(x) or x.sin(), torch.cos, (x,), vary=())
    assert [case.verdict for case in report.cases] == ["fail"]
    assert all(torch.equal(own, x) and own.stride() == x.stride() for own in seen)


def test_a_kernel_may_refuse_a_derived_case_but_not_the_example():
    def kernel(x):
        assert x.shape[-1] == 8 and x.is_contiguous(), "only rows of 8"
        return x.sin()

    report = backcheck.assert_conforms(kernel, torch.sin, (randn(3, 8),))
    assert "only rows of 8" in str(report)
    assert not backcheck.check(kernel, torch.sin, (randn(3, 7),)).passed


def test_the_example_is_among_what_was_compared():
    def kernel(x):
        if x.shape == (3, 8):
            raise NotImplementedError
        return x.sin()

    assert not backcheck.check(kernel, torch.sin, (randn(3, 8),), vary=["sizes"]).passed


def test_a_changed_input_fails_unless_it_is_declared():
    arguments = lambda x: x.relu_(), lambda x: x.relu(), (randn(3, 8),)
    assert backcheck.check(*arguments, vary=()).failures[0].tensor == "changed.x"
    assert "declared: inputs" in str(backcheck.assert_conforms(*arguments, inputs="overwritten"))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm, self.act = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True)
        self.down = nn.Linear(8, 6)

    def forward(self, x):
        return x + self.down(self.act(self.norm(self.up(x))))


def test_a_module_is_judged_on_the_references_weights_and_its_wrong_layer_is_named():
    reference, kernel, example = Block(), Block(), (randn(9, 6),)
    report = backcheck.assert_conforms(kernel, reference, example, vary=("values",))
    assert {"grad.up.weight", "norm.running_var"} <= {
        str(own.name) for own in report.cases[0].measures
    }

    kernel.norm.eps = 1e-2
    (failure,) = backcheck.check(kernel, reference, example, vary=()).failures
    assert failure.where.startswith("layer norm ")
    assert [own.layer for own in failure.culprits["Block/example"]] == ["norm"]

    kernel.up = nn.Linear(6, 8, bias=False)
    with pytest.raises(ValueError, match=r"the kernel has no up\.bias"):
        backcheck.check(kernel, reference, example)


def test_the_process_is_left_as_it_was():
    def state():
        generators = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        return *generators, torch.get_num_threads(), torch.get_default_dtype(), np.empty

    def example(N=4):
        return (torch.randn(N, 6) + np.random.rand() + random.random(),)

    modules, x = (Block(), Block()), randn(5, 6).requires_grad_()
    copies, before = copy.deepcopy((*modules, x)), state()
    with torch.no_grad():
        backcheck.assert_conforms(*modules, example, vary=("layouts",))
        backcheck.assert_conforms(*modules, (x,), vary=())
    assert state() == before
    assert torch.equal(x, copies[2]) and x.grad is None
    for module, same in zip(modules, copies, strict=False):
        torch.testing.assert_close(module.state_dict(), same.state_dict(), rtol=0, atol=0)
        assert all(parameter.grad is None for parameter in module.parameters())
        assert not any(layer._forward_hooks for layer in module.modules())


def test_the_same_seed_gives_the_same_report():
    def text(seed):
        return str(
            backcheck.check(
                torch.sin, torch.tanh, lambda N=4: (torch.randn(N),), seed=seed, vary=()
            )
        )

    assert text(1) == text(1) != text(2).replace("seed=2", "seed=1").replace("seed 2", "seed 1")


def test_importing_it_loads_nothing_heavy_and_a_check_needs_nothing_of_posix():
    code = """if True:
        import os, signal, sys, backcheck
        assert not {"numpy", "torch"} & sys.modules.keys()
        import torch
        del os.killpg, os.setsid, signal.SIGHUP, signal.SIGKILL, signal.SIGPIPE
        torch.set_num_threads(2)
        backcheck.assert_conforms(torch.sin, torch.sin, (torch.ones(3),), vary=())
        assert torch.get_num_threads() == 2
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def bugs():
    path = Path(__file__).parents[3] / "shared/cases/kernel_bugs.py"
    if not path.exists():
        pytest.skip("the kernel bugs are not beside this checkout")
    return runpy.run_path(str(path))["BUGS"]


@pytest.mark.parametrize(
    "name", ["N01", "N05", "N08", "N16", "N18", "N19", "N21", "N24", "N25", "N28", "N30"]
)
def test_a_reported_bug_fails_on_its_trigger_and_its_fix_passes(bugs, name):
    bug = bugs[name]
    passed = [
        backcheck.check(bug.make(wrong), bug.reference, bug.trigger(), vary=()).passed
        for wrong in (False, True)
    ]
    assert passed == [True, False]
