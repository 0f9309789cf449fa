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
from backcheck.conformance.trainer.cases import trainer_operation
from backcheck.conformance.trainer.program import TrainerEngine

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
    engine = TrainerEngine(
        command, Trial(operation, operation.cases[0], settings, seed), timeout, echo
    )
    if config_file:
        engine.command += f" --config {shlex.quote(str(config_file))}"
    results = runner.check(
        engine, settings, seed, progress=progress, operations={"trainer": operation}
    )
    notes = ["`backcheck show trainer` prints the order of each file"] * (not results.passed)
    if engine.read:
        notes.append(f"judged from {', '.join(sorted(engine.read))}")
        notes += [f"unverified: {gap}" for gap in _unverified(engine, settings.trainer)]
    return replace(results, notes=[*results.notes, *notes])


def _unverified(engine: TrainerEngine, values: Mapping[str, Any]) -> Iterator[str]:
    first = next(iter(engine.batch.values()))
    if "model" not in values and len(np.unique(first)) == first.size:
        advice = f"set trainer.batch, and read the tokens from {values['batch_file']}"
        yield f"accumulation in the embedding's gradient, since no token repeats; {advice}"
    if first.shape[:1] == (1,):
        yield "sums over a batch, since it has one row"
    yield "overflow on extreme values, and every size but these; `backcheck check` covers them"
    if engine.last_digit > FINE:
        yield "subtle errors in the losses, since they have few digits; write 6 decimals"
    if values["gradients_file"] not in engine.read:
        if values["optimizer"] != "sgd":
            yield "the scale of each gradient, which its optimizer hides from the losses"
        yield f"each gradient by itself; to judge the first ones, write {values['gradients_file']}"
    if values["final_weights_file"] not in engine.read:
        yield f"the last update; to judge the final weights, write {values['final_weights_file']}"
    if values["optimizer"] in ("adam", "adamw") and values["moments_file"] not in engine.read:
        yield f"Adam's state; to judge the final m and v, write {values['moments_file']}"
