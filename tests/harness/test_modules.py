"""A user's module as the oracle for a whole model."""

import copy
import runpy
import shlex
import shutil
import sys
import textwrap
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.nn.functional as F
from torch import nn

import backcheck

TRAIN = shlex.join([sys.executable, "train.py"])
REFERENCE = """
import backcheck, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 2)

    def forward(self, rows):
        return self.down(self.act(self.up(rows)))

train = {"loss": "mse", "optimizer": "adam", "lr": 0.01, "steps": 20}
net = backcheck.reference((torch.randn(8, 5), torch.randn(8, 2)), train=train)(Net())
"""
ENGINE = """
import numpy as np

def net(params, lr):
    m, v = ({name: 0 * own for name, own in params.items()} for _ in "mv")
    count = [0]

    def step(rows, targets, tap=lambda name, value: value):
        a = tap("up.output", rows @ params["up.weight"].T + params["up.bias"])
        h = tap("act.output", np.tanh(a))
        y = tap("down.output", h @ params["down.weight"].T + params["down.bias"])
        dy = tap("down.dy", 2 * (y - targets) / y.size)
        dh = tap("down.grad.x", dy @ params["down.weight"])
        da = tap("act.grad.x", dh * (1 - h * h))
        grads = {"up.weight": da.T @ rows, "up.bias": da.sum(0)}
        grads |= {"down.weight": dy.T @ h, "down.bias": dy.sum(0)}
        count[0] += 1
        for name, g in grads.items():
            m[name] = 0.9 * m[name] + 0.1 * g
            v[name] = 0.999 * v[name] + 0.001 * g * g
            size = np.sqrt(v[name] / (1 - 0.999 ** count[0])) + 1e-8
            params[name] -= lr * m[name] / (1 - 0.9 ** count[0]) / size
        loss = np.mean((y - targets) ** 2)
        return {"loss": loss, "grads": grads, "params": params, "m": m, "v": v}

    return step
"""
TRAINER = """
import numpy as np, safetensors.numpy, adapter

params = safetensors.numpy.load_file("weights.safetensors")
order = ["up.weight", "up.bias", "down.weight", "down.bias"]
flat = lambda tensors: np.concatenate([tensors[name].ravel() for name in order]).astype("<f4")
assert (flat(params) == np.fromfile("weights.bin", "<f4")).all()
batch = np.fromfile("batch.bin", "<f4")
step, losses = adapter.net(params, 0.01), []
for t in range(20):
    result = step(batch[:40].reshape(8, 5), batch[40:].reshape(8, 2))
    losses.append(result["loss"])
    if t == 0:
        flat(result["grads"]).tofile("grads.bin")
flat(params).tofile("final_weights.bin")
np.concatenate([flat(result["m"]), flat(result["v"])]).tofile("moments.bin")
np.savetxt("cpp_losses.txt", losses)
"""


@pytest.fixture
def net():
    """Writes the reference, and the engine with a change made to it."""

    def write(old="", new=""):
        assert old in ENGINE
        Path("reference.py").write_text(REFERENCE)
        Path("adapter.py").write_text(ENGINE.replace(old, new, 1))
        Path("train.py").write_text(TRAINER)
        Path("backcheck.toml").write_text('references = "reference.py"\ntrainer.model = "net"\n')

    return write


def test_an_adapter_is_judged_on_gradients_the_curve_and_adams_state(net, cli):
    net()
    result = cli("check", "adapter.py")
    assert result.status == 0
    assert [(case["id"], case["unchecked"]) for case in result.ran] == [
        ("net/gradients", []),
        ("net/curve", []),
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(1 - h * h)", "(1 - a * a)", "where: layer act (backward, gradient of the input of act)"),
        ("np.tanh(a)", "np.sin(a)", "where: layer act (forward, output of act)"),
        ("dy.sum(0)", "dy.mean(0)", "where: layer down (backward, gradient of down.bias)"),
        ("2 * (y - targets)", "(y - targets)", "between the start of backward and the gradient"),
        ("-= lr *", "-= 2 * lr *", "every step is off by a factor of 2"),
        ('"m": m, "v": v', '"m": m, "v": m', "where: Adam's state; every loss is right"),
    ],
)
def test_a_bug_is_located_and_no_other_layer_is_blamed(net, cli, old, new, words):
    net(old, new)
    result = cli("check", "adapter.py")
    assert result.status == 1
    assert words in result.out
    assert "wrong by itself" not in result.out


def test_a_trainer_reads_a_modules_weights_and_batch(net, cli):
    net()
    result = cli("trainer", TRAIN)
    assert result.status == 0
    assert "judged from cpp_losses.txt, final_weights.bin, grads.bin, moments.bin" in result.out
    net("da.sum(0)", "1.01 * da.sum(0)")
    assert "the first is that of up.bias" in cli("trainer", TRAIN).out


def test_export_writes_both_files_of_weights_and_prints_the_order(net, cli):
    net()
    out = cli("export", "run").out
    weights = safetensors.numpy.load_file("run/weights.safetensors")
    rows = [line.split() for line in out.splitlines() if line.startswith(("up.", "down."))]
    data = Path("run/weights.bin").read_bytes()
    assert [row[0] for row in rows] == ["up.weight", "up.bias", "down.weight", "down.bias"]
    for name, *_, start in rows:
        assert data[int(start) :].startswith(weights[name].tobytes())
    assert len(Path("run/py_losses.txt").read_text().split()) == 20


def test_a_modules_own_random_weights_are_the_same_in_each_run(net, cli):
    net()
    cli("export", "one")
    torch.rand(3)
    cli("export", "two")
    assert Path("one/weights.bin").read_bytes() == Path("two/weights.bin").read_bytes()


def test_show_prints_what_a_case_sends_and_expects(net, cli):
    net()
    words = " ".join(cli("show", "net/curve").out.split())
    for part in ("optimizer 'adam'", "rows float32 [8, 5]", "step20.m.up.bias [7] optional"):
        assert part in words
    assert "grad.weight [4, 3, 3, 3]" in " ".join(cli("show", "conv2d/stride").out.split())
    assert "batch.bin has 224 bytes" in cli("show", "trainer").out
    assert cli("show", "conv2").status == 2


@pytest.mark.parametrize("bug", ["", "SWAPPED_PAIRING", "WRONG_KV_HEAD"])
def test_the_c_llama_passes_and_fails_at_the_layer_with_the_bug(root, compile_c, cli, bug):
    for name in ("reference.py", "backcheck.toml"):
        shutil.copy(root / "examples/c_llama" / name, name)
    compile_c(root / "examples/c_llama/llama.c", *[f"-D{bug}"] * bool(bug))
    result = cli("check", "--exec", "./engine")
    assert {case["op"] for case in result.ran} == {"llama", "llama__cached"}
    assert result.status == bool(bug)
    if bug:
        assert result.out.count("where: layer layers.0.attention (forward") == 2
        blamed = {layer["layer"] for case in result.bad for layer in case["layers"]}
        assert blamed == {"layers.0.attention", "layers.1.attention"}


class Mixer(nn.Module):
    """With code of its own between its submodules."""

    def __init__(self, between=lambda a, b: a.softmax(-1) * b):
        super().__init__()
        self.a, self.b, self.out, self.between = *(nn.Linear(6, 6) for _ in range(3)), between

    def forward(self, x):
        return self.out(self.between(self.a(x), self.b(x)))


def mixers(*between):
    return nn.Sequential(Mixer(), Mixer(*between), Mixer())


@pytest.mark.parametrize(
    ("between", "where"),
    [
        (lambda a, b: a.sigmoid() * b, "forward, between the output of 1.b and the input of 1.out"),
        (lambda a, b: a.softmax(-1) * b.detach() + 0 * b, "backward, between the gradient of"),
    ],
)
def test_a_bug_between_submodules_is_their_parents(between, where):
    torch.manual_seed(0)
    (failure,) = backcheck.check(mixers(between), mixers(), (torch.randn(4, 6),), vary=()).failures
    assert failure.where.startswith(f"layer 1 ({where}")
    assert [own.layer for found in failure.culprits.values() for own in found] == ["1"]


def test_a_bug_that_takes_a_size_gets_its_layer_and_its_when():
    def mixers_for(rows):
        return mixers(lambda a, b: a.softmax(-1) * b * (1.5 if len(a) > rows else 1))

    torch.manual_seed(0)
    example = (torch.randn(4, 6),)
    (failure,) = backcheck.check(mixers_for(16), mixers(), example, vary=["sizes"]).failures
    assert failure.where.startswith("layer 1 (forward")
    assert failure.when == "input.shape[0] > 16"


def test_a_parameter_outside_every_submodule_is_not_placed_between_two():
    class Scaled(Mixer):
        def __init__(self, slope):
            super().__init__()
            self.slope, self.scale = slope, nn.Parameter(torch.tensor(1.5))

        def forward(self, x):
            return super().forward(x) * (self.scale + self.slope * (self.scale - 1.5))

    (failure,) = backcheck.check(Scaled(1), Scaled(0), (torch.randn(4, 6),), vary=()).failures
    assert failure.where == "in backward, gradient of scale"


def test_without_taps_the_first_wrong_gradient_is_the_last_layers():
    torch.manual_seed(0)
    reference = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))

    def kernel(x, params):
        w0, w1, w2 = (params[f"{i}.weight"] for i in range(3))
        h1 = x @ w0.T
        h2 = h1 @ w1.T

        def backward(dy):
            d2 = 1.01 * dy @ w2
            d1 = d2 @ w1
            return {
                "2.weight": dy.T @ h2,
                "1.weight": d2.T @ h1,
                "0.weight": d1.T @ x,
                "input": d1 @ w0,
            }

        return h2 @ w2.T, backward

    x = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    (failure,) = backcheck.check(kernel, reference, (x,), vary=()).failures
    assert failure.where.endswith("going backward, the first is that of 1.weight")


class Stale(nn.Linear):
    """It keeps a transposed copy of its weight, which no update reaches."""

    def forward(self, x):
        kept = vars(self).setdefault("kept", self.weight.detach().T.clone())
        return x @ (kept + self.weight.T - self.weight.detach().T) + self.bias


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "rmsprop"])
def test_the_api_trains_a_module_beside_its_reference(optimizer):
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3))
    before, kernel = copy.deepcopy(reference.state_dict()), copy.deepcopy(reference)
    example = torch.randn(6, 5), torch.randint(3, (6,))
    train = {"loss": F.cross_entropy, "optimizer": optimizer, "steps": 10}
    assert len(backcheck.assert_conforms(kernel, reference, example, train=train).cases) == 3
    assert all(map(torch.equal, before.values(), reference.state_dict().values()))
    kernel[3] = Stale(8, 3)
    report = backcheck.check(kernel, reference, example, train=train)
    assert [case.verdict for case in report.cases] == ["pass", "fail", "pass"]


@pytest.mark.parametrize(
    ("train", "words"),
    [
        ({"optimiser": "adam"}, "did you mean optimizer"),
        ({"beta1": 0.8}, "not an option of sgd"),
        ({"loss": "mse"}, "the loss gives no single number"),
        ({"loss": lambda y, targets: y}, "the loss gives no single number"),
    ],
)
def test_bad_training_settings_are_refused(train, words):
    model, example = nn.Linear(5, 3), (torch.randn(6, 5), torch.randint(3, (6,)))
    with pytest.raises(ValueError, match=words):
        backcheck.check(model, model, example, train=train)


def test_a_built_in_model_runs_at_the_users_sizes_and_optimizer(cli):
    table = """
        [decoder]
        vocab = 13
        context = 6
        width = 10
        heads = 2
        blocks = 1
        positions = "learned"
        activation = "gelu_tanh"
        optimizer = "adamw"
        weight_decay = 0.1
        batch = 3
        steps = 10
    """
    Path("backcheck.toml").write_text(textwrap.dedent(table))
    result = cli("check", "--config", "backcheck.toml", "--op", "decoder")
    assert result.status == 0
    assert [(case["id"], case["unchecked"]) for case in result.ran] == [
        ("decoder/yours", []),
        ("decoder/yours-curve", []),
    ]
    shown = " ".join(cli("show", "decoder").out.split())
    assert "x int64 [3, 6]" in shown
    assert "param.blocks.0.mlp.up.weight float32 [40, 10]" in shown


@pytest.mark.parametrize("error", [0, 0.01])
def test_an_error_of_1_percent_is_located_among_relu_inputs_at_their_kink(root, error):
    resnet = runpy.run_path(root / "tools/resnet.py")
    torch.manual_seed(0)
    blocks = nn.Sequential(resnet["Block"](16, 16, 1), resnet["Block"](16, 16, 1))
    reference = nn.Sequential(OrderedDict(layer3=blocks, pool=nn.MaxPool2d(2)))
    x = torch.randn(16, 16, 32, 32)
    report = backcheck.check(resnet["engine_like"](reference, error), reference, (x,), vary=())
    places = [own.where.split()[1] for own in report.failures]
    assert places == ["layer3.0.conv2"] * bool(error)
    assert error or max(report.cases[0].resolutions.values()) < 1e-3


def test_a_trainer_can_read_its_tokens_from_a_file(edited, cli):
    reads = 'np.fromfile("batch.bin", "<i4").reshape(2, 3, 16)'
    source = edited(
        "examples/trainer.py", ("tokens = np.arange(1, 17)[None]", f"tokens, targets = {reads}")
    )
    Path("train.py").write_text(source.replace("tokens + 1", "targets").replace("49", "3"))
    Path("backcheck.toml").write_text("trainer = {batch = 3, steps = 4}")
    result = cli("trainer", TRAIN)
    assert result.status == 0
    assert "no token repeats" not in result.out


def test_taps_sharpen_budgets_that_a_long_softmax_has_widened():
    """The rows of its head share a large part, which multiplies the error of the softmax's sum."""
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 50_000, bias=False))
    reference[1].weight.data += 30
    kernel = copy.deepcopy(reference)
    example = torch.randn(3, 4), torch.randint(50_000, (3,))
    report = backcheck.assert_conforms(kernel, reference, example, train={"steps": 0})
    resolutions = {str(name): own for name, own in report.cases[0].resolutions.items()}
    assert resolutions["grad.0.weight"] < 1e-5
