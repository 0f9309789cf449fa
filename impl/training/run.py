"""What training on images and on text share: the files of a run, resuming, and the optimizer."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from backcheck.common.errors import InputError
from backcheck.impl import AdamW, CrossEntropy, Layer, TrainStep, warmup_cosine
from backcheck.impl.data import Batch
from backcheck.impl.training.loop import History, fit
from backcheck.impl.training.outputs import check_outputs, write_result
from backcheck.impl.training.plot import plot_curves
from backcheck.impl.training.settings import ImageSettings, TextSettings, option_name
from backcheck.impl.training.trained import read_trained

S = TypeVar("S", ImageSettings, TextSettings)
WARMUP_SHARE = 0.15
BETA1, BETA2 = 0.8, 0.99


@dataclass(frozen=True)
class Run:
    """Where a run writes. The plot goes beside `out`, under its name plus ".curves.png"."""

    out: str | Path
    json: str | Path | None = None
    resume: bool = False
    overwrite: bool = False

    @property
    def plot(self) -> Path:
        return Path(f"{self.out}.curves.png")

    def prepare(
        self, task: str, kind: type[S], options: dict[str, Any], data: list[Path], fingerprint: int
    ) -> tuple[S, dict[str, Any]]:
        """Check the files. Return the settings, and the metadata for the checkpoint."""
        out = Path(self.out)
        check_outputs(self.json, data, out, self.plot)
        if not self.resume:
            if out.exists() and out.stat().st_size > 0 and not self.overwrite:
                raise InputError(
                    f"{out}: already exists; continue it with --resume, "
                    "or replace it with --overwrite"
                )
            settings = kind(**options)
            return settings, {"task": task, "settings": asdict(settings), "data": fingerprint}

        stored = read_trained(out, task).metadata
        if stored["data"] != fingerprint:
            raise InputError(f"{out}: cannot resume: it was trained on other data than {data[0]}")
        settings = kind(**stored["settings"])
        for name, value in options.items():
            if value != getattr(settings, name):
                raise InputError(
                    f"{out}: cannot resume with {option_name(name)} {value}: "
                    f"the run was started with {getattr(settings, name)}"
                )
        return settings, stored

    def train(
        self,
        model: Layer,
        settings: ImageSettings | TextSettings,
        metadata: dict[str, Any],
        *,
        batches_from: Callable[[int], Iterable[Batch]],
        validate: Callable[[], dict[str, float]],
        steps: int,
        save_every: int,
        max_norm: float | None = None,
    ) -> History:
        """Cross-entropy under AdamW, with warm-up and cosine decay."""
        parameters = model.parameters()
        optimizer = AdamW(
            parameters,
            beta1=BETA1,
            beta2=BETA2,
            weight_decay=settings.weight_decay,
            no_decay=[parameter for parameter in parameters if parameter.data.ndim < 2],
        )
        warmup = int(WARMUP_SHARE * steps)
        return fit(
            TrainStep(model, CrossEntropy(), optimizer, max_norm),
            batches_from,
            steps,
            self.out,
            save_every=save_every,
            schedule=partial(warmup_cosine, peak=settings.lr, warmup=warmup, total=steps),
            validate=validate,
            metadata=metadata,
            resume=self.resume,
        )

    def finish(
        self, scores: dict[str, Any], settings: ImageSettings | TextSettings, history: History
    ) -> dict[str, Any]:
        result = scores | {"settings": asdict(settings), "history": history}
        write_result(result, self.json)
        plot_curves(history, self.plot)
        return result
