"""Ctrl-C at a moment of our choosing."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether a signal to stop has come, in place of their effect.

    An exception in the middle of an update would leave half the weights a step ahead. The same
    signal a second time has its usual effect, for a step that takes too long to wait for.
    """
    received = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual: dict[int, signal._HANDLER] = {
        number: signal.getsignal(number)
        for number in signal.Signals
        if in_main_thread and number.name in ("SIGINT", "SIGTERM", "SIGHUP")
    }
    if usual.get(getattr(signal, "SIGHUP", 0)) is signal.SIG_IGN:  # under nohup
        del usual[signal.SIGHUP]

    def note(number: int, _frame: object) -> None:
        received.set()
        signal.signal(number, usual[number])

    for number in usual:
        signal.signal(number, note)
    try:
        yield received.is_set
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
