"""Opens the engine that a user has named, with its settings."""

import shlex
from pathlib import Path

from backcheck.common.errors import InputError
from backcheck.conformance import config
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
        settings = config.load(config_file, adapter.parent, Path())
        engine = PythonEngine(adapter, python, timeout, echo)
    elif command is not None:
        engine = ProgramEngine(command, timeout, echo)
        settings = config.load(config_file, *config.folders_of(command))
    else:
        from backcheck.conformance.engines import builtin

        settings = config.load(config_file).declaring(builtin.SETTINGS.conventions)
        engine = builtin.BuiltinEngine()
    if config_file:
        engine.command += f" --config {shlex.quote(str(config_file))}"
    return engine, settings
