"""The files with which the reference trainer checks itself."""

import hashlib
from pathlib import Path

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.conformance import config
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.forms import problem_of
from backcheck.conformance.trainer.settings import trainer_operation
from backcheck.oracle.names import LOSS, of_kind
from backcheck.oracle.weights import to_weights_bin

RECORD = ".backcheck-export"  # the checksums of what was written, so that only that is replaced


def export(folder: Path, config_file: Path | None, seed: int) -> list[Path]:
    operation, settings = trainer_operation(config.load(config_file, Path()))
    trial = Trial(operation, operation.cases[0], settings, seed)
    problem = problem_of(trial, True)
    weights = {name.of: array for name, array in of_kind(problem.inputs, "param").items()}
    losses = "".join(f"{loss:.9f}\n" for loss in problem.expected[LOSS].truth)
    contents = {
        folder / "weights.bin": to_weights_bin(trial.layers, weights),
        folder / "py_losses.txt": losses.encode(),
    }
    ours = [hashlib.sha256(data).hexdigest() for data in contents.values()]
    earlier = (folder / RECORD).read_text().split() if (folder / RECORD).is_file() else []
    for path in filter(Path.exists, contents):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() not in ours + earlier:
                advice = "move it, or name another folder"
                raise InputError(f"{path}: not ours to replace, so nothing was written; {advice}")
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / RECORD, "\n".join(dict.fromkeys(ours + earlier[:2])).encode())
    for path, data in contents.items():
        write_atomically(path, data)
    return list(contents)
