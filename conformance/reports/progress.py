"""Shows what a long run is doing."""

import sys
import threading
import time

from backcheck.common.terminal import plain

DELAY, EVERY = 1.0, 0.25  # seconds
LONGEST = 50  # characters of a name, so that the line does not wrap


class ProgressLine:
    """A line on standard error, rewritten on a terminal. In a pipe it prints only if asked."""

    def __init__(self, in_pipes: bool = False) -> None:
        self.live, self.in_pipes = sys.stderr.isatty(), in_pipes
        self.step, self.case = "starting", ""
        self.done = threading.Event()
        self.ticker = threading.Thread(target=self._tick, daemon=True)

    def __call__(self, done: int, total: int, what: str) -> None:
        """`what` is an operation, or one of its cases."""
        operation, _, self.case = plain(what).partition("/")
        step = f"[{done}/{total}] {operation}"
        if self.in_pipes and not self.live and step != self.step:
            print(step, file=sys.stderr, flush=True)
        self.step = step

    def _tick(self) -> None:
        start = time.monotonic()
        if self.done.wait(DELAY):
            return
        while not self.done.is_set():
            name = f"{self.step}/{self.case}".rstrip("/")[:LONGEST]
            print(
                f"\r\033[K{name}  {time.monotonic() - start:.0f} s",
                end="",
                file=sys.stderr,
                flush=True,
            )
            self.done.wait(EVERY)
        print("\r\033[K", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "ProgressLine":
        if self.live:
            self.ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        if self.live:
            self.ticker.join()
