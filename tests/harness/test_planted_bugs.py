"""Each operation and option of the catalogue catches its usual bugs, in the independent engine."""

import pytest

GROUPS = "zip(np.split(x, groups, 1), np.split(weight, groups)"
IN_TURN = "zip([x[:, g::groups] for g in range(groups)], np.split(weight, groups)"
DILATED_BACK = "i * dilation :: down, j * dilation :: across", "i::down, j::across"

# operation, right, wrong, a case that must fail, words of the cause (None: any, or none)
PLANTED = [
    ("silu", "(s + x * s * (1 - s))", "s", "plain", "term is missing"),
    ("leaky_relu", "negative_slope * dy", "0 * dy", "plain", "the slope is missing"),
    ("leaky_relu", "negative_slope * np.min", "0.01 * np.min", "other-slope", "is ignored"),
    ("elu", "y + alpha)", "y + 1)", "other-alpha", None),
    ("selu", "back(factor * dy)", "back(dy)", "plain", "constant factor"),
    ("softplus", "z > threshold", "x > threshold", "small-beta", "compared with x"),
    ("softplus", "dy * sigmoid(z)[0]", "dy * sigmoid(x)[0]", "other-beta", None),
    ("swiglu", 'back(dy * value)["x"]', 'back(dy)["x"]', "plain", None),
    ("geglu", "_gated(gelu, x)", "_gated(silu, x)", "plain", None),
    ("softmax", "_along(dim, _softmax", "_along(-1, _softmax", "first-axis", "dim is ignored"),
    ("log_softmax", "np.exp(y) * _total(dy)", "np.exp(y) * dy", "plain", None),
    (
        "log_softmax",
        "x - (peak + np.log(_total(np.exp(x - peak))))",
        "np.log(_softmax(x)[0])",
        "saturated",
        "underflows",
    ),
    ("layer_norm", "ones if weight is None", "2 * ones if weight is None", "no-weight", None),
    ("rms_norm", "ones if weight is None", "0 * ones if weight is None", "no-weight", "zeros"),
    ("batch_norm", "zeros_like(ones) if", "ones_like(ones) if", "no-weight", None),
    ("group_norm", "len(x), num_groups, -1", "1, len(x) * x.shape[1], -1", "plain", None),
    ("group_norm", "-_total(g) * inverse - ", "-", "plain", "mean(dy*weight) term is missing"),
    ("conv1d", *DILATED_BACK, "dilation", None),
    ("conv1d", "weight[:, :, None]", "weight[:, :, None, ::-1]", "plain", "flipped"),
    ("conv2d", *DILATED_BACK, "dilation", None),
    ("conv2d", GROUPS, IN_TURN, "groups", None),
    ("conv_transpose1d", "(0, output_padding)", "(0, 0)", "output-padding", "is ignored"),
    ("conv_transpose2d", GROUPS, IN_TURN, "groups", None),
    ("conv_transpose2d", ":width] += dcells", ":width] = dcells", "plain", None),
    ("max_pool2d", "_pair(kernel), stride", "_pair(kernel)[::-1], stride", "oblong", None),
    ("avg_pool2d", "cells.shape[-1]\n", "_pair(kernel)[0] ** 2\n", "oblong", None),
    ("upsample", "(new + 0.5) / factor - 0.5", "new / factor", "bilinear", None),
    (
        "upsample",
        "np.add.at(dx, before, drows * (1 - share))",
        "dx[before] = drows * (1 - share)",
        "plain",
        None,
    ),
    (
        "attention",
        "np.repeat(k, group, 1), np.repeat(v, group, 1)",
        "np.tile(k, (group, 1, 1)), np.tile(v, (group, 1, 1))",
        "grouped",
        "h % Hkv",
    ),
    ("attention", ", 2, False)", ", 2, False) / group", "one-kv-head", "averaged over its group"),
    ("attention", "behind = offset + ", "behind = ", "last-queries", "offset is ignored"),
    ("attention", "abs(behind) < ", "abs(behind) <= ", "window", "one key too long"),
    ("attention", "1 - capped * capped", "1", "softcap", None),
    ("rope", "[:, None] + offset", "[:, None]", "offset", "offset is ignored"),
    ("rope", "turned(dy, -angle)", "turned(dy, angle)", "plain", "turn it back"),
    ("rope", "* 2 / depth", "/ depth", "plain", "base^(-i/d)"),
    ("rope", 'if pairing == "halves"', "if pairing", "interleaved", "pairing is"),
    ("rnn", "dy[:, t] + dh", "dy[:, t]", "plain", None),
    ("rnn", "zeros if own is None else own", "zeros", "initial-state", "h0 is ignored"),
    ("gru", "n + z * (h - n)", "h + z * (n - h)", "plain", "z and 1 - z are swapped"),
    ("gru", "dn * r]), dh * z", "dn]), dh * z", "plain", None),
    ("lstm", "i, f, g, o = np.split", "i, f, o, g = np.split", "plain", "order i, f, o, g"),
    ("lstm", "0, dkept * f", "0, dkept", "plain", None),
    ("cross_entropy", "counted * spread", "spread", "smoothed-ignored", None),
    ("cross_entropy", "dy[..., None] * gradient", "dy.mean() * gradient", "per-token", None),
    (
        "rmsprop",
        'alpha * s["square"] + (1 - alpha)',
        '(1 - alpha) * s["square"] + alpha',
        "one-tensor",
        "alpha weighs the new",
    ),
    ("rmsprop", " if centered else", " if False else", "centered", "centered is ignored"),
    ("adagrad", '1 + s["steps"] *', '1 + (s["steps"] + 1) *', "other-lr-decay", "from 1"),
    (
        "adadelta",
        "* delta * delta",
        "* (lr * delta) ** 2",
        "other-lr",
        "includes the learning rate",
    ),
]


@pytest.mark.parametrize(
    ("op", "right", "wrong", "case", "cause"),
    PLANTED,
    ids=[f"{own[0]}-{number}" for number, own in enumerate(PLANTED)],
)
def test_a_planted_bug_fails_its_case(mutated, op, right, wrong, case, cause):
    assert mutated(f"{op}/{case}").passed
    results = mutated(op, (right, wrong))
    (finding,) = (own for own in results.findings if own.id == f"{op}/{case}")
    assert finding.verdict == "fail"
    causes = [own.cause for own in results.failures_of(finding) if own.cause]
    assert cause is None or any(cause in own for own in causes)


# operation, changes, the line to declare
CONVENTIONS = [
    (
        "swiglu",
        [("gate, value = np", "value, gate = np"), ("dy * opened], -1", "dy * opened][::-1], -1")],
        {"gate_half": "second"},
    ),
    ("geglu", [("_gated(gelu, x)", "_gated(gelu_tanh, x)")], {"gelu_form": "tanh"}),
    (
        "rope",
        [(', pairing="halves"):', '):\n    pairing = "interleaved"')],
        {"rope_pairing": "interleaved"},
    ),
    (
        "rmsprop",
        [("(np.sqrt(variance) + eps)", "np.sqrt(variance + eps)")],
        {"rmsprop_eps_placement": "inside_sqrt"},
    ),
    (
        "adagrad",
        [('s["sum"]) + eps)', 's["sum"] + eps))')],
        {"adagrad_eps_placement": "inside_sqrt"},
    ),
    (
        "adadelta",
        [("eps=1e-6, weight_decay=0.0):", "weight_decay=0.0):\n    eps = 1e-7")],
        {"adadelta_eps": 1e-7},
    ),
]


@pytest.mark.parametrize(
    ("op", "changes", "line"), CONVENTIONS, ids=[own[0] for own in CONVENTIONS]
)
def test_a_convention_is_suggested_and_then_passes(mutated, op, changes, line):
    assert [own.declare for own in mutated(op, *changes).failures] == [line]
    assert mutated(op, *changes, **line).passed


@pytest.mark.parametrize("op", ["swiglu", "lstm"])
@pytest.mark.parametrize("sigmoid", ["0.5 * (1 + np.tanh(x / 2))", "1 / (1 + np.exp(-x))"])
def test_a_gate_may_have_either_sigmoid(mutated, op, sigmoid):
    assert mutated(op, ("0.5 * (1 + np.tanh(x / 2))", sigmoid), vary=("values",)).passed
