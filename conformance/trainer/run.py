"""Runs a training program on each draw of weights, and says what that leaves unverified."""

import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from backcheck.conformance import config
from backcheck.conformance.diagnosis.curves import explain_whole_model
from backcheck.conformance.examine import Observation, examine, keep_for_replay
from backcheck.conformance.results import Results
from backcheck.conformance.runner import Progress
from backcheck.conformance.trainer.program import TrainerEngine
from backcheck.conformance.trainer.settings import trainer_trials

# The last digit of a written loss: finer than the first it costs nothing, and from the second up
# it hides most bugs.
FINE, TOO_COARSE = 2e-5, 2e-4


def check_trainer(
    command: str,
    config_file: Path | None,
    seed: int,
    timeout: float,
    echo: bool,
    progress: Progress,
) -> Results:
    trials = trainer_trials(config.load(config_file, *config.folders_of(command)), seed)
    first = trials[0]
    engine = TrainerEngine(command, first.layers, first.case.values, timeout, echo)
    for done, trial in enumerate(trials):
        progress(done, len(trials), trial.id)
        _ = trial.reference  # PyTorch works on this thread alone
    with ThreadPoolExecutor(len(trials)) as pool, engine:
        observations = list(pool.map(partial(examine, engine), trials))

    explain_whole_model(observations)
    for observation in observations:
        finding = observation.finding
        if finding.verdict == "pass" and observation.last_digit > TOO_COARSE:
            finding.verdict = "error"
            finding.message = (
                "the losses have too few digits to tell right from wrong; write 6 decimals"
            )
        keep_for_replay(engine, observation)
    findings = [observation.finding for observation in observations]
    notes = [f"unverified: {gap}" for gap in _unverified(observations)]
    repeat = shlex.join(
        ["backcheck", "trainer", command, *(["--config", str(config_file)] if config_file else [])]
    )
    return Results(command, repeat, seed, first.dtype, findings, notes)


def _unverified(observations: Sequence[Observation]) -> Iterator[str]:
    trial = observations[0].trial
    values, tokens = trial.case.values, np.array(trial.case.values["tokens"])
    if len(np.unique(tokens)) == tokens.size:
        yield "accumulation in the embedding's gradient, since no token repeats"
    if len(tokens) == 1:
        yield "sums over a batch, since there is one sequence"
    yield "overflow on extreme values, and every size but these; `backcheck check` covers them"
    if values["optimizer"] != "sgd":
        yield "the scale of each gradient, which Adam hides from the losses"
    if FINE < max(observation.last_digit for observation in observations) <= TOO_COARSE:
        yield "subtle errors, since the losses have few digits; write 6 decimals"
    if not any(
        name.startswith("grad.") for o in observations for name in o.trial.reference.expected
    ):
        yield "each first gradient, since every draw has a value within rounding of a ReLU's kink"
    elif not any(name.startswith("grad.") for o in observations for name in o.got):
        yield f"each gradient by itself; to judge the first ones, write {values['gradients_file']}"
    if not any(name.startswith("step") for o in observations for name in o.got):
        yield f"the last update; to judge the final weights, write {values['final_weights_file']}"
