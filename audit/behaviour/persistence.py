import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from backcheck import impl
from backcheck.audit.behaviour.training import small_models
from backcheck.audit.records import require
from backcheck.impl import checkpoint


def _restored() -> Iterator[tuple[impl.TrainStep, impl.TrainStep, np.ndarray, np.ndarray]]:
    """Each model after three steps, a new one that has loaded its checkpoint, and the batch."""
    models = zip(
        small_models(np.random.default_rng(0)), small_models(np.random.default_rng(1)), strict=True
    )
    for (model, loss, x, targets), (fresh, *_) in models:
        trained, loaded = (
            impl.TrainStep(m, loss, impl.Adam(m.parameters(), 0.01)) for m in (model, fresh)
        )
        for _ in range(3):
            trained(x, targets)
        with tempfile.TemporaryDirectory(prefix="backcheck-") as folder:
            path = Path(folder) / "model.safetensors"
            checkpoint.save_checkpoint(path, model, trained.optimizer)
            checkpoint.load_checkpoint(path, fresh, loaded.optimizer)
        yield trained, loaded, x, targets


def parameters_survive() -> None:
    """each model, saved and loaded into a new one, has every parameter bit for bit"""
    for trained, loaded, _, _ in _restored():
        for name, parameter in trained.model.named_parameters().items():
            same = np.array_equal(parameter.data, loaded.model.named_parameters()[name].data)
            require(same, "parameters", f"{name} differs after loading")


def statistics_survive() -> None:
    """a loaded model gives the same output in eval mode"""
    for trained, loaded, x, _ in _restored():
        same = np.array_equal(trained.model.eval().forward(x), loaded.model.eval().forward(x))
        require(same, "eval", "the output in eval mode differs after loading")


def training_resumes() -> None:
    """the step after loading equals that of an unbroken run, bit for bit"""
    for trained, loaded, x, targets in _restored():
        trained(x, targets), loaded(x, targets)
        for ours, theirs in zip(trained.model.parameters(), loaded.model.parameters(), strict=True):
            require(
                np.array_equal(ours.data, theirs.data),
                "resume",
                "the next step differs after loading",
            )
