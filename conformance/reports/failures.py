"""A failure as plain text: where, by how much, why, and how to repeat it."""

import math
from collections.abc import Iterator

from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.judge import Measure
from backcheck.conformance.reports.grouping import Failure
from backcheck.conformance.results import Results

OUTPUT_LINES = 12  # of the engine's own


def lines(failure: Failure, results: Results) -> Iterator[str]:
    shown = failure.findings[0]
    title = f"{shown.verdict.upper()} {failure.op}: {failure.where}"
    yield f"{title:52}  {_extent(failure, results)}"
    inputs = shown.inputs + (", extreme values" if shown.extreme else "")
    yield f"  smallest failing case: {shown.id}" + (f" ({inputs})" if inputs else "")
    if shown.message:
        yield f"  {shown.message}"
    yield from (f"  | {line}" for line in shown.output.splitlines()[-OUTPUT_LINES:])
    if shown.first_wrong:
        yield f"  {_numbers(shown.first_wrong)}"
    if failure.layers:
        yield f"  wrong by itself: {_some(failure.layers)}"

    if shown.convention:
        yield f"  cause: {shown.convention_sentence}"
        yield from (f"    {line}" for line in shown.paste)
    elif failure.cause or shown.verdict == "fail":
        yield f"  cause: {failure.cause or 'not established; no known mistake gives these numbers'}"
    consistency = [finding.consistency for finding in failure.findings if finding.consistency]
    yield from (f"  note: {fact}" for fact in [*shown.facts, *consistency[:1]])
    if spread := [name for name in failure.spreads_to if name != shown.id]:
        yield f"  also fails: {_some(spread)}"

    op = f" --op {shown.op}" if shown.op in CATALOGUE else ""
    yield f"  repeat: {results.command}{op} --seed {results.seed}"
    if shown.replay:
        yield f"  debug: {shown.replay}"


def _extent(failure: Failure, results: Results) -> str:
    shown = failure.findings[0]
    if failure.op != shown.op:
        return "in a model"
    ran = [f for f in results.findings if f.op == shown.op and f.verdict != "unsupported"]
    forward_is_right = failure.where.startswith("backward") and all(
        f.tensor != "output" for f in ran
    )
    return f"{len(failure.findings)} of {len(ran)} cases" + "; forward is right" * forward_is_right


def _numbers(wrong: Measure) -> str:
    if wrong.problem:
        return f"{wrong.name}: {wrong.problem}"
    index = f"[{','.join(map(str, wrong.index))}]" if wrong.index else ""
    gap = abs(wrong.got - wrong.want)  # enough digits are shown for it to be seen
    digits = 4 if not gap < abs(wrong.want) / 100 else 7 if gap > abs(wrong.want) / 1e5 else 17
    text = f"{wrong.name}{index}: got {wrong.got:.{digits}g}, PyTorch {wrong.want:.{digits}g}"
    if math.isfinite(wrong.share):
        text += f"; the error is {share_text(wrong.share)} times the budget"
    return text


def share_text(share: float | None) -> str:
    if share is None:
        return ""
    if not math.isfinite(share):
        return "∞"
    return f"{share:.2f}" if share < 100 else f"{share:.1e}".replace("e+0", "e").replace("e+", "e")


def _some(names: list[str], most: int = 6) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
