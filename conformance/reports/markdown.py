"""The Markdown report of a run of cases."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from backcheck.conformance.judge.results import Finding, Results
from backcheck.conformance.reports import failures, figures, tables
from backcheck.conformance.reports.failures import share_text
from backcheck.conformance.reports.markup import MARKS, block, folded, marked, table, text

MOST_PICTURES = 12


def failure_section(results: Results, folder: Path, stem: str) -> Iterator[str]:
    if results.failures:
        yield "## Failures"
    for number, failure in enumerate(results.failures, start=1):
        yield block(failures.lines(failure, results))
        if failure.picture and number <= MOST_PICTURES:
            figures.draw_failure(failure.picture, folder / f"{stem}-failure-{number}.png")
            yield f"![The wrong elements, and the sizes tried]({stem}-failure-{number}.png)"


def result_sections(results: Results, folder: Path, stem: str) -> Iterator[str]:
    """Everything below the verdict. Figures are written to `folder` as STEM-NAME.png."""
    curves, traced = figures.leading(results, curves=True), figures.leading(results, curves=False)
    if curves:
        figures.draw_curves(curves, folder / f"{stem}-curves.png")
        yield "## Loss curves"
        yield "The engine beside PyTorch in float64; below, their difference and its budget."
        yield f"![Loss curves, and their difference against the budget]({stem}-curves.png)"
    if traced:
        figures.draw_layers(traced, folder / f"{stem}-layers.png")
        yield "## Error by layer"
        yield "Each tensor's error as a share of its budget. Up to 1 passes."
        yield f"![Error by layer, as a share of the budget]({stem}-layers.png)"
        yield from (
            folded(f"{finding.id}: each layer", _layer_table(finding)) for finding in traced
        )
    yield from _adam_section(results)
    yield "## Operations"
    rows = [[op, marked(verdict), *rest] for op, verdict, *rest in tables.coverage_rows(results)]
    columns = len(tables.COVERAGE) - (not any(row[-1] for row in rows))
    yield table(tables.COVERAGE[:columns], [row[:columns] for row in rows])
    if extreme := [
        f for f in results.findings if f.extreme and not f.derived and f.verdict != "unsupported"
    ]:
        rows = [[f.id, marked(f.verdict), share_text(f.share)] for f in extreme]
        yield folded(
            "Cases with extreme values", table(("case", "verdict", "error / budget"), rows)
        )
    yield "## Versions"
    packages = [[name, version(name)] for name in ("backcheck", "torch", "numpy")]
    setting = [
        ["Python", platform.python_version()],
        ["dtype", results.dtype],
        ["seed", str(results.seed)],
    ]
    yield table(
        [name for name, _ in packages + setting], [[value for _, value in packages + setting]]
    )


def _layer_table(finding: Finding) -> str:
    def cell(shares: dict[str, float]) -> str:
        return ", ".join(
            f"{name} {share_text(s)}{'' if s <= 1 else ' ❌'}".strip() for name, s in shares.items()
        )

    layers = figures.by_layer(finding).items()
    rows = [[name, finding.layer_ops[name], *map(cell, parts)] for name, parts in layers]
    return table(("layer", "operation", "output", "input gradient", "parameter gradients"), rows)


def _adam_section(results: Results) -> Iterator[str]:
    finding = next((f for f in results.findings if f.id == "adam/50-steps" and f.measures), None)
    if finding is None:
        return
    shares = {str(measure.name): share_text(measure.share) for measure in finding.measures}
    count = next((m for m in finding.measures if m.name.of == "step_count"), None)
    counted = (
        "not reported" if count is None else "equal at every step" if count.passed else "wrong"
    )
    indices = sorted(name.partition(".")[2] for name in shares if name.startswith("params."))
    rows = [
        [f"layer {int(i) // 2 + 1} {('weight', 'bias')[int(i) % 2]}"]
        + [shares.get(f"{part}.{i}", "not reported") for part in ("m", "v", "params")]
        + [counted]
        for i in indices
    ]
    yield "## Adam state"
    yield (
        "The parameters of a three-layer network, on given gradients. Each figure is the worst "
        "element over 50 steps, as a share of its rounding bound."
    )
    yield table(("parameter", "m", "v", "update", "step count"), rows)


def check_sections(results: Results, folder: Path) -> Iterator[str]:
    yield f"# backcheck: {text(results.engine)}"
    yield f"{MARKS['pass' if results.passed else 'fail']} **{text(tables.summary(results))}**"
    if notes := list(tables.notes(results)):
        yield "\n".join(f"- {text(note)}" for note in notes)
    yield from failure_section(results, folder, "check")
    yield from result_sections(results, folder, "check")
