"""A pass means that what the user wrote was checked, and a right engine is not failed."""

from pathlib import Path

import pytest

RELU = "def relu(x): return x.clip(0), lambda dy: {'x': dy * (x > 0)}\n"
LINEAR_MODEL = """
[sequential]
input = [6, 4]
loss = "mse"
layers = [{{ op = "linear", weight = [3, 4] }}, {{ op = "{}" }}]
"""


def verdicts(result, op):
    return {case["verdict"] for case in result.ran if case["op"] == op}


def test_forward_is_judged_where_backward_is_not_implemented(check):
    source = """
    def _later(dy): raise NotImplementedError
    def sigmoid(x): return np.tanh(x), _later
    def tanh(x): return np.tanh(x), _later
    """
    result = check(source, "--op=sigmoid/plain", "--op=tanh/plain")
    assert (verdicts(result, "sigmoid"), verdicts(result, "tanh")) == ({"fail"}, {"pass"})


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def rms_norm(x, gain=1): return x", "Its arguments are x, weight, eps"),
        ("def tanh(x): raise NotImplementedError('later')", "nothing of it was compared: later"),
    ],
)
def test_an_offered_operation_with_nothing_compared_is_an_error(check, source, words):
    result = check(RELU + source)
    assert result.status == 1
    assert words in result.out


def test_each_public_function_that_is_not_checked_is_named(check):
    result = check(
        RELU + "from os.path import join\nclass Layer: pass\ndef mish(x): pass\ndef celu(x): pass"
    )
    assert "no reference for: mish, celu. Write one with @backcheck.reference" in result.out


def test_a_fused_softmax_is_excused_only_before_cross_entropy(check):
    source = """
    def sequential(params):
        def step(x, targets):
            e = np.exp(x @ params["0.weight"].T)
            y = e / e.sum(1, keepdims=True)
            dy = 2 * (y - targets) / y.size
            return {"loss": np.mean((y - targets) ** 2), "grads": {"0.weight": dy.T @ x}}
        return step
    """
    toml = 'softmax_backward = "fused"' + LINEAR_MODEL.format("softmax")
    assert check(source, "--op=sequential/yours", toml=toml).bad[0]["tensor"] == "grad.0.weight"


def test_an_inference_engine_passes_forward_only(check):
    source = """
    def sequential(params):
        weight = params["0.weight"]
        return lambda x, targets: {"loss": np.mean((np.tanh(x @ weight.T) - targets) ** 2)}
    """
    result = check(source, toml=LINEAR_MODEL.format("tanh"))
    assert result.status == 0
    assert "pass, forward only" in result.out


CROSS_ENTROPY = """
def cross_entropy(logits, targets, ignore_index):
    z = logits - logits.max(1, keepdims=True)
    log_p = z - np.log(np.exp(z).sum(1, keepdims=True))
    counted = (targets != ignore_index)[:, None]
    picked = (targets[:, None] == np.arange(z.shape[1])) & counted
    n = {divisor}
    gradient = (np.exp(log_p) * counted - picked) / n
    return {shape}(-log_p[picked].sum() / n), lambda dy: {{"logits": {dy} * gradient}}
"""


def test_batch_mean_divides_by_the_batch_size_whatever_is_ignored(check):
    source = CROSS_ENTROPY.format(divisor="len(z)", shape="", dy="dy")
    assert check(source, toml='reduction = "batch_mean"').status == 0


def test_a_loss_may_have_the_shape_1_and_gets_another_dy_where_that_is_declared(check):
    source = CROSS_ENTROPY.format(divisor="int(counted.sum())", shape="np.atleast_1d", dy="1")
    assert check(source, "--op=cross_entropy/plain").status == 0
    result = check(source, "--op=cross_entropy/plain", toml='loss_dy = "any"')
    assert result.bad[0]["tensor"] == "grad.logits"


def test_no_suggestion_works_by_dropping_cases(check):
    source = """
    def cross_entropy(logits, targets, ignore_index):
        targets = targets.argmax(1) if targets.ndim > 1 else targets
        z = logits - logits.max(1, keepdims=True)
        losses = np.log(np.exp(z).sum(1)) - z[np.arange(len(z)), targets]
        return losses[targets != ignore_index].mean()
    """
    result = check(source)
    assert [case["id"] for case in result.bad] == ["cross_entropy/ignored"]
    assert "one_hot" not in result.out


DROPOUT = """
def dropout(x, p, training):
    keep = (np.random.rand(*x.shape) >= p) / (1 - p) if training else 1
    def backward(dy):
        assert training
        return {"x": dy * keep}
    return (x * keep, backward) if training or CRASHES else x.copy()
"""


def test_no_backward_in_eval_mode_passes_or_is_one_line(check):
    result = check(DROPOUT + "CRASHES = False")
    assert result.status == 0
    assert "backward in 1 case" in result.out and "forward only" not in result.out
    assert '\n    eval_backward = "absent"\n' in check(DROPOUT + "CRASHES = True").out
    assert check(DROPOUT + "CRASHES = True", toml='eval_backward = "absent"').status == 0


def test_crashes_on_other_ranks_do_not_block_the_search_for_a_convention(check):
    source = """
    def linear(x, weight, bias):
        rows, _ = x.shape
        back = lambda dy: {"x": dy @ weight.T, "weight": x.T @ dy, "bias": dy.sum(0)}
        return x @ weight + bias, back
    """
    result = check(source)
    lines = [line.strip() for line in result.out.splitlines() if line.startswith("    ")]
    assert lines == ['weight_layout = "in_out"', 'ranks = "2d"']
    assert "Traceback" not in result.out
    result = check(source, toml="\n".join(lines))
    assert result.status == 0
    assert 'declared: ranks = "2d"' in result.out


def test_the_summary_is_about_what_the_engine_offers(check):
    out = check(RELU).out
    assert "PASS: 1 of 1 operation passed;" in out
    assert "unsupported" not in out and "linear" not in out


def test_settings_in_the_current_folder_are_read_or_named(cli):
    Path("tests").mkdir()
    Path("tests/adapter.py").write_text("def relu(x):\n    x *= x > 0\n    return x")
    Path("backcheck.toml").write_text('inputs = "overwritten"')
    words = "check", "tests/adapter.py", "--op=relu/plain"
    result = cli(*words)
    assert (result.status, "settings were read from backcheck.toml" in result.out) == (0, True)
    Path("tests/backcheck.toml").write_text("")
    result = cli(*words)
    assert (result.status, "note: backcheck.toml was not read" in result.out) == (1, True)
