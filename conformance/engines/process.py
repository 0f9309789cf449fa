"""A child process that may crash, hang or print without end."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from backcheck.conformance.engines.base import EngineError

TAIL = 4000  # bytes of each stream that are kept for the report
FLOOD = 256 << 20  # bytes of output in one case, beyond which the process is ended
POLL = 0.05  # seconds


class Child:
    def __init__(self, argv: Sequence[str], echo: bool = False, **popen: Any) -> None:
        """With `echo`, what it prints is also passed on to our standard error."""
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
            **popen,
        )
        self.echo = echo
        self.tails = {"stdout": b"", "stderr": b""}
        self.printed = 0
        self.selector = selectors.DefaultSelector()
        for name in self.tails:
            self.selector.register(getattr(self.process, name), selectors.EVENT_READ, name)

    def output(self) -> str:
        """The end of its standard error, or else of its standard output."""
        self._read(0)
        return (self.tails["stderr"] or self.tails["stdout"]).decode(errors="replace")

    def forget_output(self) -> None:
        self._read(0)
        self.tails = dict.fromkeys(self.tails, b"")

    def wait(self, timeout: float) -> None:
        """Until it has exited with status 0; anything else raises."""
        self._until(lambda: self.process.poll() is not None, timeout)
        if self.process.returncode:
            raise EngineError(self.ending(), self.output())

    def receive(
        self, channel: socket.socket, complete: Callable[[bytearray], bool], timeout: float
    ) -> bytes:
        """Bytes from `channel` until they are `complete`."""
        data = bytearray()
        self.selector.register(channel, selectors.EVENT_READ, data)
        try:
            self._until(lambda: complete(data) or self.process.poll() is not None, timeout)
            seen = -1
            while not complete(data) and len(data) > seen:  # it may have answered, and then exited
                seen = len(data)
                self._read(0)
        finally:
            with contextlib.suppress(KeyError):
                self.selector.unregister(channel)
        if not complete(data):
            raise EngineError(f"{self.ending()} without an answer", self.output())
        return bytes(data)

    def ending(self) -> str:
        status = self.process.returncode
        if status >= 0:
            return f"it exited with status {status}"
        return f"it was killed by signal {-status} ({signal.strsignal(-status)})"

    def kill(self) -> None:
        """End it and everything that it has started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        self.process.wait()
        self.selector.close()
        for name in self.tails:
            getattr(self.process, name).close()

    def _until(self, done: Callable[[], bool], timeout: float) -> None:
        deadline, self.printed = time.monotonic() + timeout, 0
        while not done():
            if self.printed > FLOOD:
                raise self._runaway(f"it flooded the output with more than {FLOOD >> 20} MiB")
            if time.monotonic() > deadline:
                raise self._runaway(f"it timed out: no answer within {timeout:g} s (--timeout)")
            if self.selector.get_map():
                self._read(POLL)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(POLL)

    def _read(self, timeout: float) -> None:
        for key, _ in self.selector.select(timeout):
            try:
                chunk = os.read(key.fd, 1 << 20)
            except ConnectionError:
                chunk = b""
            if not chunk:
                self.selector.unregister(key.fileobj)
            elif isinstance(key.data, bytearray):
                key.data.extend(chunk)
            else:
                self.printed += len(chunk)
                self.tails[key.data] = (self.tails[key.data] + chunk[-TAIL:])[-TAIL:]
                if self.echo:
                    sys.stderr.write(chunk.decode(errors="replace"))

    def _runaway(self, message: str) -> EngineError:
        import psutil

        with contextlib.suppress(psutil.Error):  # those in sessions of their own escape `stop`
            for descendant in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
        return EngineError(message, self.output(), hung=True)
