"""The commands and the code of docs/training.md, run in order on tiny data."""

import json
import math
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
from PIL import Image

from backcheck.common.terminal import plain
from backcheck.impl.checkpoint import read_checkpoint
from backcheck.impl.training import Run, evaluate_checkpoint, load_language_model, summary

MANUAL = Path(__file__).parents[2] / "docs/training.md"
STEPS = 30  # enough to learn the tiny data
LABEL = 2  # of the picture


@pytest.fixture
def short_runs(monkeypatch):
    train = Run.train
    monkeypatch.setattr(Run, "train", lambda *args, **rest: train(*args, **rest | {"steps": STEPS}))


def check_train(out, _task, options):
    result = evaluate_checkpoint(options["out"], options["data"])
    assert out == summary(result) + "\n"
    metadata = read_checkpoint(options["out"]).metadata
    for name in options.keys() & metadata["settings"].keys():
        assert str(metadata["settings"][name]) == options[name]
    if metadata["task"] == "images":
        assert result["test_accuracy"] == 1
    else:  # well below the loss of guessing
        assert result["val_loss"] < 0.75 * math.log(metadata["model"]["vocab"])
    if "json" in options:
        assert result.items() <= json.loads(Path(options["json"]).read_text()).items()


def check_evaluate(out, checkpoint, options):
    assert out == summary(evaluate_checkpoint(checkpoint, options["data"])) + "\n"
    assert out.startswith("test accuracy 100.00%") or "the last tenth of plays.txt" in out


def check_classify(out, _checkpoint, _options):
    name, label, probability = out.split("\t")
    assert (name, int(label)) == ("seven.png", LABEL) and 1 / 3 < float(probability) <= 1


def check_sample(out, source, options):
    prompt = options.pop("prompt")
    numbers = {name.replace("-", "_"): json.loads(value) for name, value in options.items()}
    continuation = "".join(load_language_model(source).sample(prompt, **numbers))
    assert continuation and out == plain(prompt + continuation, keep="\n\t") + "\n"


CHECKS = {
    "train": check_train,
    "evaluate": check_evaluate,
    "classify": check_classify,
    "sample": check_sample,
}


@pytest.mark.usefixtures("no_plots", "short_runs", "hub")
def test_every_example_does_what_it_says(backcheck, write_gpt2, write_llama, shapes, capsys):
    write_gpt2()
    write_llama()
    Image.fromarray(shapes(3)[0][LABEL]).save("seven.png")

    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", MANUAL.read_text("utf-8"), re.M | re.S)
    checked, variables = set(), {}
    for language, code in blocks:
        if language == "python":
            exec(code, variables)
            capsys.readouterr()
            continue
        for line in code.splitlines():
            program, command, subject, *rest = shlex.split(line, comments=True)
            assert program == "backcheck"
            options = {name[2:]: value for name, value in pairwise(rest) if name.startswith("--")}
            CHECKS[command](backcheck(command, subject, *rest).out, subject, options)
            checked.add(command)

    assert checked == CHECKS.keys()
    assert variables["result"]["test_accuracy"] == 1 and variables["label"] == LABEL
    assert [row["step"] for row in variables["history"]] == [50, 100, 150, 200]
    assert variables["history"][-1]["validation_loss"] < 0.1
    assert variables["gradients"]["model.layers.0.self_attn.k_proj.weight"].any()
