"""An image model together with how images must look for it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.impl import Accuracy, CrossEntropy, Softmax, cnn, mlp
from backcheck.impl.data import batches, normalize
from backcheck.impl.data.image_sets import ImageSet
from backcheck.impl.data.pictures import Framing, read_picture
from backcheck.impl.modes import eval_mode
from backcheck.impl.training.evaluation import measure

SCORING_BATCH = 128
SIZES: dict[str, dict[str, Any]] = {
    "mlp": {"hidden": [128, 64]},
    "cnn": {"channels": [16, 32], "hidden": 128},
}


def design_for(kind: str, images: np.ndarray, classes: int) -> dict[str, Any]:
    """JSON data that holds every size, so that a checkpoint never depends on a default."""
    return {"kind": kind, **SIZES[kind], "classes": classes, "framing": asdict(Framing.of(images))}


class Classifier:
    def __init__(self, design: dict[str, Any], rng: np.random.Generator | None = None) -> None:
        self.classes: int = design["classes"]
        self.framing = Framing(**design["framing"])
        self.size = height, width = self.framing.height, self.framing.width
        if design["kind"] == "cnn":
            self.model = cnn(self.size, self.classes, rng, design["channels"], design["hidden"])
            self._input_shape: tuple[int, ...] = (-1, 1, height, width)
        else:
            self.model = mlp((height * width, *design["hidden"], self.classes), rng=rng)
            self._input_shape = (-1, height * width)

    def inputs(self, images: np.ndarray) -> np.ndarray:
        """uint8 [N, H, W] -> what the model takes"""
        return normalize(images).reshape(self._input_shape)

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """uint8 [N, H, W] -> [N, classes]"""
        with eval_mode(self.model.all_layers()):
            return Softmax().forward(self.model.forward(self.inputs(images)))

    def classify(self, pictures: Iterable[str | Path]) -> Iterator[tuple[int, float]]:
        """The likeliest label of each PNG or JPEG file, with its probability."""
        for path in pictures:
            (probabilities,) = self.probabilities(read_picture(path, self.framing)[None])
            yield int(probabilities.argmax()), float(probabilities.max())

    def score(self, images: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        return measure(
            self.model,
            {"loss": CrossEntropy().forward, "accuracy": Accuracy()},
            ((self.inputs(x), y) for x, y in batches(images, labels, SCORING_BATCH)),
        )

    def test(self, test: ImageSet) -> dict[str, Any]:
        """The final figures, under their names in a result file."""
        test.require(self.size, self.classes)
        scores = self.score(test.images, test.labels)
        return {
            "test_accuracy": round(scores["accuracy"] * len(test.labels)) / len(test.labels),
            "test_loss": scores["loss"],
            "images": len(test.labels),
            "source": test.name,
        }
