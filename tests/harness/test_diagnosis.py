"""Bugs planted in an engine that shares no code with the oracle's list of mistakes."""

from pathlib import Path

import pytest

from backcheck import impl
from backcheck.audit import BEYOND, ITEMS
from backcheck.conformance.dropout import AT_ZEROS
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.reports.grouping import failures
from backcheck.conformance.runner import check, select

BUGS = {bug.key: bug for bug in [*ITEMS, *BEYOND]}

# operation, right, wrong, the first wrong tensor, words of the cause
PLANTED = [
    ("mae", "np.sign(error)", "error / abs(error)", "grad.prediction", "NaN where"),
    ("dropout", "dy * mask / keep", "dy * (x * mask != 0) / keep", AT_ZEROS, "every zero"),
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
        "np.ones_like(cells) / kernel**2",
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
    ("attention", "np.tril(seen) if", "np.tril(seen, 1) if", "output", "sees the next one"),
    ("multi_head_attention", 'for role in "qkv")', 'for role in "qv")', "grad.x", "path through k"),
    ("mse", "dy * 2 * error", "dy * error", "grad.prediction", "factor 2"),
    (
        "cross_entropy",
        "/ int(counted.sum())",
        "/ len(targets)",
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
def test_a_planted_bug_gets_its_place_and_cause(looped, op, right, wrong, tensor, cause):
    result = looped(op, (right, wrong))
    assert result.status == 1
    causes = {case["cause"] for case in result.bad if case["tensor"] == tensor} - {None}
    assert causes
    assert all(cause in found for found in causes), causes


def test_an_unknown_bug_gets_facts_and_no_guess(looped):
    result = looped(
        "tanh", ("dy * (1 - y) * (1 + y)", "dy * (1 - y) * (1 + y) + 0.01 * dy * np.sin(7 * x)")
    )
    assert {(case["tensor"], case["cause"]) for case in result.bad} == {("grad.x", None)}
    assert result.out.count("FAIL tanh") == 1
    assert "backward disagrees with its own forward" in result.out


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
            "def layer_norm(x, weight, bias, eps):",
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
def test_a_convention_fails_until_its_line_is_pasted(looped, op, change, line):
    result = looped(op, change)
    assert result.status == 1
    if line is None:  # forward follows it and backward does not: that is a bug
        assert "backcheck.toml" not in result.out
        return
    assert f"\n    {line}\n" in result.out
    Path("backcheck.toml").write_text(line)
    assert looped(op, change).status == 0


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
    (finding,) = check(BuiltinEngine(), select(SETTINGS, 0, [case_id])).findings
    return finding.tensor, [(c.layer, c.tensor) for c in finding.culprits]


def test_two_faults_in_one_model_are_both_listed_even_if_one_hides_the_other():
    with BUGS["layer-norm-no-backward"].put_back(), BUGS["relu-gate"].put_back():
        first, found = culprits("encoder/gradients")
    assert first == "grad.blocks.1.mlp_norm.weight"
    layers = ("mlp_norm", "mlp.activation", "attention_norm")
    assert [layer for layer, _ in found] == [
        f"blocks.{i}.{name}" for i in (1, 0) for name in layers
    ]


def test_one_wrong_layer_is_listed_and_none_that_inherits_its_error(monkeypatch):
    right = impl.Linear.forward
    monkeypatch.setattr(
        impl.Linear, "forward", lambda self, x: right(self, x) * (1.01 if x.shape[-1] == 128 else 1)
    )
    assert culprits("mlp/gradients") == ("2.output", [("2", "output")])


def test_one_bug_is_reported_once_across_operations_and_models():
    with BUGS[10].put_back():
        results = check(BuiltinEngine(), select(SETTINGS, 0, ["layer_norm", "decoder", "mlp"]))
    (only,) = failures(results)
    assert only.op == "layer_norm"
    assert sorted(set(only.case_ids)) == sorted(f.id for f in results.findings if f.bad)


def test_a_model_without_taps_still_gets_a_cause(looped):
    untapped = (
        "def step(x, targets, tap):",
        "def step(x, targets):\n        tap = lambda _, value: value",
    )
    result = looped("mlp/tanh", untapped, ("(1 - y) * (1 + y)", "(1 - y)"))
    assert [case["cause"] for case in result.bad] == [
        "tanh: the derivative is 1 - y: the square is missing"
    ]


@pytest.mark.parametrize(
    ("op", "right", "wrong"),
    [
        ("attention", "1 / math.sqrt(q.shape[3])", "1 / math.isqrt(q.shape[3])"),
        ("avg_pool2d", "np.ones_like(cells) / kernel**2", "np.ones_like(cells) / (2 * kernel)"),
        ("clip_grad_norm", "if norm > max_norm", "if norm > max(max_norm, 1)"),
        ("relu", "np.where(x > 0, dy, 0)", "np.where(x > 1e-6, dy, 0)"),
    ],
)
def test_a_mistake_that_fits_only_some_cases_is_not_named(looped, op, right, wrong):
    result = looped(op, (right, wrong))
    assert (result.status, {case["cause"] for case in result.bad}) == (1, {None})


FLASH = """
        s = np.where(seen, _matmul(q, k.mT) * scale, -1e30)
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
def test_other_right_formulas_pass(looped, op, ours, theirs):
    assert looped(op, (ours, theirs)).status == 0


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
