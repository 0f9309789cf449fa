"""Runs a training program on each draw of weights, and says what that leaves unverified."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.conformance import config, runner
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.judge.results import Results
from backcheck.conformance.trainer.program import TrainerEngine
from backcheck.conformance.trainer.settings import checked, trainer_operation

FINE = 2e-5  # a last digit of the losses that costs nothing


def check_trainer(
    command: str,
    config_file: Path | None,
    seed: int,
    timeout: float,
    echo: bool,
    progress: runner.Progress,
) -> Results:
    operation, settings = trainer_operation(config.load(config_file, *config.folders_of(command)))
    values = settings.trainer or checked({})
    layers = Trial(operation, operation.cases[0], settings, seed).layers
    engine = TrainerEngine(command, layers, values, timeout, echo)
    if config_file:
        engine.command += f" --config {shlex.quote(str(config_file))}"
    results = runner.check(
        engine, settings, seed, progress=progress, operations={"trainer": operation}
    )
    if not engine.read:
        return results
    notes = [f"judged from {', '.join(sorted(engine.read))}"]
    notes += [f"unverified: {gap}" for gap in _unverified(engine, values)]
    return replace(results, notes=[*results.notes, *notes])


def _unverified(engine: TrainerEngine, values: Mapping[str, Any]) -> Iterator[str]:
    tokens = np.array(values["tokens"])
    if len(np.unique(tokens)) == tokens.size:
        yield "accumulation in the embedding's gradient, since no token repeats"
    if len(tokens) == 1:
        yield "sums over a batch, since there is one sequence"
    yield "overflow on extreme values, and every size but these; `backcheck check` covers them"
    if engine.last_digit > FINE:
        yield "subtle errors in the losses, since they have few digits; write 6 decimals"
    if values["gradients_file"] not in engine.read:
        if values["optimizer"] != "sgd":
            yield "the scale of each gradient, which Adam hides from the losses"
        yield f"each gradient by itself; to judge the first ones, write {values['gradients_file']}"
    if values["final_weights_file"] not in engine.read:
        yield f"the last update; to judge the final weights, write {values['final_weights_file']}"
