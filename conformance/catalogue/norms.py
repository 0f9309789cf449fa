import impl
from conformance.cases import Operation, case, refusal, two_backwards
from conformance.draws import dealt, normal, rows_scaled, uniform

SCALE = uniform(0.5, 1.5)  # a weight of 1 would hide every term that it is in

OPERATIONS = [
    Operation(
        "layer_norm",
        arrays={"x": "... D", "weight": "D", "bias": "D"},
        output="... D",
        options={"eps": 1e-5},
        draws={"weight": SCALE},
        conventions=("norm_eps", "norm_eps_placement"),
        layer=lambda weight, eps: impl.LayerNorm(len(weight), eps),
        cases=[
            case("plain", lead=(2,), D=4),
            case("square", lead=(5,), D=5),
            case("rank-3", lead=(2, 3), D=7, weight=normal()),
            case("rank-3-square", lead=(4, 4), D=4),
            case("batch-of-1", lead=(1,), D=6),
            case("variance-near-eps", lead=(3,), D=8, x=normal(3e-3), dy=normal(1e-6)),
            case("large-variance", lead=(3,), D=8, x=normal(50, mean=20), dy=normal(1e4)),
            case("other-eps", lead=(3,), D=8, eps=0.05),
            case("long-row", lead=(3,), D=2053),
            case("long-batch", lead=(4099,), D=5),
            case("large-mean", lead=(4,), D=16, x=normal(0.1, mean=300), extreme=True),
            case("zero-row", lead=(4,), D=6, x=rows_scaled(0, 1), extreme=True),
            two_backwards(lead=(3,), D=5),
        ],
    ),
    Operation(
        "batch_norm",
        arrays={
            "x": "N C H W",
            "weight": "C",
            "bias": "C",
            "running_mean": "C",
            "running_var": "C",
        },
        output="N C H W",
        options={"training": True, "momentum": 0.1, "eps": 1e-5},
        draws={"x": normal(1.5, mean=0.7), "weight": SCALE, "running_var": uniform(0.3, 3)},
        state=("running_mean", "running_var"),
        conventions=("running_variance", "norm_eps", "norm_eps_placement"),
        layouts={"x": "image_layout", "output": "image_layout", "momentum": "batch_norm_momentum"},
        layer=lambda weight, momentum, eps: impl.BatchNorm(len(weight), momentum, eps),
        cases=[
            case("plain", N=5, C=3),
            case("square", N=4, C=4),
            case("images", N=2, C=3, H=4, W=5, weight=normal()),
            case("square-images", N=3, C=3, H=3, W=3),
            case("one-image", N=1, C=2, H=3, W=4),
            case("eval", N=5, C=3, training=False),
            case("eval-images", N=2, C=3, H=4, W=5, training=False),
            case("eval-batch-of-1", N=1, C=6, training=False),
            case("eval-variance-near-eps", N=5, C=3, training=False, running_var=dealt(2e-5, 1e-6)),
            case("other-momentum", N=6, C=4, momentum=0.3),
            case("other-eps", N=6, C=4, eps=0.05),
            case("variance-near-eps", N=8, C=3, x=normal(3e-3), dy=normal(1e-6)),
            case("large-variance", N=8, C=3, x=normal(50, mean=20), dy=normal(1e4)),
            case("long-batch", N=4099, C=3),
            case("large-mean", N=16, C=4, x=normal(0.1, mean=300), extreme=True),
            two_backwards(N=5, C=3),
            refusal(
                "one-value", "one value per channel in training, which has no variance", N=1, C=3
            ),
        ],
    ),
]
