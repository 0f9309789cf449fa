"""Ends the engines of a harness that was itself killed: `python watchdog.py`.

It reads the id of each process that starts, and the negative id of each that has ended. Its input
closes when the harness is gone, however that came about.
"""

import contextlib
import os
import signal
import sys


def end_group(pid: int) -> None:
    """The process and its group, which is quick. Where there are no groups, its descendants."""
    if not hasattr(os, "killpg"):
        end_descendants(pid)
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def end_descendants(pid: int) -> None:
    """The process and all that it has started, even in groups of their own."""
    import psutil

    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in [*parent.children(recursive=True), parent]:
            with contextlib.suppress(psutil.Error):
                process.kill()


def main() -> None:
    running: set[int] = set()
    for pid in map(int, sys.stdin):
        running = running | {pid} if pid > 0 else running - {-pid}
    for pid in running:
        end_descendants(pid)
        end_group(pid)


if __name__ == "__main__":
    main()
