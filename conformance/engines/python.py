"""A user's Python adapter, hosted by a worker process that is started again when it dies."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.conformance.engines import wire
from backcheck.conformance.engines.base import (
    Call,
    Engine,
    EngineError,
    Reply,
    Signature,
    read_answer,
)
from backcheck.conformance.engines.command import parse_command
from backcheck.conformance.engines.process import Child

WORKER = Path(__file__).with_name("worker.py")
LOAD_TIME = 10.0  # seconds that loading may take, however short the timeout of a case


class PythonEngine(Engine):
    def __init__(
        self, adapter: Path, python: str | None, timeout: float, echo: bool = False
    ) -> None:
        if not adapter.is_file():
            raise InputError(f"{adapter}: {'not a file' if adapter.exists() else 'no such file'}")
        if adapter.suffix != ".py":
            raise InputError(f"{adapter}: not a Python adapter (.py); for a program, use --exec")
        self.adapter, self.timeout, self.echo = adapter, timeout, echo
        self.python = parse_command(python) if python else [sys.executable]
        self.name = str(adapter)
        self.command = shlex.join(
            ["backcheck", "check", self.name, *(["--python", python] if python else [])]
        )
        self.child: Child | None = None
        self._signatures: dict[str, Signature] | None = None
        self._start()

    def signatures(self) -> dict[str, Signature]:
        if self._signatures is None:
            try:
                self._signatures = self._greeting()
            except EngineError as error:
                refusal = InputError(f"cannot load {self.adapter}: {error}")
                refusal.add_note(error.output)
                raise refusal from None
        return self._signatures

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        self.signatures()
        if self.child is None:
            self._start()
            self._greeting()
        return [read_answer(*self._exchange(call, self.timeout)) for call in calls]

    def close(self) -> None:
        if self.child:
            self.child.stop()
            self.child = None

    def _start(self) -> None:
        argv, environment = (
            [*self.python, str(WORKER), str(self.adapter)],
            {"PYTHONUNBUFFERED": "1"},
        )
        self.child = Child(argv, self.echo, talks=True, env=os.environ | environment)

    def _greeting(self) -> dict[str, Signature]:
        header, _ = self._exchange(None, max(self.timeout, LOAD_TIME))
        if "error" in header:
            self.close()
            raise EngineError(header["error"], header["traceback"])
        return {name: Signature(**fields) for name, fields in header["signatures"].items()}

    def _exchange(self, call: Call | None, timeout: float) -> tuple[Any, dict[str, Any]]:
        child = self.child
        assert child and child.process.stdin and child.process.stdout
        calls, answers = child.process.stdin, child.process.stdout

        def exchange() -> tuple[Any, dict[str, Any]]:
            if call:
                wire.send(calls, call.header(), call.arrays)
            elif wire.GREETING not in answers:  # this reads up to that line
                raise EOFError
            return wire.receive(answers)

        if call:
            child.forget_output()
        try:
            return child.watching(exchange, timeout)
        except BaseException:  # its answer, if one still came, would be taken for the next call's
            self.close()
            raise
