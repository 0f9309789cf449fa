"""Each sentence of a failure is established, and none hides another bug."""

import re

from backcheck.conformance.diagnosis import operations

MODEL = """
[sequential]
input = [6, 4]
loss = "mse"
layers = [{ op = "linear", weight = [4, 4] }, { op = "tanh" }, { op = "linear", weight = [2, 4] }]
"""


def causes(result):
    return {case["cause"] for case in result.bad}


def test_a_fault_in_the_diagnosis_costs_no_verdict(check, monkeypatch):
    monkeypatch.setattr(operations, "explain", lambda lab: {}["bias"])
    result = check("def tanh(x): return x", "--op=tanh/plain")
    assert (result.status, result.bad[0]["tensor"]) == (1, "output")
    assert "no diagnosis" in result.out


def test_an_engine_without_biases_is_diagnosed(check):
    source = "def linear(x, weight): return x[..., :-1] @ weight[:, :-1].T"
    result = check(source, "--op=linear/plain", toml='biases = "absent"')
    assert "last" in result.bad[0]["cause"]


def test_a_convention_is_suggested_beside_a_bug_that_remains(check):
    source = """
    def attention(q, k, v, mask=None):
        mask = False if mask is None else mask
        scores = np.where(mask, -1e30, q @ k.mT / q.shape[-1] ** 0.5)
        p = np.exp(scores - scores.max(-1, keepdims=True))
        return p / p.sum(-1, keepdims=True) @ v
    """
    cases = (
        f"--op=attention/{name}" for name in ("plain", "mask", "padding-mask", "fully-masked-row")
    )
    result = check(source, *cases)
    assert 'mask = "true_blocks"' in result.out
    assert "a fully masked row attends to every key equally" in result.out


def test_backward_is_not_said_to_agree_where_differences_cannot_tell(check):
    source = """
    def tanh(x):
        y = np.tanh(x)
        return 1.001 * y, lambda dy: {"x": dy * (1 - y * y)}
    """
    assert "agrees with its own forward" not in check(source, "--op=tanh/plain").out


def test_a_models_own_bug_is_not_told_under_a_crash_that_it_never_meets(check):
    source = """
    def tanh(x): raise ValueError("unrelated")
    def sequential(params, lr):
        def step(x, targets):
            h = np.tanh(x @ params["0.weight"].T)
            error = h @ params["2.weight"].T - targets
            dy = 2 * error / error.size
            da = dy @ params["2.weight"] * (1 - h * h)
            grads = {"0.weight": da.T @ x, "2.weight": dy.T @ h}
            for name in grads:
                params[name] += lr * grads[name]
            return {"loss": np.mean(error**2), "grads": grads, "params": params}
        return step
    """
    out = check(source, toml=MODEL).out
    assert re.findall(r"^(?:FAIL|ERROR) (\w+):", out, re.M) == ["tanh", "sequential"]
    assert "it ascends" in out


def test_a_wrong_forward_does_not_hide_a_separate_backward_bug(looped):
    zero_padding = "padding, -np.inf)", "padding, 0)"
    uncropped = (
        "dx[:, :, top : top + x.shape[2], left : left + x.shape[3]]",
        "dx[:, :, : x.shape[2], : x.shape[3]]",
    )
    out = looped("max_pool2d", zero_padding, uncropped).out
    assert "cause: the padding is zeros" in out
    assert "the padding is not skipped" in out


def test_taps_that_only_report_still_blame_one_layer(check):
    source = """
    def sequential(params):
        def step(x, targets, tap):
            a = x @ params["0.weight"].T
            h = np.tanh(a) ** 3
            y = h @ params["2.weight"].T
            for layer, value in enumerate([a, h, y]):
                tap(f"{layer}.output", value)
            return {"loss": np.mean((y - targets) ** 2)}
        return step
    """
    (case,) = check(source, "--op=sequential/yours", toml=MODEL).bad
    assert [layer["layer"] for layer in case["layers"]] == ["1"]


def test_more_cases_do_not_lose_a_cause(check):
    source = """
    def softmax(x):
        if len(set(x.shape)) > 1 or x.ndim < 2: raise NotImplementedError
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(1)
    """
    for selection in ("softmax/square", "softmax"):
        (square,) = [
            case for case in check(source, "--op", selection).bad if case["id"] == "softmax/square"
        ]
        assert "along the wrong axis" in square["cause"]


def test_where_two_causes_fit_both_are_named(check):
    source = """
    def softmax(x):
        e = np.exp(x - x.max(-1, keepdims=True).clip(0))
        return e / e.sum(-1, keepdims=True)
    """
    (cause,) = causes(check(source, "--op=softmax/huge-negative"))
    assert "the running maximum starts at 0" in cause
    assert "; or " in cause


def test_the_numbers_shown_for_ties_are_those_that_differ(looped):
    out = looped("max_pool2d/ties", ("tied / _total(tied)", "tied")).out
    got, want = re.search(r"summed: got (\S+), PyTorch (\S+)", out).groups()
    assert float(got) != float(want)


def test_shapes_and_causes_are_in_the_declared_layout(check):
    source = """
    def linear(x, weight, bias):
        back = lambda dy: {"x": dy @ weight, "weight": x.T @ dy, "bias": dy.sum(0)}
        return x @ weight + bias, back
    def avg_pool2d(x, kernel): return x[:, ::kernel, ::kernel, :1]
    """
    toml = 'weight_layout = "in_out"\nimage_layout = "NHWC"'
    out = check(source, "--op=linear/square-weight", "--op=avg_pool2d/plain", toml=toml).out
    assert "a transpose is missing or is one too many" in out
    assert re.search(r"its shape is \[\d, \d, \d, 1\], not \[\d, \d, \d, 2\]", out)
