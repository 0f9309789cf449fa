"""Opens the engine that a user has named, with its settings."""

import contextlib
import shlex
from pathlib import Path

from backcheck.common.errors import InputError
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.engines.base import Engine
from backcheck.conformance.engines.program import ProgramEngine
from backcheck.conformance.engines.python import PythonEngine


def open_engine(
    adapter: Path | None,
    command: str | None,
    config_file: Path | None,
    python: str | None,
    timeout: float,
    echo: bool = False,
) -> tuple[Engine, Settings]:
    engine: Engine
    if python and not adapter:
        raise InputError("--python picks the interpreter for an adapter, but no adapter is named")
    if adapter:
        engine = PythonEngine(adapter, python, timeout, echo)  # it starts up while the rest loads
    elif command is not None:
        engine = ProgramEngine(command, timeout, echo)
    else:
        from backcheck.conformance.engines import builtin

        engine = builtin.BuiltinEngine()
    with contextlib.ExitStack() as on_error:
        on_error.enter_context(engine)
        from backcheck.conformance import config

        if adapter:
            settings = config.load(config_file, adapter.parent, Path())
        elif command is not None:
            settings = config.load(config_file, *config.folders_of(command))
        else:
            settings = config.load(config_file).declaring(builtin.SETTINGS.conventions)
        on_error.pop_all()
    if config_file:
        engine.command += f" --config {shlex.quote(str(config_file))}"
    return engine, settings
