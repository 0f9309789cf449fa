"""Half-precision kernels through the Python API."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import backcheck

BF16, FP16 = torch.bfloat16, torch.float16


@pytest.fixture
def checked(kernels):
    def run(name, dtype, bug=None, fused=True, factors=None, sizes=None, vary=(), **keywords):
        family = kernels.FAMILIES[name]
        kernel = family.kernel(kernels.Style(dtype, fused, bug), factors)
        torch.manual_seed(0)
        example = family.example(dtype)(**sizes or {})
        return backcheck.check(kernel, family.reference, example, vary=vary, **keywords)

    return run


def test_right_kernels_pass_with_no_note(kernels, checked):
    for name, dtype in zip(kernels.FAMILIES, itertools.cycle([BF16, FP16])):
        report = checked(name, dtype, fused=False)
        assert report.passed and "note" not in str(report), report


@pytest.mark.parametrize(
    ("name", "place", "tensor"),
    [("LayerNorm", 1, "grad.weight"), ("tiled attention", 0, "grad.q"), ("scan", 1, "grad.gate")],
)
def test_two_percent_in_one_gradient_fails_and_gets_no_line(checked, name, place, tensor):
    (failure,) = checked(name, BF16, factors={place: 1.02}).failures
    assert failure.tensor == tensor and not failure.declare


@pytest.mark.parametrize(
    ("name", "dtype", "bug", "sizes", "cause"),
    [
        ("RMSNorm", BF16, "low accumulator", {"N": 512, "D": 16}, "after every term"),
        ("long matrix product", FP16, "low accumulator", {"K": 8192, "N": 4}, "every 32 terms"),
        ("RoPE", BF16, "low positions", {"T": 300, "pairs": 4}, "indices in bfloat16"),
        ("RoPE", FP16, "low angles", {"T": 300, "pairs": 4}, "angles in float16"),
    ],
)
def test_causes(checked, name, dtype, bug, sizes, cause):
    (failure,) = checked(name, dtype, bug, sizes=sizes).failures
    assert cause in failure.cause and not failure.declare


def test_another_base_is_not_put_down_to_rounded_angles(checked):
    (failure,) = checked("RoPE", BF16, "another base", sizes={"T": 300, "pairs": 4}).failures
    assert "bfloat16" not in (failure.cause or "")


def test_an_overflow_inside_is_found_from_an_ordinary_example(checked):
    sizes = {"N": 2, "D": 16}
    report = checked("RMSNorm", FP16, "overflow", sizes=sizes, vary=["values"], backward=False)
    assert report.failures[0].cause.startswith("overflow inside: a sum is held in float16")


def test_truncation_is_a_note_and_fails_a_fused_kernel(checked):
    report = checked("SwiGLU", BF16, "truncation")
    assert report.passed and "truncation in output, grad.gate, grad.up" in str(report)
    (failure,) = checked("SwiGLU", BF16, "truncation", intermediates="float32").failures
    assert failure.cause.startswith("truncation") and not failure.declare


def test_truncation_inside_shows_as_a_drift():
    def cut(x):
        return (x.view(torch.int32) & -(1 << 16)).view(torch.float32)

    def kernel(a, b):
        return (cut(a.float().sigmoid()) * b.float()).to(BF16)

    example = lambda N=[32]: (torch.randn(N, 64).to(BF16), torch.randn(N, 64).to(BF16))  # noqa: E731
    keywords = {"vary": ["values"], "backward": False}
    report = backcheck.check(kernel, lambda a, b: a.sigmoid() * b, example, **keywords)
    assert report.passed and "a drift towards zero in output" in str(report)


def test_a_kernel_that_only_rounds_more_gets_a_factor_that_accepts_it():
    def kernel(x):
        factors = torch.linspace(1.1, 1.9, 40).tolist()
        for factor in [*factors, *(1 / factor for factor in factors)]:
            x = (x.float() * factor).to(BF16)
        return x * 3

    arguments = kernel, lambda x: x * 3, lambda N=[512]: (torch.randn(N).to(BF16),)
    keywords = {"vary": ["layouts"], "backward": False}
    (failure,) = backcheck.check(*arguments, **keywords).failures
    assert "the formula fits" in failure.cause and list(failure.declare) == ["budget_factor"]
    assert backcheck.check(*arguments, **keywords, **failure.declare).passed


def test_a_kernel_that_is_not_fused_as_declared_is_told_so(checked):
    keywords = {"fused": False, "vary": ["layouts"], "backward": False, "intermediates": "float32"}
    (failure,) = checked("scan", BF16, **keywords).failures
    assert failure.declare == {"intermediates": "bfloat16"}


@pytest.mark.parametrize(("formula", "fits"), [(torch.tanh, True), (F.hardtanh, False)])
def test_a_float16_table_gets_a_line_only_for_the_right_formula(formula, fits):
    def kernel(x):
        return formula(x.half().float()).half().float()

    arguments = kernel, lambda x: x.tanh(), lambda N=[256]: (torch.randn(N),)
    keywords = {"vary": ["layouts"], "backward": False}
    (failure,) = backcheck.check(*arguments, **keywords).failures
    assert failure.declare == ({"intermediates": "float16"} if fits else {})
    assert backcheck.check(*arguments, **keywords, intermediates="float16").passed == fits


def test_a_result_of_another_dtype_fails():
    example = (torch.randn(8, 8).to(BF16),)
    report = backcheck.check(lambda x: x.float().exp(), lambda x: x.exp(), example, vary=())
    assert not report.passed and "its dtype is float32, not bfloat16" in str(report)
