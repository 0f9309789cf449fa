"""The process that hosts a user's adapter: `python worker.py SOCKET_FD ADAPTER`.

It runs in the user's interpreter, so it needs only NumPy and Python 3.8. It imports none of our
packages, whose names are left free for the user's own modules.
"""

from __future__ import annotations

import faulthandler
import importlib.util
import os
import socket
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

HARNESS = True  # marks this file's frames for `driver.describe`
HERE = Path(__file__).resolve().parent


def load(name: str, path: Path) -> Any:
    """Runs the source as it is now: a .pyc could be older than an edit within the same second."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def main() -> None:
    faulthandler.enable()  # a segfault then prints where it happened
    sys.dont_write_bytecode = True
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != HERE]
    if importlib.util.find_spec("numpy") is None:
        sys.exit(f"an adapter needs NumPy: {sys.executable} -m pip install numpy")
    channel = socket.socket(fileno=int(sys.argv[1])).makefile("rwb")
    wire, driver = (load(f"backcheck_{name}", HERE / f"{name}.py") for name in ("wire", "driver"))

    def send(header: Any, arrays: Any) -> None:
        channel.write(wire.framed(wire.pack(header, arrays)))
        channel.flush()

    path = Path(sys.argv[2]).resolve()
    sys.argv = [str(path)]
    sys.path[:0] = [str(path.parent), str(Path.cwd())]
    try:
        adapter = load("backcheck_adapter", path)
    except (Exception, SystemExit) as error:
        send(driver.describe(error), {})
        return
    send({"signatures": driver.signatures(adapter)}, {})
    while size := int.from_bytes(channel.read(wire.PREFIX), "little"):
        send(*driver.answer(adapter, *wire.unpack(channel.read(size))))


if __name__ == "__main__":
    main()
    os._exit(0)  # threads that the adapter left running must not keep the process alive
