"""A training program as an engine: each call is one run of it, in a scratch folder."""

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.conformance.engines.base import Call, Engine, EngineError, Reply, Signature
from backcheck.conformance.engines.command import parse_command
from backcheck.conformance.engines.process import Child
from backcheck.conformance.engines.program import fresh_kept_folder
from backcheck.conformance.trainer.arguments import named_data, with_copies
from backcheck.conformance.trainer.losses import read_losses
from backcheck.conformance.trainer.settings import FILES
from backcheck.oracle.architectures import Node
from backcheck.oracle.names import of_kind
from backcheck.oracle.precision import dtype_named
from backcheck.oracle.weights import from_weights_bin, to_weights_bin

COPIES = ".arguments"
TOO_COARSE = 2e-4  # a last digit from this size up hides most bugs


class TrainerEngine(Engine):
    def __init__(
        self,
        command: str,
        layers: Sequence[Node],
        values: Mapping[str, Any],
        timeout: float,
        echo: bool,
    ) -> None:
        self.files = {name: values[name] for name in FILES}
        self.argv = parse_command(command, local=self.files.values())
        self.layers, self.timeout, self.echo = layers, timeout, echo
        self.name, self.data = command, named_data(self.argv)
        self.command = shlex.join(["backcheck", "trainer", command])
        self.read: set[str] = set()  # the files that it has written and we have judged
        self.last_digit = 0.0  # of the losses

    def signatures(self) -> dict[str, Signature]:
        return {"trainer": Signature((), takes_any=True)}

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        (call,) = calls
        with tempfile.TemporaryDirectory(prefix="backcheck-") as scratch:
            size = self._write_weights(Path(scratch), call)
            argv = with_copies(self.argv, self.data, Path(scratch) / COPIES)
            child = Child(argv, self.echo, cwd=scratch)
            try:
                child.wait(self.timeout)
                return [self._read(Path(scratch), call, size)]
            except InputError as error:
                raise EngineError(str(error).replace(f"{scratch}/", ""), child.output()) from None
            finally:
                child.stop()

    def keep(self, case_id: str, calls: Sequence[Call]) -> str:
        folder = fresh_kept_folder(case_id)
        self._write_weights(folder, calls[0])
        argv = with_copies(self.argv, self.data, folder.absolute() / COPIES)
        return f"(cd {shlex.quote(str(folder))} && {shlex.join(['gdb', '--args', *argv])})"

    def _write_weights(self, folder: Path, call: Call) -> int:
        for name in self.files.values():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        weights = {name.of: array for name, array in of_kind(call.arrays, "param").items()}
        return (folder / self.files["weights_file"]).write_bytes(
            to_weights_bin(self.layers, weights)
        )

    def _read(self, folder: Path, call: Call, size: int) -> Reply:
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

        for prefix, file in (
            ("grad.", "gradients_file"),
            (f"step{call.steps}.", "final_weights_file"),
        ):
            path = folder / self.files[file]
            if not path.is_file():
                continue
            dtype = {size: "<f4", 2 * size: "<f8"}.get(path.stat().st_size)
            if dtype is None:
                raise InputError(
                    f"{path.name} has {path.stat().st_size:,} bytes, but weights.bin has {size:,}"
                )
            self.read.add(self.files[file])
            for parameter, array in from_weights_bin(self.layers, np.fromfile(path, dtype)).items():
                tensors[prefix + parameter] = array
                if array.itemsize < dtype_named(call.dtype).itemsize:
                    precision[prefix + parameter] = np.asarray(
                        np.spacing(np.abs(array).max()), float
                    )
        return Reply(tensors, precision=precision)
