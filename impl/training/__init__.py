"""The training loop, the recipes for images and text, and the models that they save."""

from impl.training.classifier import Classifier
from impl.training.evaluation import evaluate
from impl.training.images import train_images
from impl.training.language_model import LanguageModel
from impl.training.loop import Diverged, fit
from impl.training.outputs import summary
from impl.training.run import Run
from impl.training.settings import ImageSettings, TextSettings
from impl.training.text import train_text
from impl.training.trained import evaluate_checkpoint, load_classifier, load_language_model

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
