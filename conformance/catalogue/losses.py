from typing import Any

from backcheck import impl
from backcheck.conformance.cases import Operation, case, refusal
from backcheck.conformance.draws import (
    dealt,
    integers,
    normal,
    rows_around,
    rows_scaled,
    spanning,
    uniform,
)
from backcheck.conformance.ties import free_where

LEVELS = dealt(0.0, 1.0, 2.5)


def regression(name: str, loss: type[impl.Loss], *conventions: str, **fields: Any) -> Operation:
    return Operation(
        name,
        arrays={"prediction": "... D", "target": "... D"},
        constants=("target",),
        conventions=("reduction", *conventions),
        layer=loss,
        **fields,
        cases=[
            case("plain", lead=(2,), D=3),
            case("square", lead=(4,), D=4),
            case("one-column", lead=(6,), D=1),
            case("batch-of-1", lead=(1,), D=5),
            case("rank-3", lead=(2, 3), D=5),
            case("long-batch", lead=(4099,), D=2),
            case("small-values", lead=(3,), D=5, prediction=normal(1e-4), target=normal(1e-4)),
            case("large-values", lead=(3,), D=5, prediction=normal(1e4)),
            case("exact-hits", lead=(4,), D=6, prediction=LEVELS, target=LEVELS),
            refusal(
                "flat-target",
                "a column against a flat target, and broadcasts them to a square",
                lead=(5,),
                D=1,
                target=lambda rng, shape: rng.normal(size=shape[0]),
            ),
        ],
    )


OPERATIONS = [
    Operation(
        "cross_entropy",
        arrays={"logits": "N C", "targets": "N"},
        options={"ignore_index": -100},
        constants=("targets",),
        conventions=("reduction",),
        layouts={"targets": "targets"},
        layer=impl.CrossEntropy,
        cases=[
            case("plain", N=3, C=4, targets=dealt(0, 1, 3)),
            case("square", N=5, C=5, targets=integers(5)),
            case("batch-of-1", N=1, C=6, targets=integers(6)),
            case("two-classes", N=7, C=2, targets=dealt(0, 1)),
            case("repeated-targets", N=6, C=4, targets=dealt(2)),
            case("many-classes", N=3, C=2053, targets=dealt(0, 300, 2052)),
            case("long-batch", N=4099, C=3, targets=integers(3)),
            case("small-values", N=3, C=5, targets=integers(5), logits=normal(1e-3)),
            case("ignored", N=8, C=5, targets=dealt(0, 2, 4, -100), needs=("ignore_index",)),
            case("ignored-zero", N=8, C=5, targets=dealt(0, 1, 2, 4), ignore_index=0),
            case("ignored-class", N=8, C=5, targets=dealt(0, 1, 2, 4), ignore_index=2),
            case(
                "huge", N=4, C=5, targets=integers(5), logits=rows_around(1e3, -1e3), extreme=True
            ),
            case(
                "huge-positive",
                N=4,
                C=5,
                targets=integers(5),
                logits=normal(mean=1e3),
                extreme=True,
            ),
            case(
                "huge-negative",
                N=4,
                C=5,
                targets=integers(5),
                logits=normal(mean=-1e3),
                extreme=True,
            ),
            case("confident", N=32, C=4, targets=integers(4), logits=normal(15), extreme=True),
            case(
                "very-confident",
                N=32,
                C=4,
                targets=integers(4),
                logits=rows_scaled(1, 500),
                extreme=True,
            ),
        ],
    ),
    regression("mse", impl.MSE, "mse_factor"),
    regression("mae", impl.MAE, ties=lambda a: free_where(a["prediction"] == a["target"])),
    Operation(
        "bce_with_logits",
        arrays={"logits": "... D", "targets": "... D"},
        draws={"targets": dealt(0.0, 1.0)},
        constants=("targets",),
        conventions=("reduction",),
        layer=impl.BCEWithLogits,
        cases=[
            case("plain", lead=(2,), D=3),
            case("flat", D=7),
            case("square", lead=(4,), D=4),
            case("one-column", lead=(6,), D=1),
            case("soft-targets", lead=(3,), D=5, targets=uniform(0, 1)),
            case("long-batch", lead=(4099,), D=2),
            case("small-values", lead=(3,), D=5, logits=normal(1e-3)),
            case("saturated", lead=(8,), D=6, logits=spanning(1, 30), extreme=True),
            case("huge", lead=(8,), D=6, logits=spanning(1, 120, 1e3), extreme=True),
        ],
    ),
]
