"""Bugs that the derived cases must find, and what is said of a user's own kernel."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import backcheck
from backcheck.conformance.cases.settings import VARY
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.explorer import derived_cases
from backcheck.conformance.explorer.sizes import MAX_VALUES, MAX_WORK
from backcheck.conformance.forms import form_of
from backcheck.conformance.judge.examine import examine
from backcheck.conformance.selection import trials_of

SGD_STEP = """\
            velocities[i] = momentum * velocities[i] - lr * (grad + weight_decay * params[i])
            params[i] += velocities[i]
"""
ALIASING_STEP = """\
            grad = grad + weight_decay * params[i] if weight_decay else grad
            is_first = isinstance(velocities[i], int)
            velocities[i] = grad if is_first else momentum * velocities[i] + grad
            params[i] -= lr * velocities[i]
"""
# operation, right, wrong
MISSED_BY_FIXED_INPUTS = {
    "mask of -1e4": ("attention", "scores, -1e30))[0] * seen", "scores, -1e4))[0] * seen"),
    "maximum from -10000": (
        "softmax",
        "x - x.max(-1, keepdims=True)",
        "x - x.max(-1, keepdims=True, initial=-10000)",
    ),
    "finite padding": ("max_pool2d", "padding, -np.inf)", "padding, -1e30)"),
    "t capped": (
        "adam",
        "powers[...] *= beta1, beta2",
        "powers[...] = np.maximum(powers * (beta1, beta2), (beta1**1000, beta2**1000))",
    ),
    "aliased buffer": ("sgd", SGD_STEP, ALIASING_STEP),
    "odd width": ("sinusoidal_positions", "% 2) / width)", "% 2) / (width + width % 2))"),
    "unbatched logits": (
        "cross_entropy",
        "gradient / divisor",
        "gradient / (divisor if logits.ndim > 1 else len(logits))",
    ),
    "soft targets": (
        "bce_with_logits",
        "(sigmoid(logits)[0] - targets)",
        "(sigmoid(logits)[0] - (targets > 0.5))",
    ),
}


@pytest.mark.parametrize("bug", MISSED_BY_FIXED_INPUTS)
def test_a_bug_that_needs_a_size_a_value_or_memory_is_caught(mutant, trial, bug):
    op, right, wrong = MISSED_BY_FIXED_INPUTS[bug]
    engine, first = mutant((right, wrong)), trial(f"{op}/{CATALOGUE[op].cases[0].name}")
    trials = trials_of(engine, first, engine.signatures()[op])
    failing = next(own for own in trials if examine(engine, own).finding.verdict == "fail")
    assert failing.id != first.id
    assert examine(mutant(), failing).finding.verdict == "pass"


def test_soft_targets_of_cross_entropy_are_tried_once_they_are_declared(mutated):
    hardened = ("    top = logits", "    targets = targets.argmax(-1)\n    top = logits")
    assert mutated("cross_entropy", hardened, targets="one_hot").passed
    assert not mutated("cross_entropy", hardened, targets="probabilities").passed


@pytest.mark.parametrize("example", ["softmax/plain", "sgd/one-tensor"])
def test_derived_cases_are_the_same_on_every_seed_and_stay_under_the_cap(trial, example):
    first, second = trial(example, 0), trial(example, 7)
    cases = derived_cases(first)
    assert [case.name for case in cases] == [case.name for case in derived_cases(second)]
    values, work = np.max([form_of(first).work(first.of(case)) for case in cases], axis=0)
    assert MAX_VALUES / 10 < values <= MAX_VALUES
    assert work <= MAX_WORK


def with_backward_of(right, wrong):
    def kernel(*arguments):
        other = wrong(*arguments)
        return right(*arguments).detach() + (other - other.detach())

    return kernel


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * weight


def rms_norm_in_blocks(x, weight):
    width = x.shape[-1]
    summed = x[..., : width - width % 32] if width > 32 else x
    return x * torch.rsqrt(summed.square().sum(-1, keepdim=True) / width + 1e-5) * weight


def test_a_sum_of_whole_blocks_gets_its_when_where_and_cause():
    def example(rows=4, D=64):
        return torch.randn(rows, D), torch.randn(D)

    kernel = with_backward_of(rms_norm, rms_norm_in_blocks)
    (failure,) = backcheck.check(kernel, rms_norm, example).failures
    assert failure.smallest.inputs == "x[1,33], weight[33]"
    assert failure.when == "D > 32 and D is not a multiple of 32"
    assert re.match(r"every element|all but \d of", failure.where)
    line = rms_norm.__code__.co_firstlineno + 1
    assert f"`x.square().mean(-1, keepdim=True)` (test_explorer.py:{line})" in failure.cause
    assert "whole blocks of 32" in failure.cause


def gated_norm(x, weight, gate):
    centred = x - x.mean(-1, keepdim=True)
    variance = centred.square().mean(-1, keepdim=True)
    scaled = centred / torch.sqrt(variance + 0.01)
    return scaled * weight + torch.tanh(gate)


def slipped(right, wrong):
    source = Path(__file__).read_text("utf-8").partition("def gated_norm")[2].partition("\n\n")[0]
    assert right in source
    namespace = {"torch": torch}
    exec("def gated_norm" + source.replace(right, wrong, 1), namespace)
    return namespace["gated_norm"]


# right, wrong, words of the cause
SLIPS = [
    ("+ 0.01", "+ 0.03", "the constant 0.01 is 0.03"),
    ("square().mean(", "square().sum(", "is not divided by the count"),
    ("x.mean(-1,", "x.mean(0,", "runs along axis 0"),
    ("torch.sqrt(variance + 0.01)", "(variance + 0.01)", "the sqrt is left out"),
    ("+ torch.tanh", "- torch.tanh", "- in place of +"),
    ("torch.tanh", "torch.sigmoid", "sigmoid in place of tanh"),
    ("variance + 0.01", "variance.detach() + 0.01", "is missing"),
    ("scaled * weight", "scaled.detach() * weight + scaled - scaled.detach()", "unchanged"),
]


@pytest.mark.parametrize(("right", "wrong", "words"), SLIPS, ids=range(len(SLIPS)))
def test_a_textbook_slip_is_told_by_the_line_of_the_reference(right, wrong, words):
    torch.manual_seed(0)
    example = torch.randn(5, 7), torch.randn(7), torch.randn(5, 7)
    report = backcheck.check(slipped(right, wrong), gated_norm, example, vary=["values"])
    assert words in str(report.failures[0].cause), report
    assert "(test_explorer.py:" in report.failures[0].cause


def test_a_slip_inside_a_stock_function_is_told_by_its_textbook_formula():
    def reference(x):
        return torch.softmax(x * 0.5, -1)

    def without_the_second_term(x):
        exps = (x * 0.5).exp()
        return exps / exps.sum(-1, keepdim=True).detach()

    torch.manual_seed(0)
    report = backcheck.check(without_the_second_term, reference, (torch.randn(5, 7),), vary=[])
    inside = "`exps.sum(dim, keepdim=True)` inside `torch.softmax(x * 0.5, -1)` (test_explorer.py:"
    assert f"the gradient through {inside}" in str(report.failures[0].cause), report


def test_a_tail_that_a_c_program_leaves_alone_is_called_never_written(cli, compile_c, edited):
    loop = "i < n; i++) y[i]"
    source = edited(
        "backcheck/starters/c/engine.c", (loop, "i < (n < 8 ? n : n / 8 * 8); i++) y[i]")
    )
    Path("engine.c").write_text(source)
    compile_c("engine.c")
    out = cli("check", "--exec", "./engine", "--op", "tanh").out
    assert re.search("where: .*the last .*never written", out), out
    assert "the number of values in x > 8 and " in out


PADDED_LOG = "log_sum - logits, 0)", "-np.log(softmax(logits)[0] + 1e-12), 0)"


def test_a_padded_log_is_unstable_and_passes_with_its_max_input(mutated):
    (failure,) = mutated("cross_entropy", PADDED_LOG, vary=VARY).failures
    assert failure.is_unstable
    assert "padded by 1e-12" in failure.cause
    assert "|logits| reaches about" in failure.when
    assert list(failure.declare) == ["max_input"]
    assert mutated("cross_entropy", PADDED_LOG, vary=VARY, **failure.declare).passed


def test_a_repeated_failing_check_imports_no_torch(edited):
    change = ("(1 - y) * (1 + y)", "(1 - y) * (1.5 + y)")
    Path("adapter.py").write_text(edited("tests/support/looped_adapter.py", change), "utf-8")
    script = (
        "import sys; from backcheck.cli import main;"
        "print(main(['check', 'adapter.py', '--op', 'tanh']), 'torch' in sys.modules)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[1].endswith("1 False\n")
