"""The training loop, the recipes for images and text, and the models that they save."""

from backcheck.impl.training.classifier import Classifier
from backcheck.impl.training.evaluation import evaluate
from backcheck.impl.training.images import train_images
from backcheck.impl.training.language_model import LanguageModel
from backcheck.impl.training.loop import Diverged, fit
from backcheck.impl.training.outputs import summary
from backcheck.impl.training.run import Run
from backcheck.impl.training.settings import ImageSettings, TextSettings
from backcheck.impl.training.text import train_text
from backcheck.impl.training.trained import (
    evaluate_checkpoint,
    load_classifier,
    load_language_model,
)

__all__ = [
    "Classifier",
    "Diverged",
    "ImageSettings",
    "LanguageModel",
    "Run",
    "TextSettings",
    "evaluate",
    "evaluate_checkpoint",
    "fit",
    "load_classifier",
    "load_language_model",
    "summary",
    "train_images",
    "train_text",
]
