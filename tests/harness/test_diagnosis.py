"""Bugs planted in an engine that shares no code with the oracle's list of mistakes."""

from dataclasses import replace
from pathlib import Path

import pytest

from backcheck import impl
from backcheck.audit import BEYOND, ITEMS
from backcheck.audit.records import put_back
from backcheck.conformance.cases.conventions import toml_line
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.forms.dropout import AT_ZEROS
from backcheck.conformance.runner import check

BUGS = {bug.key: bug.fault for bug in BEYOND}
LAYER_NORM_BUG = ITEMS[9].faults[0].patches

# operation, right, wrong, the first wrong tensor, words of the cause
PLANTED = [
    ("mae", "np.sign(error)", "error / abs(error)", "grad.prediction", "NaN where"),
    ("dropout", "dy * mask / keep", "dy * (x * mask != 0) / keep", str(AT_ZEROS), "every zero"),
    (
        "linear",
        '"bias": _total_of_rows(dy)}',
        '"bias": _total_of_rows(dy) / len(rows)}',
        "grad.bias",
        "divided by batch size",
    ),
    ("linear", "_matmul(drows.T, rows)", "_matmul(rows.T, drows)", "grad.weight", "transposed"),
    ("linear", "_matmul(drows.T, rows)", "-_matmul(drows.T, rows)", "grad.weight", "sign"),
    ("linear", "_matmul(drows, weight)", "_matmul(drows * 1.001, weight)", "grad.x", "1.001"),
    (
        "linear",
        '"weight": _matmul(drows.T',
        '"weights": _matmul(drows.T',
        "grad.weight",
        "'weights'",
    ),
    ("tanh", "(1 - y) * (1 + y)", "(1 - x * x)", "grad.x", "1 - x²"),
    ("gelu_tanh", "(1 + 3 * 0.044715", "(1 + 0.044715", "grad.x", "factor 3"),
    ("gelu_tanh", "x**3))", "x**2))", "output", "the exponent is 2"),
    ("gelu_tanh", "math.sqrt(2 / math.pi)", "2 / math.pi", "output", "0.797885 is 0.63662"),
    (
        "linear",
        "_matmul(rows, weight.T)",
        "(rows[:, 1:] @ weight.T[1:])",
        "output",
        "leaves out the first term",
    ),
    ("softmax", " - y * _total(y * dy)", "", "grad.x", "sum(dy·y) term is missing"),
    (
        "layer_norm",
        "_standardized(x, eps)\n    return x_hat",
        "_standardized(x, 1e-5)\n    return x_hat",
        "output",
        "eps is ignored",
    ),
    (
        "batch_norm",
        "running_mean += momentum",
        "running_mean += 0 * momentum",
        "running_mean",
        "never updated",
    ),
    ("conv2d", ":width] += dcells", ":width] = dcells", "grad.x", "overwrite"),
    ("max_pool2d", "padding, -np.inf)", "padding, 0)", "output", "padding is zeros"),
    (
        "avg_pool2d",
        "np.ones_like(cells) / area",
        "np.ones_like(cells)",
        "grad.x",
        "multiplied by kh·kw",
    ),
    (
        "attention",
        "_total(dy * y)) * scale",
        "_total(dy * y))",
        "grad.q",
        "scale 1/sqrt(d_head) is missing",
    ),
    ("attention", "behind >= 0", "behind >= -1", "output", "sees the next one"),
    ("multi_head_attention", 'for role in "qkv")', 'for role in "qv")', "grad.x", "path through k"),
    ("mse", "dy * 2 * error", "dy * error", "grad.prediction", "factor 2"),
    (
        "cross_entropy",
        "gradient / divisor",
        'gradient / (len(targets) if reduction == "mean" else 1)',
        "grad.logits",
        "divides by all rows",
    ),
    (
        "dropout",
        "rng.random(x.shape)",
        "rng.random(x.shape[-1]) + 0 * x",
        "independent values",
        "shared",
    ),
    (
        "dropout",
        "rng.random(x.shape) >= p",
        "rng.random(x.shape) < (p or 1)",
        "drop rate",
        "keeps a share p",
    ),
    ("sgd", "momentum * velocities[i] - lr", "-lr", "params.0", "momentum"),
    ("adamw", "_decoupled=weight_decay", "weight_decay=weight_decay", "m.0", "not decoupled"),
    ("clip_grad_norm", " if norm > max_norm else", " if norm else", "output.0", "not capped"),
]


@pytest.mark.parametrize(
    ("op", "right", "wrong", "tensor", "cause"), PLANTED, ids=range(len(PLANTED))
)
def test_a_planted_bug_gets_its_place_and_cause(mutated, op, right, wrong, tensor, cause):
    failures = mutated(op, (right, wrong)).failures
    causes = {own.cause for own in failures if own.tensor == tensor} - {None}
    assert causes
    assert all(cause in found for found in causes), causes


def test_an_unknown_bug_gets_facts_and_no_guess(mutated):
    right = "dy * (1 - y) * (1 + y)"
    (failure,) = mutated("tanh", (right, f"{right} + 0.01 * dy * np.sin(7 * x)")).failures
    assert (failure.tensor, failure.cause, failure.when) == ("grad.x", None, None)
    assert "backward disagrees with its own forward" in failure.notes[0]


# operation, right, wrong, when
CONDITIONS = [
    (
        "tanh",
        "y = np.tanh(x)",
        "y = np.tanh(x) * (1 + (x.shape[-1] > 256 and x.shape[-1] % 256 > 0))",
        "D > 256 and D is not a multiple of 256",
    ),
    (
        "tanh",
        "y = np.tanh(x)",
        "y = np.tanh(x) * (1 + (x.size > 22))",
        "the number of values in x > 22",
    ),
    ("batch_norm", "momentum * (mean[:, 0] -", "momentum * (mean[:, 0] +", "training is True"),
    ("mean_pool", "False) / length", "False) / len(x)", "B differs from T"),
    ("cross_entropy", "np.exp(logits - top)", "np.exp(top)", None),  # it only fades at large N
]


@pytest.mark.parametrize(("op", "right", "wrong", "when"), CONDITIONS, ids=range(len(CONDITIONS)))
def test_one_bug_is_one_failure_with_its_exact_condition(mutated, op, right, wrong, when):
    assert [own.when for own in mutated(op, (right, wrong), vary=("sizes",)).failures] == [when]


def test_an_engine_that_crashes_on_matrices_too_is_not_said_to_take_only_those(mutated):
    failures = mutated("linear", ("_matmul(drows.T, rows)", "_matmul(drows, rows)")).failures
    assert failures
    assert not any(own.declare for own in failures)


@pytest.mark.parametrize(
    ("slope", "note"), [(0.2, "backward agrees with its own"), (0, "disagrees with that")]
)
def test_another_function_is_told_from_an_inconsistent_one(check, slope, note):
    source = f"""
    def relu(x):
        return np.where(x > 0, x, 0.2 * x), lambda dy: {{"x": np.where(x > 0, dy, {slope} * dy)}}
    """
    assert note in check(source).out


CONVENTIONS = [
    ("gelu", ("def gelu(x):", "def gelu(x):\n    return gelu_tanh(x)"), 'gelu_form = "tanh"'),
    (
        "mae",
        ("abs(error)), lambda dy: {", "abs(error)) * error.size, lambda dy, n=error.size: {"),
        None,
    ),
    ("softmax", ("y * dy - y * _total(y * dy)", "dy"), 'softmax_backward = "fused"'),
    ("batch_norm", (" * n / (n - 1)", ""), 'running_variance = "biased"'),
    (
        "batch_norm",
        ("    rows = by_channel(x)", "    rows, momentum = by_channel(x), 1 - momentum"),
        'batch_norm_momentum = "old"',
    ),
    (
        "layer_norm",
        (
            "def layer_norm(x, weight=None, bias=None, eps=1e-5, affine=True):",
            "def layer_norm(x, weight, bias):\n    eps = 1e-6",
        ),
        "norm_eps = 1e-06",
    ),
    (
        "adam",
        ("(1 - powers[1])) + eps)", "(1 - powers[1]) + eps))"),
        'adam_eps_placement = "inside_sqrt"',
    ),
    ("sgd", ("- lr * (grad", "- lr * (1 - momentum) * (grad"), 'sgd_momentum = "average"'),
    (
        "attention",
        ("True if mask is None else mask", "True if mask is None else ~mask"),
        'mask = "true_blocks"',
    ),
    (
        "cross_entropy",
        ("    top = logits", "    targets = targets.argmax(-1)\n    top = logits"),
        'targets = "one_hot"',
    ),
    ("relu", ("def relu(x):", "def relu(x):\n    x *= x > 0"), 'inputs = "overwritten"'),
]


@pytest.mark.parametrize(("op", "change", "line"), CONVENTIONS, ids=range(len(CONVENTIONS)))
def test_a_convention_fails_until_its_line_is_declared(mutated, op, change, line):
    results = mutated(op, change)
    declared = {name: choice for own in results.failures for name, choice in own.declare.items()}
    assert not results.passed
    # With no line, forward follows a convention and backward does not: that is a bug.
    assert [toml_line(*own) for own in declared.items()] == [line] * bool(line)
    assert not line or mutated(op, change, **declared).passed


def test_a_convention_of_one_loss_is_declared_for_that_loss_alone(check):
    source = """
    def mae(prediction, target):
        error = prediction - target
        return abs(error).mean(), lambda dy: {"prediction": np.sign(error) / error.size}
    def mse(prediction, target):
        error = prediction - target
        return (error**2).sum(), lambda dy: {"prediction": 2 * error}
    """
    assert '\n    mse.reduction = "sum"\n' in check(source).out
    Path("backcheck.toml").write_text('mse.reduction = "sum"')
    assert check(source).status == 0


def culprits(case_id):
    results = check(BuiltinEngine(), SETTINGS, 0, [case_id])
    found = [own for failure in results.failures for own in failure.culprits[case_id]]
    return str(results.findings[0].tensor), {(own.layer, str(own.tensor)) for own in found}


def test_two_faults_in_one_model_are_both_listed():
    with put_back(LAYER_NORM_BUG), put_back(BUGS["relu-gate"]):
        first, found = culprits("encoder/gradients")
    assert first == "blocks.1.mlp_norm.grad.x"
    layers = ("mlp_norm", "mlp.activation", "attention_norm")
    assert {layer for layer, _ in found} == {
        f"blocks.{i}.{name}" for i in (1, 0) for name in layers
    }


def test_one_wrong_layer_is_listed_and_none_that_inherits_its_error(monkeypatch):
    right = impl.Linear.forward
    monkeypatch.setattr(
        impl.Linear, "forward", lambda self, x: right(self, x) * (1.01 if x.shape[-1] == 128 else 1)
    )
    assert culprits("mlp/gradients") == ("2.output", {("2", "output")})


def test_one_bug_is_reported_once_across_operations_and_models():
    with put_back(LAYER_NORM_BUG):
        results = check(
            BuiltinEngine(), replace(SETTINGS, vary=()), 0, ["layer_norm", "encoder/gradients"]
        )
    (only,) = results.failures
    assert only.op == "layer_norm"
    assert {f.id for f in only.findings} == {f.id for f in results.findings if f.bad}


def test_a_model_without_taps_still_gets_a_cause(mutated):
    untapped = (
        "def step(x, targets, tap):",
        "def step(x, targets):\n        tap = lambda _, value: value",
    )
    results = mutated("mlp/tanh", untapped, ("(1 - y) * (1 + y)", "(1 - y)"))
    assert [own.cause for own in results.failures] == [
        "tanh: the derivative is 1 - y: the square is missing"
    ]


@pytest.mark.parametrize(
    ("op", "right", "wrong"),
    [
        ("attention", "1 / math.sqrt(q.shape[3])", "1 / math.isqrt(q.shape[3])"),
        ("avg_pool2d", "np.ones_like(cells) / area", "np.ones_like(cells) / sum(_pair(kernel))"),
        ("clip_grad_norm", "if norm > max_norm", "if norm > max(max_norm, 1)"),
        ("relu", "np.where(x > 0, dy, 0)", "np.where(x > 1e-6, dy, 0)"),
    ],
)
def test_a_mistake_that_fits_only_some_cases_is_not_named(mutated, op, right, wrong):
    assert {own.cause for own in mutated(op, (right, wrong)).failures} == {None}


FLASH = """
        s = np.where(seen, scores, -1e30)
        top = s.max(-1, keepdims=True)
        p = np.exp(s - (top + np.log(_total(np.exp(s - top))))) * seen
        dscores = p *"""


@pytest.mark.parametrize(
    ("op", "ours", "theirs"),
    [
        ("relu", "np.where(x > 0, dy, 0)", "np.where(x >= 0, dy, 0)"),
        ("mae", "np.sign(error)", "np.where(error < 0, -1, 1)"),
        ("cross_entropy", "softmax(logits)[0]", "np.exp(logits - log_sum)"),
        ("attention", "\n        dscores = p *", FLASH),
    ],
    ids=range(4),
)
def test_other_right_formulas_pass(mutated, op, ours, theirs):
    assert mutated(op, (ours, theirs), vary=("values",)).passed


def test_an_engine_without_biases_is_told_how_to_say_so(check):
    source = """
    def linear(x, weight):
        def backward(dy):
            drows = dy.reshape(-1, len(weight))
            return {"x": dy @ weight, "weight": drows.T @ x.reshape(len(drows), -1)}
        return x @ weight.T, backward
    """
    assert 'biases = "absent"' in check(source).out
    Path("backcheck.toml").write_text('biases = "absent"')
    assert check(source).status == 0


def test_either_subgradient_of_abs_passes_on_any_seed(mutant):
    engine = mutant(("np.sign(error)", "np.where(error < 0, -1, 1).astype(error.dtype)"))
    assert all(check(engine, Settings(), seed, ["mae/exact-hits"]).passed for seed in range(40))


def test_probabilities_that_tie_by_rounding_may_be_ranked_either_way(mutant):
    case = "next_token_probabilities/top-k-and-top-p-logits-times-0.0001"
    findings = [check(mutant(), Settings(), seed, [case]).findings[0] for seed in range(12)]
    assert not any(own.bad for own in findings)


def test_a_block_size_that_fits_one_shape_and_spoils_others_is_not_named(mutated):
    summed = "_total(grad.reshape(len(grad), -1, group, *grad.shape[2:]), 2, False)"
    first_128 = f"{summed} * (np.arange(len(grad)) < 128)[:, None, None, None]"
    failures = mutated("attention", (summed, first_128), vary=("sizes",)).failures
    assert failures
    assert not any("blocks of" in str(own.cause) for own in failures)
