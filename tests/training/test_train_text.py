import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from backcheck.impl import Decoder, save_weights_bin
from backcheck.impl.checkpoint import read_checkpoint, save_checkpoint

pytestmark = pytest.mark.usefixtures("no_plots")
TRAIN = "train text --data plays.txt --out model.st --layers 1 --width 32 --context 16"


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_learns_a_verse_and_recites_it(backcheck, tokenizer):
    trained = backcheck(f"{TRAIN} --steps 200 --lr 0.01 --json r.json --tokenizer {tokenizer}")
    result = json.loads(Path("r.json").read_text())
    assert result["format"] == 1 and result["val_loss"] < 0.3
    assert backcheck("evaluate model.st --data plays.txt").out == trained.out

    Path("plays.txt").unlink()  # the tokenizer is in the checkpoint
    recited = backcheck("sample model.st --temperature 0 --prompt", "The tide comes").out
    assert recited.startswith("The tide comes in, the tide goes out;\nthe gulls go round and")


def test_the_last_tenth_does_not_touch_the_model(backcheck):
    text = Path("plays.txt").read_text()
    first = backcheck(f"{TRAIN} --steps 30").out, read_checkpoint("model.st")
    cut = len(text) * 9 // 10
    Path("plays.txt").write_text(text[:cut] + text[cut:][::-1])
    second = backcheck(f"{TRAIN} --steps 30 --overwrite").out, read_checkpoint("model.st")
    assert first[0] != second[0]
    np.testing.assert_equal(first[1].tensors, second[1].tensors)
    assert first[1].metadata["position"] == second[1].metadata["position"]


def test_accents_are_the_same_composed_or_not(backcheck):
    Path("plays.txt").write_text("cafe\u0301 caf\xe9\n" * 9, "utf-8")
    backcheck(f"{TRAIN} --steps 1")
    assert read_checkpoint("model.st").metadata["tokenizer"]["alphabet"] == "\n acf\xe9"
    backcheck("sample model.st --tokens 1 --prompt", "cafe\u0301\r\n")


def test_a_seed_repeats_a_sample(backcheck):
    backcheck(f"{TRAIN} --steps 1")
    one, again, two = (backcheck("sample model.st --tokens 30 --seed", s).out for s in (1, 1, 2))
    assert one == again != two and len(one) == 31


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the text is empty"),
        (b"\xef\xbb\xbf \r\n", "the text is empty"),
        (b"To be, or not to be", "too short: 19 tokens"),
        ("é".encode("latin-1") * 99, "save it as UTF-8"),
        ("abc".encode("utf-16-le") * 99, "save it as UTF-8"),
    ],
    ids=["empty", "blank", "short", "latin-1", "utf-16"],
)
def test_bad_text(refused, data, cause):
    Path("plays.txt").write_bytes(data)
    line = refused(TRAIN)
    assert "plays.txt: " in line and cause in line


@pytest.mark.parametrize("context", [1, 8, 16, 64])
def test_the_length_that_a_short_text_is_told_to_have_is_enough(backcheck, refused, context):
    Path("plays.txt").write_text("abc")
    needed = int(refused(f"{TRAIN} --context {context}").split()[-1])
    Path("plays.txt").write_text(("abc" * needed)[:needed])
    backcheck(f"{TRAIN} --context {context} --steps 2")


def test_bad_input_to_a_trained_model(backcheck, refused):
    backcheck(f"{TRAIN} --steps 1")
    line = refused("sample model.st --prompt theΩ")
    assert "model.st" in line and "'Ω' (U+03A9)" in line
    assert "digits.csv: unknown characters" in refused("evaluate model.st --data digits.csv")
    assert "also an input" in refused("evaluate model.st --data plays.txt --json model.st")
    assert "trained on text, not on images" in refused("classify model.st seven.png")


def test_files_that_are_no_language_model(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    Path("torch.pt").write_bytes(pickle.dumps({"weight": 1}))
    save_checkpoint("bare.st", Decoder())
    assert "torch.pt: corrupt, or not a safetensors file" in refused("sample torch.pt")
    assert "bare.st: not written by `backcheck train`" in refused("sample bare.st")
    assert "mnist: no config.json" in refused("sample mnist")
    assert "needs the huggingface_hub package" in refused("sample distilbert/distilgpt2")


def test_samples_from_weights_bin_without_control_characters(backcheck, refused):
    save_weights_bin(Decoder(rng=np.random.default_rng(0)), "weights.bin")
    text = backcheck("sample weights.bin --seed 0 --tokens 40 --prompt", "\x1b[2J").out
    assert text.startswith("\\x1b[2J") and text.count("\\x") > 1 and "\x1b" not in text

    Path("weights.bin").write_bytes(bytes(1000))
    assert "1,000 bytes, but this decoder needs 264,448" in refused("sample weights.bin")


PEAK_MEMORY = """
import re, sys
from pathlib import Path
import backcheck.impl.training.language_model, backcheck.impl.training.run
from backcheck.impl.training import Run, train_text

backcheck.impl.training.run.plot_curves = lambda *_: None
backcheck.impl.training.language_model.MOST_SCORED_TOKENS = 2**13
train_text(sys.argv[1], Run("m.st", overwrite=True), layers=1, width=8, heads=1, steps=60)
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak resident size from /proc")
def test_memory_does_not_grow_with_the_corpus(workspace):
    verse, peaks = Path("plays.txt").read_text(), []
    for megabytes in (2, 20):
        Path("long.txt").write_text(verse * (megabytes * 10**6 // len(verse)))
        command = [sys.executable, "-c", PEAK_MEMORY, "long.txt"]
        peaks.append(int(subprocess.run(command, capture_output=True, check=True).stdout))
    assert peaks[1] - peaks[0] < 3000  # KiB, where the tokens alone grow by 18,000
