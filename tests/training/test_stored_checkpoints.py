"""Checkpoints written by release 0.1.0. Every later release must open them: never rewrite them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from backcheck.impl.training import evaluate_checkpoint, load_classifier

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    ("model", "expected"),
    [("mlp", [0.61719, 0.22215, 0.16066]), ("cnn", [0.55903, 0.20461, 0.23636])],
)
def test_format_1_classifier(model, expected):
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 16, 16) // 8
    classifier = load_classifier(FIXTURES / f"format1-{model}.safetensors")
    assert classifier.probabilities(ramp)[0] == pytest.approx(expected, abs=2e-5)


def test_format_1_text_model_stopped_at_step_390_of_400(backcheck, no_plots):
    shutil.copy(FIXTURES / "format1-text.safetensors", "old.st")
    loss = evaluate_checkpoint("old.st", "plays.txt")["val_loss"]
    assert loss == pytest.approx(0.11988, abs=2e-5)
    text = backcheck("sample old.st --tokens 39 --temperature 0 --prompt", "The tide").out
    assert text == "The tide comes in, the tide goes out;\nthe gulls\n"
    assert "step 400/400" in backcheck("train text --data plays.txt --out old.st --resume").err
