"""A training program as an engine: each call is one run of it, in a scratch folder."""

import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from backcheck.common.errors import InputError
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.config.trainer import FILES
from backcheck.conformance.engines.base import Call, Engine, EngineError, Reply, Signature
from backcheck.conformance.engines.command import parse_command
from backcheck.conformance.engines.process import Child
from backcheck.conformance.engines.program import fresh_kept_folder
from backcheck.conformance.trainer import files
from backcheck.conformance.trainer.arguments import named_data, with_copies
from backcheck.conformance.trainer.losses import read_losses
from backcheck.oracle.names import Tensors, of_kind
from backcheck.oracle.precision import dtype_named

COPIES = ".arguments"
TOO_COARSE = 2e-4  # a last digit from this size up hides most bugs


class TrainerEngine(Engine):
    def __init__(self, command: str, trial: Trial, timeout: float, echo: bool) -> None:
        """`trial` is any of its cases."""
        self.files = {name: trial.settings.trainer[name] for name in FILES}
        self.argv = parse_command(command, local=self.files.values())
        self.trial, self.timeout, self.echo = trial, timeout, echo
        self.name, self.data = command, named_data(self.argv)
        self.command = shlex.join(["backcheck", "trainer", command])
        self.read: set[str] = set()  # the files that it has written and we have judged
        self.last_digit = 0.0  # of the losses
        self.batch: Tensors = {}

    def signatures(self) -> dict[str, Signature]:
        return {"trainer": Signature((), takes_any=True)}

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        (call,) = calls
        with tempfile.TemporaryDirectory(prefix="backcheck-") as scratch:
            self._write_files(Path(scratch), call)
            argv = with_copies(self.argv, self.data, Path(scratch) / COPIES)
            child = Child(argv, self.echo, cwd=scratch)
            try:
                child.wait(self.timeout)
                return [self._read(Path(scratch), call)]
            except InputError as error:
                raise EngineError(str(error).replace(f"{scratch}/", ""), child.output()) from None
            finally:
                child.stop()

    def keep(self, case_id: str, calls: Sequence[Call]) -> str:
        folder = fresh_kept_folder(case_id)
        self._write_files(folder, calls[0])
        argv = with_copies(self.argv, self.data, folder.absolute() / COPIES)
        return f"(cd {shlex.quote(str(folder))} && {shlex.join(['gdb', '--args', *argv])})"

    def _write_files(self, folder: Path, call: Call) -> None:
        for name in self.files.values():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for setting, data in files.contents(self.trial, call.arrays).items():
            (folder / self.files[setting]).write_bytes(data)
        self.batch = of_kind(call.arrays, "input")

    def _read(self, folder: Path, call: Call) -> Reply:
        name = self.files["losses_file"]
        if not (folder / name).exists():
            others = sorted(
                {path.name for path in folder.iterdir()} - {*self.files.values(), COPIES}
            )[:5]
            hint = f"; it wrote {', '.join(others)}: set trainer.losses_file" if others else ""
            raise InputError(
                f"it exited with status 0 but wrote no {name} in its working folder{hint}"
            )
        losses, last_digits = read_losses(folder / name)
        if len(losses) != call.steps:
            raise InputError(
                f"{name} holds {len(losses)} losses, but trainer.steps is {call.steps}"
            )
        self.last_digit = max(
            self.last_digit, float(last_digits[0]) if np.isfinite(losses[0]) else 0
        )
        if self.last_digit > TOO_COARSE:
            raise InputError(
                "the losses have too few digits to tell right from wrong; write 6 decimals"
            )
        self.read.add(name)
        tensors, precision = {"loss": losses}, {"loss": last_digits}

        learning = {name.of for name in call.shapes if name.kind == "grad"}
        layout, last = (
            files.weights_layout(self.trial, call.arrays).only(learning),
            f"step{call.steps}.",
        )
        for file, prefixes in (
            ("gradients_file", ["grad."]),
            ("final_weights_file", [last]),
            ("moments_file", [f"{last}m.", f"{last}v."] * any(n.kind == "m" for n in call.shapes)),
        ):
            if prefixes and (path := folder / self.files[file]).is_file():
                parts = np.split(_floats_in(path, len(prefixes) * layout.size), len(prefixes))
                for prefix, part in zip(prefixes, parts, strict=True):
                    tensors |= {prefix + name: own for name, own in layout.split(part).items()}
                self.read.add(self.files[file])
        for name, array in tensors.items():
            if array.itemsize < dtype_named(call.dtype).itemsize:
                precision[name] = np.asarray(np.spacing(np.abs(array).max()), float)
        return Reply(tensors, precision=precision)


def _floats_in(path: Path, count: int) -> np.ndarray:
    size = path.stat().st_size
    if size not in (4 * count, 8 * count):
        raise InputError(f"{path.name} has {size:,} bytes, but {count:,} floats take {4 * count:,}")
    return np.fromfile(path, f"<f{size // count}")
