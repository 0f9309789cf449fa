"""Training an image classifier."""

import math
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.data import Batch, batches, shift_randomly, split
from backcheck.impl.data.image_sets import ImageSet, data_files, read_test_set, read_training_set
from backcheck.impl.training.classifier import Classifier, design_for
from backcheck.impl.training.run import Run
from backcheck.impl.training.settings import ImageSettings

VALIDATION_SHARE = 0.05
FEWEST_IMAGES = 3  # one each to train, to validate and to test
SMALLEST_SHIFTED_SIDE = 16  # on a smaller image, one pixel is a large move


def train_images(data: str | Path, run: Run, **options: Any) -> dict[str, Any]:
    """Train on a folder of IDX or CSV files, or one CSV file. `options` are ImageSettings.

    Returns the test scores, the settings and the history.
    """
    given = read_training_set(Path(data))
    _require_trainable(given)
    classes = int(given.labels.max()) + 1
    test = read_test_set(Path(data))
    training, test = (given, test) if test else given.hold_out()
    test.require(training.images.shape[1:], classes)

    files = [*given.files, *data_files(Path(data), [run.out, run.json])]
    settings, metadata = run.prepare("images", ImageSettings, options, files, given.fingerprint())
    rng = np.random.Generator(np.random.PCG64(settings.seed))  # NumPy keeps this stream fixed
    (images, labels), validation = split(training.images, training.labels, VALIDATION_SHARE, rng)
    if not run.resume:
        metadata["model"] = design_for(settings.model, images, classes)
    try:
        classifier = Classifier(metadata["model"], rng)
    except InputError as error:
        raise InputError(f"{given.files[0]}: {error}") from None
    steps_per_epoch = math.ceil(len(images) / settings.batch_size)
    shift = settings.shift if min(images.shape[1:]) >= SMALLEST_SHIFTED_SIDE else 0

    def batches_from(first: int) -> Iterator[Batch]:
        # Each epoch has its own generator, so resuming replays part of one epoch at the most.
        for epoch in count(first // steps_per_epoch):
            rng = np.random.default_rng([settings.seed, 1 + epoch])
            shuffled = batches(images, labels, settings.batch_size, rng)
            for step, (x, y) in enumerate(shuffled, start=epoch * steps_per_epoch):
                x = shift_randomly(x, shift, rng)
                if step >= first:
                    yield classifier.inputs(x), y

    def validate() -> dict[str, float]:
        scores = classifier.score(*validation)
        return {f"validation_{name}": value for name, value in scores.items()}

    history = run.train(
        classifier.model,
        settings,
        metadata,
        batches_from=batches_from,
        validate=validate,
        steps=settings.epochs * steps_per_epoch,
        save_every=steps_per_epoch,
    )
    return run.finish(classifier.test(test), settings, history)


def _require_trainable(given: ImageSet) -> None:
    if len(given.images) < FEWEST_IMAGES:
        raise InputError(
            f"{given.files[0]}: too few images: {len(given.images)}, "
            f"and training needs {FEWEST_IMAGES}"
        )
    if given.labels.min() == given.labels.max():
        raise InputError(
            f"{given.files[-1]}: every label is {given.labels[0]}, so there is nothing to learn "
            "(in a CSV file, the label is the first column)"
        )
