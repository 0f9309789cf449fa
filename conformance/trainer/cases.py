"""What a training program is run on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.conformance.cases.records import Batch, Case, Operation
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.catalogue.models import DECODER
from backcheck.conformance.config import training
from backcheck.conformance.config.trainer import trainer_values
from backcheck.oracle.weights import STYLES


def trainer_operation(settings: Settings) -> tuple[Operation, Settings]:
    """With one case for each set of weights, and the settings that it runs under."""
    values = settings.trainer or trainer_values({})
    steps = {"steps": values["steps"]}
    options = {k: v for k, v in values.items() if k in (training.KEYS | DECODER) and k != "steps"}
    # weights.bin has one layout, and the targets are the program's own.
    fixed = replace(settings, trainer=values).declaring(
        {"weight_layout": "out_in", "targets": "indices"}
    )
    if "model" not in values:
        batches = (_batch(values, style) for style in STYLES)
        cases = [Case(f"{own.style}-weights", steps, options, batch=own) for own in batches]
        return replace(CATALOGUE["decoder"], name="trainer", cases=cases), fixed

    model = next(own for own in settings.references if own.name == values["model"])
    kept = {key: value for key, value in model.options.items() if key not in training.KEYS}
    cases = [
        replace(
            case,
            name=case.name.replace("gradients", "curve"),
            sizes={**case.sizes, **steps},
            batch=Batch((), is_whole_run=True),
        )
        for case in model.cases
        if not case.steps
    ]
    return replace(model, name="trainer", cases=cases, options=kept | options), fixed


def _batch(values: Mapping[str, Any], style: str) -> Batch:
    if values["batch"]:
        return Batch((values["batch"], values["context"]), style, is_whole_run=True)
    tokens, targets = values["tokens"], values["targets"]

    def data(*_: object) -> tuple[np.ndarray, np.ndarray]:
        return np.array(tokens), np.array(targets)

    return Batch((len(tokens), len(tokens[0])), style, data, is_whole_run=True)
