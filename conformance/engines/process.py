"""A child process that may crash, hang or print without end."""

import atexit
import concurrent.futures
import contextlib
import functools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

from backcheck.conformance.engines import watchdog
from backcheck.conformance.engines.base import EngineError

TAIL = 4000  # bytes of each stream that are kept for the report
FLOOD = 256 << 20  # bytes of output in one case, beyond which the process is ended
POLL = 0.02  # seconds
HEADER_STATUS = 3  # with which backcheck.h stops a program that has gone astray

T = TypeVar("T")


@functools.cache
def _watchdog() -> IO[bytes]:
    command = [sys.executable, "-P", watchdog.__file__]
    nowhere = subprocess.DEVNULL
    process = subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
    )
    atexit.register(process.communicate)
    assert process.stdin is not None
    return process.stdin


def _tell_watchdog(pid: int) -> None:
    with contextlib.suppress(OSError):
        _watchdog().write(b"%d\n" % pid)


class Child:
    def __init__(
        self, argv: Sequence[str], echo: bool = False, talks: bool = False, **popen: Any
    ) -> None:
        """With `echo`, what it prints is passed on. One that `talks` has pipes to and from us."""
        self.folder = tempfile.TemporaryDirectory(prefix="backcheck-", ignore_cleanup_errors=True)
        self.logs = [(Path(self.folder.name) / name).open("a+b", 0) for name in ("err", "out")]
        self.echo, self.echoed = echo, [0, 0]
        _watchdog()
        self.process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
            stdout=subprocess.PIPE if talks else self.logs[1],
            stderr=self.logs[0],
            start_new_session=True,
            **popen,
        )
        _tell_watchdog(self.process.pid)

    def output(self) -> str:
        """The end of its standard error, or else of its standard output."""
        tails = (_read_from(log, max(_size(log) - TAIL, 0))[-TAIL:] for log in self.logs)
        return next(filter(None, tails), "")

    def forget_output(self) -> None:
        for log in filter(_size, self.logs):
            log.truncate(0)
        self.echoed = [0, 0]

    def wait(self, timeout: float) -> None:
        """Until it has exited with status 0; anything else raises."""
        if self.watching(self.process.wait, timeout):
            raise self.ending()

    def watching(self, action: Callable[[], T], timeout: float) -> T:
        """The result of an action that waits for the child, unless the child ends or runs away."""
        result: concurrent.futures.Future[T] = concurrent.futures.Future()

        def act() -> None:
            with contextlib.suppress(EOFError, OSError, ValueError):  # it has died
                result.set_result(action())

        thread = threading.Thread(target=act, daemon=True)
        thread.start()
        deadline, had_ended = time.monotonic() + timeout, False
        while True:
            concurrent.futures.wait([result], POLL)
            self._pass_on()
            if sum(map(_size, self.logs)) > FLOOD:
                raise self._runaway(f"it flooded the output with more than {FLOOD >> 20} MiB")
            if result.done():
                return result.result()
            if had_ended:
                raise self.ending(" without an answer")
            if had_ended := self.process.poll() is not None:
                thread.join(1)  # it may have answered, and then exited
            elif time.monotonic() > deadline:
                raise self._runaway(f"it timed out: no answer within {timeout:g} s (--timeout)")

    def ending(self, how: str = "") -> EngineError:
        status = self.process.returncode
        if status >= 0:
            on_purpose = status not in (0, HEADER_STATUS) and status < 128
            return EngineError(
                f"it exited with status {status}{how}", self.output(), exited=on_purpose
            )
        message = f"it was killed by signal {-status} ({signal.strsignal(-status)}){how}"
        output = self.output()
        return EngineError(message, output, exited=-status == signal.SIGABRT and "ssert" in output)

    def kill(self) -> None:
        """End it and everything that it has started."""
        watchdog.end_group(self.process.pid)

    def stop(self) -> None:
        self.kill()
        self.process.wait()
        _tell_watchdog(-self.process.pid)
        for stream in (*self.logs, self.process.stdin):
            with contextlib.suppress(OSError):
                if stream:
                    stream.close()
        self.folder.cleanup()

    def _pass_on(self) -> None:
        for number, log in enumerate(self.logs if self.echo else ()):
            sys.stderr.write(_read_from(log, self.echoed[number]))
            self.echoed[number] = log.tell()

    def _runaway(self, message: str) -> EngineError:
        watchdog.end_descendants(self.process.pid)
        return EngineError(message, self.output(), hung=True)


def _size(log: IO[bytes]) -> int:
    return os.fstat(log.fileno()).st_size


def _read_from(log: IO[bytes], start: int) -> str:
    log.seek(start)
    return log.read(max(_size(log) - start, 0)).decode(errors="replace")
