import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backcheck.common.errors import InputError
from backcheck.conformance.trainer.losses import read_losses

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def numpy_trainer(cli, edited):
    def run(*changes):
        Path("train.py").write_text(edited("examples/trainer.py", *changes))
        return cli("trainer", f"{PYTHON} train.py")

    return run


@pytest.fixture
def reference(root, compile_c):
    """Compiles the reference trainer, which is not part of the project, as ./engine."""
    source = root.parent / "shared/reference/transformer_train.cpp"
    if not source.exists():
        pytest.skip("the reference trainer is not beside this checkout")

    def build(*flags, pattern="^", replacement=""):
        text, count = re.subn(pattern, replacement, source.read_text("utf-8"), count=1)
        assert count == 1
        Path("train.cpp").write_text(text, "utf-8")
        compile_c("train.cpp", *flags, compiler="c++")

    return build


def test_the_numpy_decoder_stays_within_1e_5_of_the_exported_losses(cli, root):
    assert cli("export", ".").status == 0
    assert Path("weights.bin").stat().st_size == 264_448
    subprocess.run([sys.executable, root / "examples/trainer.py"], check=True)
    assert np.abs(np.loadtxt("cpp_losses.txt") - np.loadtxt("py_losses.txt")).max() < 1e-5


def test_the_reference_trainer_passes_and_stays_within_1e_5(cli, reference):
    reference("-O2")
    result = cli("trainer", "./engine")
    assert result.status == 0
    assert "no token repeats" in result.out
    cli("export", ".")
    subprocess.run(["./engine"], check=True, capture_output=True)
    assert np.abs(np.loadtxt("cpp_losses.txt") - np.loadtxt("py_losses.txt")).max() < 1e-5


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"d_relu_out\[m\] : 0.0f", "d_relu_out[m] : d_relu_out[m]", "ReLU mask is not applied"),
        (r"UPDATE\(W_K,.*", "", "wk never moves"),
        (r"var /= D_MODEL", "var /= D_MODEL - 1", "unbiased"),
        (r"1e-5f", "1e-6f", "norm_eps = 1e-06"),
        (r"sgd_step\(LR\);", "", "never move"),
    ],
)
def test_a_bug_in_the_reference_trainer_is_named_from_its_losses(
    cli, reference, pattern, replacement, cause
):
    reference("-O2", pattern=pattern, replacement=replacement)
    result = cli("trainer", "./engine")
    assert result.status == 1
    assert cause in result.bad[0]["cause"]


def test_gradients_and_final_weights_are_judged_by_tensor(numpy_trainer):
    assert numpy_trainer().status == 0
    save = "impl.save_weights_bin(shadow"
    spoil = 'shadow.named_parameters()["blocks.2.mlp.up.weight"].data *= 1.001'
    result = numpy_trainer((save, f"{spoil}\n{save}"))
    assert [case["tensor"] for case in result.bad] == ["grad.blocks.2.mlp.up.weight"] * 3
    result = numpy_trainer(
        ("impl.save_weights_bin(model", "step(tokens, tokens + 1)\nimpl.save_weights_bin(model")
    )
    assert [(case["tensor"][:7], case["cause"]) for case in result.bad] == [("step50.", None)] * 3


@pytest.mark.parametrize("words", ["--save model.bin", "--save={}/model.bin", "--into runs/"])
def test_a_file_that_the_command_names_is_never_written(cli, words):
    Path("runs").mkdir()
    mine = [Path("model.bin"), Path("runs/model.bin")]
    for path in mine:
        path.write_text("mine")
    Path("train.py").write_text(
        "import sys, pathlib\n"
        "path = pathlib.Path(sys.argv[-1].rpartition('=')[2])\n"
        "path = path / 'model.bin' if path.is_dir() else path\n"
        "print('it held', path.read_text())\n"
        "path.write_text('lost')"
    )
    result = cli("trainer", f"{PYTHON} train.py {words.format(shlex.quote(str(Path.cwd())))}")
    assert "it held mine" in result.out
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_export_replaces_only_its_own_files(cli):
    assert [cli("export", "run", "--seed", seed).status for seed in (0, 1)] == [0, 0]
    Path("run/weights.bin").write_text("mine")
    assert (cli("export", "run").status, Path("run/weights.bin").read_text()) == (2, "mine")


def test_it_says_what_it_read_and_names_a_dropped_decay(numpy_trainer):
    sizes = {"vocab": 20, "width": 8, "heads": 1, "activation": "gelu"}
    lines = [
        f"{k} = {v!r}"
        for k, v in (sizes | {"blocks": 1, "optimizer": "adamw", "weight_decay": 0.1}).items()
    ]
    Path("backcheck.toml").write_text("\n".join(["[trainer]", *lines]))
    model = f"impl.Decoder(impl.DecoderConfig(layers=1, hidden=32, **{sizes}))"
    result = numpy_trainer(
        ("impl.Decoder(), impl.Decoder()", f"{model}, {model}"),
        ("impl.SGD(model.parameters(), lr=0.01)", "impl.Adam(model.parameters(), lr=0.01)"),
    )
    assert result.bad[0]["cause"] == "the weight decay is dropped"
    assert "judged from cpp_losses.txt, final_weights.bin, grads.bin" in result.out
    assert "scale of each gradient" not in result.out


def test_sizes_options_tokens_and_files_are_settings(numpy_trainer):
    options = {
        "vocab": 9,
        "context": 5,
        "width": 8,
        "heads": 2,
        "positions": "learned",
        "activation": "gelu",
    }
    rows = [[1, 2, 1, 7], [3, 3, 0, 2]]
    toml = [
        f"{k} = {v!r}"
        for k, v in (options | {"blocks": 2, "tokens": rows, "momentum": 0.9, "steps": 20}).items()
    ]
    Path("backcheck.toml").write_text(
        "\n".join(["[trainer]", *toml, "bias = true\ntied = true\nlosses_file = 'out/l.csv'"])
    )
    config = f"impl.DecoderConfig(layers=2, bias=True, tied=True, **{options})"
    result = numpy_trainer(
        ("impl.Decoder(), impl.Decoder()", f"impl.Decoder({config}), impl.Decoder({config})"),
        ("np.arange(1, 17)[None]", f"np.array({rows})"),
        ("lr=0.01", "lr=0.01, momentum=0.9"),
        ("range(49)", "range(19)"),
        ("cpp_losses.txt", "out/l.csv"),
    )
    assert result.status == 0
    assert "no token repeats" not in result.out


@pytest.mark.parametrize(
    ("change", "verdict", "words"),
    [
        (("{loss:.7f}", "{loss:.6g}"), "pass", "PASS"),
        (("{loss:.7f}", "{loss:.4f}"), "pass", "few digits"),
        (("{loss:.7f}", "{loss:.1f}"), "error", "too few digits"),
        (("{loss:.7f}", "nan"), "fail", "got nan"),
        (("for loss in losses", "for loss in [*losses[1:], 0]"), "fail", "after its step's update"),
        (("range(49)", "range(19)"), "error", "holds 20 losses"),
        (("cpp_losses.txt", "loss.log"), "error", "it wrote loss.log"),
        (("Path(", "Path('grads.bin').write_text('x'); Path("), "error", "grads.bin has 1 bytes"),
    ],
)
def test_what_a_trainer_may_write(numpy_trainer, change, verdict, words):
    Path("cpp_losses.txt").write_text("5.5\n" * 50)  # a stale one must not be read
    result = numpy_trainer(change)
    assert {case["verdict"] for case in result.cases} == {verdict}
    assert words in result.out


def read(text):
    Path("losses.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_losses(Path("losses.txt"))


@pytest.mark.parametrize(
    "text",
    [
        "5.5\n0.25\n",
        "\ufeff5.5\r\n0.25\r\n\r\n",
        "5.5E+00\n2.5e-1",
        "loss\n 5.5 \n+.25  # last",
        "Step,Loss\n0,5.5\n1,0.25",
        "step 1: loss=5.5\nSTEP 2: LOSS=0.25",
        "[5.5, 0.25]",
        "step,loss,lr,grad norm\n0,5.5,0.01,3\n1,0.25,0.01,2",
        "# iter  val_loss  train_loss\n0 9 5.5\n10 8 0.25",
        "step 0 | loss 5.5 | lr 1e-2\nstep 1 | loss 0.25 | lr 1e-2",
        '{"step": 0, "loss": 5.5, "ms": 3}\n{"step": 1, "loss": 0.25, "ms": 4}',
    ],
)
def test_losses_as_programs_write_them(text):
    assert read(text)[0].tolist() == [5.5, 0.25]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("5,51\n5,25", "decimal point"),
        ("5.5\noops", "line 2"),
        ("0 5.5\n5 5.1", "2 numbers"),
        ("", "no losses"),
        ("a_loss,b_loss\n1,2\n3,4", "call the one to judge"),
        ("5.5".encode("utf-16"), "UTF-8"),
        ("1\n" * 600_000, "limit"),
    ],
    ids=range(7),
)
def test_unclear_losses_are_refused_with_the_cause(text, words):
    with pytest.raises(InputError, match=words):
        read(text)


@given(
    st.lists(st.floats(1e-6, 1e6), min_size=3),
    st.sampled_from(["%.6f", "%g", "%.9e", "%r", "%.3f"]),
)
def test_a_loss_is_within_its_last_digit(values, style):
    losses, last_digits = read("\n".join(style % value for value in values))
    assert (np.abs(losses - values) <= 0.5001 * last_digits).all()


@given(st.text("0123456789.,eE+- \nnaif#", max_size=30) | st.binary(max_size=20))
def test_any_file_is_read_or_refused(text):
    try:
        losses, last_digits = read(text)
    except InputError:
        return
    assert losses.shape == last_digits.shape != (0,)


def test_a_row_of_units_is_skipped_and_a_spreadsheets_error_is_no_comment():
    path = Path("losses.csv")
    path.write_text("step,loss,lr\n-,nats,-\n0,5.712345,0.01\n1,5.512345,0.01\n")
    assert read_losses(path)[0].tolist() == [5.712345, 5.512345]
    path.write_text("step,loss\n0,#DIV/0!\n1,5.512345\n")
    with pytest.raises(ValueError, match="line 2: '#DIV/0!' is not a number"):
        read_losses(path)
