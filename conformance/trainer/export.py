"""Writes the files with which a program can check itself."""

import hashlib
from pathlib import Path

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.config.trainer import GIVEN_FILES
from backcheck.conformance.forms import problem_of
from backcheck.conformance.trainer import files
from backcheck.oracle.names import LOSS, of_kind

RECORD = ".backcheck-export"  # the checksums of what was written, so that only that is replaced


def export(folder: Path, trial: Trial) -> list[str]:
    """It returns the lines to print."""
    problem = problem_of(trial, trial.operation.form == "model")
    if not of_kind(problem.inputs, "param"):
        raise InputError(f"{trial.function} is no model, and has no weights to export")
    given = files.contents(trial, problem.inputs)
    contents = {folder / GIVEN_FILES[setting]: data for setting, data in given.items()}
    if LOSS in problem.expected:
        losses = "".join(f"{loss:.9f}\n" for loss in problem.expected[LOSS].truth.ravel())
        contents[folder / "py_losses.txt"] = losses.encode()
    _write_over_our_own(folder, contents)
    names = GIVEN_FILES["weights_file"], GIVEN_FILES["batch_file"]
    order = files.order_lines(trial, problem.inputs, *names)
    return [*(f"wrote {path}" for path in contents), *order]


def _write_over_our_own(folder: Path, contents: dict[Path, bytes]) -> None:
    ours = [hashlib.sha256(data).hexdigest() for data in contents.values()]
    earlier = (folder / RECORD).read_text().split() if (folder / RECORD).is_file() else []
    for path in filter(Path.exists, contents):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() not in ours + earlier:
                advice = "move it, or name another folder"
                raise InputError(f"{path}: not ours to replace, so nothing was written; {advice}")
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / RECORD, "\n".join(dict.fromkeys(ours + earlier)).encode())
    for path, data in contents.items():
        write_atomically(path, data)
