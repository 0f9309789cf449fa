"""Ctrl-C at a moment of our choosing."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Signals this close count as one: `timeout` and other launchers deliver theirs twice.
ECHO_SECONDS = 0.5


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether a signal to stop has come, in place of their effect.

    An exception in the middle of an update would leave half the weights a step ahead. A later
    signal raises KeyboardInterrupt at once, for a step that takes too long to wait for.
    """
    arrivals: list[float] = []
    usual = {number: signal.getsignal(number) for number in _stop_signals()}

    def note(*_: object) -> None:
        arrivals.append(time.monotonic())
        if arrivals[-1] - arrivals[0] > ECHO_SECONDS:
            raise KeyboardInterrupt

    for number in usual:
        signal.signal(number, note)
    try:
        yield lambda: bool(arrivals)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _stop_signals() -> set[int]:
    """Ctrl-C, SIGTERM, and any other signal that the program has made to act like Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        return set()  # only the main thread may set handlers
    like_ctrl_c = (
        number
        for number in signal.valid_signals()
        if signal.getsignal(number) is signal.default_int_handler
    )
    return {signal.SIGINT, signal.SIGTERM, *like_ctrl_c}
