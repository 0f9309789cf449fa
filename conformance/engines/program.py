"""An engine in any language: a program that is run once for each case, on folders of files."""

import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from backcheck.conformance.cases.changes import LAYOUTS
from backcheck.conformance.engines import manifest
from backcheck.conformance.engines.base import (
    Call,
    Engine,
    EngineError,
    Reply,
    Signature,
    Unsupported,
)
from backcheck.conformance.engines.command import parse_command
from backcheck.conformance.engines.process import Child

KEPT = Path(".backcheck")  # failing cases, under the current folder

T = TypeVar("T")


class ProgramEngine(Engine):
    # The files hold contiguous arrays, and the program owns its memory.
    cannot_express = frozenset([*LAYOUTS, "second-call", "reused-gradients", "unbatched"])

    def __init__(self, command: str, timeout: float, echo: bool = False) -> None:
        self.argv, self.timeout, self.echo = parse_command(command), timeout, echo
        self.name = command
        self.command = shlex.join(["backcheck", "check", "--exec", command])
        self.supports: dict[str, Signature] = {}

    def signatures(self) -> dict[str, Signature]:
        self.supports = self._run([None], manifest.read_signatures)[0]
        return self.supports

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        replies = self._run(self._as_supported(calls), manifest.read_reply)
        if calls[0].memory == "dirty-buffers" and not replies[0].filled:
            raise Unsupported("it does not know the request's line `fill nan`")
        return replies

    def keep(self, case_id: str, calls: Sequence[Call]) -> str | None:
        folders = _write(fresh_kept_folder(case_id), self._as_supported(calls))
        return shlex.join(["gdb", "--args", *self.argv, *map(str, folders)])

    def _as_supported(self, calls: Sequence[Call]) -> list[Call]:
        """Without the opt-in options that the `supports` line leaves out."""

        def options(call: Call) -> dict[str, Any]:
            unwanted = set(call.opt_in) - set(self.supports.get(call.op, Signature(())).takes)
            return {name: value for name, value in call.options.items() if name not in unwanted}

        return [replace(call, options=options(call)) for call in calls]

    def _run(self, calls: Sequence[Call | None], read: Callable[[Path], T]) -> list[T]:
        # A new folder each time, so that no output file can be left over from another case.
        with tempfile.TemporaryDirectory(prefix="backcheck-") as scratch:
            folders = _write(Path(scratch), calls)
            child = Child([*self.argv, *map(str, folders)], self.echo)
            try:
                child.wait(self.timeout)
                return [read(folder) for folder in folders]
            except EngineError as error:
                error.output = child.output()
                raise
            finally:
                child.stop()


def fresh_kept_folder(case_id: str) -> Path:
    folder = KEPT / case_id
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir(parents=True)
    except OSError:  # the current folder is read-only
        return Path(tempfile.mkdtemp(prefix="backcheck-case-"))
    return folder


def _write(parent: Path, calls: Sequence[Call | None]) -> list[Path]:
    folders = [parent / str(number) for number in range(1, len(calls) + 1)]
    for folder, call in zip(folders, calls, strict=True):
        manifest.write_request(folder, call)
    return folders
