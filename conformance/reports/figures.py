"""The report's figures."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from backcheck.common.files import write_atomically
from backcheck.conformance.judge.results import Finding, Picture, Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENGINE, TORCH, LIMIT, THIRD = "#0072b2", "#e69f00", "#c1272d", "#009e73"
FLOOR, CEILING = 1e-3, 1e7  # shares beyond these are drawn on them

Layers = dict[str, tuple[dict[str, float], dict[str, float], dict[str, float]]]


def leading(results: Results, curves: bool) -> list[Finding]:
    """For each model, the curve or traced step to show: a failing one, or else its main one."""
    shown = []
    for op, findings in results.by_op().items():
        own = [f for f in findings if (f.curve is not None if curves else by_layer(f))]
        own.sort(
            key=lambda f: (
                not f.bad,
                "yours" not in f.id,
                not f.id.endswith(("/curve", "/gradients")),
            )
        )
        if op != "sequential" or (own and (own[0].bad or "yours" in own[0].id)):
            shown += own if op == "trainer" else own[:1]
    return shown


def by_layer(finding: Finding) -> Layers:
    """For each layer, the shares of its output, its input gradient and its parameters."""
    layers: Layers = {}
    for measure in finding.measures if finding.layer_ops else ():
        column = {"activation": 0, "layer_grad": 1, "grad": 2}.get(measure.name.kind)
        layer, _, label = (
            measure.name.of.rpartition(".") if column == 2 else (measure.name.of, "", "")
        )
        if column is None or layer == "loss":
            continue
        layers.setdefault(layer, ({}, {}, {}))[column][label] = measure.share
    return layers


def draw_curves(findings: Sequence[Finding], path: Path) -> None:
    figure = _figure(max(2.7 * len(findings), 6), 4.8)
    axes = figure.subplots(2, len(findings), squeeze=False, sharex="col")
    for finding, (top, bottom) in zip(findings, axes.T, strict=True):
        got, truth, budget = np.array(finding.curve).T
        got = np.where(np.abs(got) < 1e30, got, np.nan)
        top.plot(truth, color=TORCH, linewidth=4.5, label="PyTorch")
        top.plot(got, color=ENGINE, linewidth=1.3, label="engine")
        top.set_title(finding.id, fontsize=10)
        bottom.semilogy(budget, color=LIMIT, linestyle="--", label="budget")
        bottom.semilogy(
            np.maximum(np.abs(got - truth), budget * FLOOR), ".", color=ENGINE, markersize=4
        )
        bottom.set_xlabel("step")
    axes[0, 0].set_ylabel("loss")
    axes[1, 0].set_ylabel("|engine − PyTorch|")
    _save(figure, [axes[0, 0], axes[1, 0]], path)


def draw_layers(findings: Sequence[Finding], path: Path) -> None:
    tables = [by_layer(finding) for finding in findings]
    figure = _figure(11, 4.8)
    widths = [len(layers) + 2 for layers in tables]
    axes = figure.subplots(1, len(findings), squeeze=False, sharey=True, width_ratios=widths)[0]
    series = (
        ("output", "o", ENGINE),
        ("input gradient", "s", TORCH),
        ("worst parameter gradient", "^", THIRD),
    )
    for finding, layers, plot in zip(findings, tables, axes, strict=True):
        for column, (label, marker, colour) in enumerate(series):
            shares = [max(parts[column].values(), default=math.nan) for parts in layers.values()]
            plot.semilogy(
                np.clip(shares, FLOOR, CEILING), marker, color=colour, markersize=4, label=label
            )
        plot.axhline(1, color=LIMIT, linestyle="--", label="budget")
        names = [name.removeprefix("blocks.") for name in layers]
        plot.set_xticks(range(len(layers)), names, rotation=90, fontsize=7)
        plot.set_xlim(-1, len(layers))
        plot.set_title(finding.id if finding.op == "trainer" else finding.op, fontsize=10)
    axes[0].set_ylabel("error / budget")
    _save(figure, [axes[0]], path)


def draw_failure(picture: Picture, path: Path) -> None:
    from matplotlib.colors import LogNorm

    figure = _figure(10, 3.2)
    heat, sizes = figure.subplots(1, 2)
    shares = np.clip(picture.shares, 1 / CEILING, CEILING)
    image = heat.imshow(
        shares, "RdBu_r", LogNorm(1e-4, 1e4), aspect="auto", interpolation="nearest"
    )
    figure.colorbar(image, label="error / budget; red fails")
    heat.set_title(picture.title, fontsize=10, parse_math=False)
    heat.locator_params(integer=True, min_n_ticks=1)
    for fails, label, marker, colour in (
        (False, "a case passes", "o", ENGINE),
        (True, "a case fails", "x", LIMIT),
    ):
        rows = enumerate(picture.sizes.values())
        points = [
            (size, row + 0.2 * fails - 0.1)
            for row, own in rows
            for size, failed in own
            if failed == fails
        ]
        sizes.plot(*np.reshape(points, (-1, 2)).T, marker, color=colour, markersize=4, label=label)
    sizes.set_xscale("log", base=2) if picture.sizes else sizes.set_axis_off()
    sizes.set_yticks(range(len(picture.sizes)), list(picture.sizes))
    sizes.set_ylim(-0.6, len(picture.sizes) - 0.4)
    sizes.set_xlabel("size of that axis")
    _save(figure, [sizes], path)


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _save(figure: "Figure", legend_from: Sequence[Any], path: Path) -> None:
    handles = [handle for plot in legend_from for handle in plot.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100, metadata={"Software": None})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, image.getvalue())
