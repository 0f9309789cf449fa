"""A failure as plain text: where, by how much, when, why, and how to repeat it."""

import math
from collections.abc import Iterator

from backcheck.conformance.judge.measure import Measure
from backcheck.conformance.judge.results import Failure, Results

OUTPUT_LINES = 12  # of the engine's own
LEFT_COLUMN = 52


def lines(failure: Failure, results: Results) -> Iterator[str]:
    shown = failure.smallest
    is_unanswered = (shown.output or shown.inputs) and shown.reason != "unsound"
    what = "it did not answer" if is_unanswered else "not checked"
    what = failure.name.words if failure.name else what
    title = f"{shown.verdict.upper()} {failure.op}: {what}"
    yield f"{title:{LEFT_COLUMN}}  {_extent(failure, results)}"
    wrong = shown.measure(failure.name) or next(iter(shown.wrong), None)
    smallest = f"  smallest: {shown.inputs}" + (
        f" ({shown.id})" if results.command and not shown.derived else ""
    )
    if wrong and math.isfinite(wrong.share):
        smallest = f"{smallest:{LEFT_COLUMN}}  error is {share_text(wrong.share)} times the budget"
    if shown.inputs:
        yield smallest
    if shown.message:
        yield f"  {shown.message}"
    # With a convention to declare, the traceback only shows the mismatch that it stands for.
    yield from (
        f"  | {line}" for line in shown.output.splitlines()[-OUTPUT_LINES:] if not failure.declare
    )
    if wrong:
        yield f"  {_numbers(wrong)}"
    if failure.when:
        yield f"  when:  {failure.when}"
    if failure.where:
        yield f"  where: {failure.where}"
    if failure.cause or (shown.verdict == "fail" and not failure.when and not failure.where):
        yield f"  cause: {failure.cause or 'not established'}"
    yield from (f"  note: {note}" for note in _notes(failure))
    if failure.declare:
        place = "add to backcheck.toml" if results.command else "pass this keyword"
        yield f"  if that is on purpose, {place}:"
        yield from (f"    {line}" for line in failure.lines_to_declare)
    yield f"  repeat: {_repeat(failure, results)}"
    if failure.replay:
        yield f"  debug: {failure.replay}"


def _repeat(failure: Failure, results: Results) -> str:
    if not results.command:
        number = [own is failure for own in results.failures].index(True)
        return f"seed={results.seed}; the arguments are in report.failures[{number}].example"
    op = failure.smallest.op
    selection = "" if op in ("trainer", "describe") else f" --op {op}"
    return f"{results.command}{selection} --seed {results.seed}"


def _notes(failure: Failure) -> Iterator[str]:
    yield from failure.notes
    layers = [
        f"{case.partition('/')[0]} layer {own.layer}"
        for case, found in failure.culprits.items()
        for own in found
    ]
    if layers and (len(set(layers)) > 1 or not failure.where):
        yield f"wrong by itself: {some(layers)}"
    elif not layers and (
        others := [str(own.name) for own in failure.smallest.wrong if own.name != failure.name]
    ):
        yield f"also wrong there: {some(others)}"
    if models := [own.id for own in failure.findings if own.op != failure.smallest.op]:
        yield f"the same cause fails {some(models)}"


def _extent(failure: Failure, results: Results) -> str:
    op = failure.smallest.op
    ran = [own for own in results.findings if own.op == op and own.verdict != "unsupported"]
    count = sum(own.op == op for own in failure.findings)
    forward = [
        m for own in ran for m in own.measures if m.name.kind in ("output", "loss", "activation")
    ]
    is_backward = (
        failure.name is not None and failure.name.kind == "grad" and not failure.smallest.layer_ops
    )
    forward_is_right = is_backward and forward and all(measure.passed for measure in forward)
    extent = f"{count} of {len(ran)} cases" + f" of {op}" * (op != failure.op)
    return (
        extent + "; forward is right" * bool(forward_is_right) + "; unstable" * failure.is_unstable
    )


def _numbers(wrong: Measure) -> str:
    if wrong.problem:
        return f"{wrong.name}: {wrong.problem}"
    index = f"[{','.join(map(str, wrong.index))}]" if wrong.index else ""
    tied = (
        f" with the {wrong.tied - 1} cells that are tied with it, summed" if wrong.tied > 1 else ""
    )
    digits = next(
        (n for n in (4, 7, 10) if f"{wrong.got:.{n - 1}g}" != f"{wrong.want:.{n - 1}g}"), 17
    )
    return f"{wrong.name}{index}{tied}: got {wrong.got:.{digits}g}, PyTorch {wrong.want:.{digits}g}"


def share_text(share: float | None) -> str:
    if share is None:
        return ""
    if not math.isfinite(share):
        return "∞"
    return f"{share:.2f}" if share < 100 else short(share, 1)


def short(number: float, decimals: int = 0) -> str:
    return f"{number:.{decimals}e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def some(names: list[str], most: int = 6, joint: str = ", ") -> str:
    names = list(dict.fromkeys(names))
    return joint.join(names[:most]) + (
        f" and {len(names) - most} more" if len(names) > most else ""
    )
