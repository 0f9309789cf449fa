"""The process that hosts a user's adapter: `python worker.py ADAPTER`.

It runs in the user's interpreter, so it needs only NumPy and Python 3.8. It takes calls on standard
input and answers on standard output, and leaves the adapter neither of the two.
"""

from __future__ import annotations

import faulthandler
import importlib.util
import os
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
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    wire, driver = (load(f"backcheck_{name}", HERE / f"{name}.py") for name in ("wire", "driver"))
    answers.write(b"\n" + wire.GREETING)

    path = Path(sys.argv[1]).resolve()
    sys.argv = [str(path)]
    sys.path[:0] = [str(path.parent), str(Path.cwd())]
    # Under its file's name, so that a process that it starts can import it too.
    name = "backcheck_adapter" if path.stem in sys.modules else path.stem
    try:
        adapter = load(name, path)
        wire.send(answers, {"signatures": driver.signatures(adapter)}, {})
    except (Exception, SystemExit) as error:
        wire.send(answers, driver.describe(error), {})
        return
    while calls.peek(1):
        call, arrays = wire.receive(calls)
        wire.send(answers, *driver.Run(call, arrays).answer(getattr(adapter, call["op"])))


if __name__ == "__main__":
    main()
    os._exit(0)  # threads that the adapter left running must not keep the process alive
