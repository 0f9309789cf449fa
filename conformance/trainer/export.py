"""The files with which the reference trainer checks itself."""

from pathlib import Path

from backcheck.common.files import write_atomically
from backcheck.conformance import config
from backcheck.conformance.trainer.settings import trainer_trials
from backcheck.oracle.weights import to_weights_bin


def export(folder: Path, config_file: Path | None, seed: int) -> list[Path]:
    trial = trainer_trials(config.load(config_file, Path()), seed)[0]
    reference = trial.reference
    weights = {name.removeprefix("param."): array for name, array in reference.arrays.items()}
    contents = {
        folder / "weights.bin": to_weights_bin(trial.layers, weights),
        folder / "py_losses.txt": "".join(
            f"{loss:.9f}\n" for loss in reference.expected["loss"].truth
        ).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in contents.items():
        write_atomically(path, data)
    return list(contents)
