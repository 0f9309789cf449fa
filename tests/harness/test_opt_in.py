"""An adapter gets a further option or shape only where its signature names it."""

from pathlib import Path

import pytest

from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.in_process import InProcessEngine
from backcheck.conformance.runner import check as run

RELU = "def relu(x): return np.maximum(x, 0)\n"


@pytest.mark.parametrize("op", [op for op, own in CATALOGUE.items() if own.opt_in])
def test_keywords_do_not_take_an_opt_in_option(mutant, op):
    right, given = mutant().functions[op], set()

    def function(**arguments):
        given.update(arguments)
        return right(**arguments)

    results = run(InProcessEngine("adapter", {op: function}), Settings(vary=()), 0, [op])
    assert {own.verdict for own in results.findings} == {"pass"}
    assert not given & set(CATALOGUE[op].opt_in)


def test_a_case_that_is_asked_for_by_name_says_what_it_takes(check):
    result = check("def softmax(x): return x", "--op=softmax/first-axis")
    assert [case["message"] for case in result.cases] == ["takes no dim"]


def test_a_declared_reduction_is_the_default_of_the_option(mutated):
    assert mutated("cross_entropy", reduction="sum").passed
    by_all_rows = "int(counted.sum()) if", "targets.size if"
    assert mutated("cross_entropy", by_all_rows, reduction="batch_mean").passed


@pytest.mark.parametrize("arguments", ["x, eps", "x, weight, eps, affine"])
@pytest.mark.parametrize(("power", "status"), [(0.5, 0), (0.49, 1)])
def test_a_norm_with_no_weight(check, arguments, power, status):
    source = f"""
    def rms_norm({arguments}):
        return x / (np.mean(x * x, -1, keepdims=True) + eps) ** {power}
    """
    result = check(source, "--op=rms_norm/no-weight")
    assert (result.status, len(result.ran)) == (status, 1)


def test_a_helper_with_the_name_of_an_operation_is_named_and_left_alone(check):
    result = check(RELU + "def log_softmax(z): return z\ndef rope(x, cos, sin): return x")
    assert result.status == 0
    assert (
        "log_softmax(z) was not checked, since the operation is log_softmax(x, dim)" in result.out
    )
    assert "rope(x, cos, sin) was not checked" in result.out


def test_the_plainest_signatures_are_judged_at_the_defaults(check):
    source = """
    def softplus(x):
        return np.logaddexp(x, 0), lambda dy: {"x": dy * np.exp(-np.logaddexp(-x, 0))}

    def rmsprop(params, lr):
        squares = [0 * param for param in params]
        def step(grads):
            for param, square, grad in zip(params, squares, grads):
                square += 0.01 * (grad * grad - square)
                param -= lr * grad / (np.sqrt(square) + 1e-8)
            return {"params": params}
        return step
    """
    for dtype in ("float32", "float64"):
        result = check(source, toml=f'dtype = "{dtype}"')
        assert result.status == 0, result.out
        assert {case["op"] for case in result.ran} == {"softplus", "rmsprop"}


PROGRAM = """
#include "backcheck.h"
static void check_softmax(void) { bc_unsupported(bc_has("dim") ? "it got dim" : "it got none"); }
int main(int argc, char **argv) {
    bc_op ops[] = {{"softmax", check_softmax, ""}, {"softmax__any", check_softmax, "dim"}};
    return bc_main(argc, argv, ops, 2);
}
"""


def test_a_program_gets_an_option_only_if_it_supports_it(cli, compile_c):
    Path("engine.c").write_text(PROGRAM)
    compile_c("engine.c")
    cases = cli("check", "--exec", "./engine", "--op=softmax/plain").cases
    assert [case["message"] for case in cases] == ["it got none", "it got dim"]


def test_a_layer_of_a_model_gains_no_key(check):
    source = """
    def sequential(params, layers, loss):
        raise NotImplementedError(" ".join(sorted({key for own in layers for key in own})))
    """
    cases = check(source, "--op=sequential/strided-conv", "--op=sequential/pre-and-post-norm").cases
    assert [case["message"] for case in cases] == [
        "kernel name op padding stride",
        "eps layers name op",
    ]


def recurrent(op, rows, inputs):
    weights = f"weight_ih = [{rows}, {inputs}], weight_hh = [{rows}, 4]"
    return f'{{ op = "{op}", {weights}, bias_ih = [{rows}], bias_hh = [{rows}] }}'


IMAGES = """
    { op = "conv2d", weight = [6, 2, 2, 2], groups = 2, dilation = 2 },
    { op = "group_norm", num_groups = 3, weight = [6], bias = [6] },
    { op = "silu" },
    { op = "avg_pool2d", kernel = [1, 2], stride = [1, 2], padding = 0 },
    { op = "conv_transpose2d", weight = [6, 2, 2, 2], bias = [2], stride = 2 },
    { op = "elu", alpha = 0.5 },
    { op = "upsample", mode = "bilinear" },
    { op = "rope", pairing = "interleaved", offset = 2 },
    { op = "softmax", dim = -2 },
    { op = "layer_norm", affine = false },
"""
SEQUENCES = f"""
    {{ op = "conv1d", weight = [4, 3, 2], bias = [4] }},
    {{ op = "leaky_relu" }},
    {{ op = "conv_transpose1d", weight = [4, 3, 2] }},
    {recurrent("rnn", 4, 5)}, {{ op = "swiglu" }},
    {recurrent("gru", 12, 2)}, {{ op = "geglu" }},
    {recurrent("lstm", 16, 2)}, {{ op = "selu" }}, {{ op = "softplus" }}, {{ op = "log_softmax" }},
"""


@pytest.mark.parametrize(
    ("layers", "shape", "optimizer", "bug"),
    [
        (IMAGES, [2, 4, 5, 6], "adadelta", ("y + alpha)", "y + 1)")),
        (SEQUENCES, [4, 3, 5], "rmsprop", ("0, dkept * f", "0, dkept")),
        (SEQUENCES, [4, 3, 5], "adagrad", ('s["sum"] + g * g', "g * g")),
    ],
    ids=["adadelta", "rmsprop", "adagrad"],
)
def test_a_model_of_the_further_layers(looped, layers, shape, optimizer, bug):
    lr = 1.0 if optimizer == "adadelta" else 0.01
    Path("backcheck.toml").write_text(
        f'[sequential]\ninput = {shape}\nloss = "mse"\noptimizer = "{optimizer}"\nlr = {lr}\n'
        f"steps = 10\nlayers = [{layers}]"
    )
    for case in ("yours", "yours-curve"):
        right = looped(f"sequential/{case}")
        assert right.status == 0, right.out
    assert looped("sequential/yours-curve", bug).bad[0]["verdict"] == "fail"


@pytest.mark.parametrize(
    ("layer", "message"),
    [('op = "elu"', "it has no elu"), ('op = "softmax", dim = 0', "its softmax takes no dim")],
)
def test_the_built_in_engine_declines_a_layer_that_it_lacks(cli, layer, message):
    layers = f'{{ op = "linear", weight = [3, 4] }}, {{ {layer} }}'
    Path("backcheck.toml").write_text(f"[sequential]\ninput = [5, 4]\nlayers = [{layers}]")
    (case,) = cli("check", "--config=backcheck.toml", "--op=sequential/yours").cases
    assert case["verdict"] == "unsupported" and message in case["message"]
