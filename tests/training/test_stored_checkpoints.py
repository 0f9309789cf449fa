"""Checkpoints written by release 0.1.0. Every later release must open them: never rewrite them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from backcheck.impl.data import read_csv
from backcheck.impl.training import Run, evaluate_checkpoint, load_classifier, train_images

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    ("model", "expected"),
    [("mlp", [0.61719, 0.22215, 0.16066]), ("cnn", [0.55903, 0.20461, 0.23636])],
)
def test_format_1_classifier(model, expected):
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 16, 16) // 8
    classifier = load_classifier(FIXTURES / f"format1-{model}.safetensors")
    assert classifier.probabilities(ramp)[0] == pytest.approx(expected, abs=2e-5)


def test_format_1_classifier_keeps_its_held_out_and_validation_images(
    workspace, monkeypatch, no_plots
):
    shutil.copy(FIXTURES / "format1-mlp.safetensors", "old.st")
    old = load_classifier("old.st")
    images, labels = read_csv("digits.csv")
    rows = [16, 27, 20, 8, 42, 34]  # what release 0.1.0 held out
    expected = old.score(images[rows].reshape(6, 16, 16), labels[rows])["loss"]
    assert evaluate_checkpoint("old.st", "digits.csv")["test_loss"] == pytest.approx(expected)

    train, validated = Run.train, {}

    def train_and_validate(*arguments, validate, **others):
        history = train(*arguments, validate=validate, **others)
        validated.update(validate())
        return history

    monkeypatch.setattr(Run, "train", train_and_validate)
    resumed = train_images("digits.csv", Run("old.st", resume=True))
    assert resumed["test_loss"] == pytest.approx(expected)
    stored = resumed["history"][-1]["validation_loss"]
    assert validated["validation_loss"] == pytest.approx(stored, rel=1e-4)


def test_format_1_text_model_stopped_at_step_390_of_400(backcheck, no_plots):
    shutil.copy(FIXTURES / "format1-text.safetensors", "old.st")
    loss = evaluate_checkpoint("old.st", "plays.txt")["val_loss"]
    assert loss == pytest.approx(0.11988, abs=2e-5)
    text = backcheck("sample old.st --tokens 39 --temperature 0 --prompt", "The tide").out
    assert text == "The tide comes in, the tide goes out;\nthe gulls\n"
    assert "step 400/400" in backcheck("train text --data plays.txt --out old.st --resume").err
