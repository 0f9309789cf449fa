"""Measures the half-precision rule beside two common ones, on the kernels of half_kernels.py."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from half_kernels import FAMILIES, Family, Style
from tabulate import tabulate
from torch import Tensor

from backcheck.conformance import selection
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.kernel import KernelEngine
from backcheck.conformance.forms import Problem, problem_of
from backcheck.conformance.judge.confirm import with_pass_confirmed
from backcheck.conformance.judge.examine import examine
from backcheck.conformance.judge.truncation import with_truncation_noted
from backcheck.conformance.references.inspection import user_operation

RULES = ("assert_close", "twice eager", "backcheck, example only", "backcheck")
DTYPES = (torch.bfloat16, torch.float16)

Kernel = Callable[..., Tensor]


class Cases:
    """Those of `backcheck.check`. This stops at the first failure, and skips the diagnosis."""

    def __init__(self, family: Family, dtype: torch.dtype, seed: int) -> None:
        self.operation = user_operation("kernel", family.reference, family.example(dtype))
        first = Trial(self.operation, self.operation.cases[0], Settings(), seed)
        engine = KernelEngine(family.reference, self.operation)
        self.trials = selection.trials_of(engine, first, engine.signatures()["kernel"])
        self.problems: dict[tuple[str, bool], Problem] = {}

    def problem_of(self, trial: Trial, thorough: bool) -> Problem:
        """The truth and the budgets are the same for every kernel, and take most of the time."""
        if (trial.id, thorough) not in self.problems:
            self.problems[trial.id, thorough] = problem_of(trial, thorough)
        return self.problems[trial.id, thorough]

    def verdict(self, kernel: Kernel) -> str:
        engine, seen = KernelEngine(kernel, self.operation), []
        for trial in self.trials:
            with mock.patch(f"{examine.__module__}.problem_of", self.problem_of):
                seen.append(examine(engine, trial))
            if seen[-1].finding.bad:
                return "fails" if trial.case.base else "fails the example"
        first = with_truncation_noted(with_pass_confirmed(seen))[0].finding
        return "no verdict" if first.bad else "noted" if first.notes else "passes"


def results(function: Kernel, inputs: tuple[Tensor, ...], dy: Tensor, dtype: Any) -> list[Tensor]:
    given = [x.to(dtype).detach().requires_grad_() if x.is_floating_point() else x for x in inputs]
    output = function(*given)
    leaves = [x for x in given if x.requires_grad]
    return [output.detach(), *torch.autograd.grad(output, leaves, dy.to(dtype))]


def other_rules(family: Family, kernel: Kernel, dtype: torch.dtype, seed: int) -> list[bool]:
    """Whether each fails the example: assert_close against eager, and flash-attention's rule."""
    torch.manual_seed(seed)
    inputs = family.example(dtype)()
    dy = torch.randn_like(family.reference(*inputs))
    got, eager = (results(own, inputs, dy, dtype) for own in (kernel, family.reference))
    exact = results(family.reference, inputs, dy, torch.float64)
    try:
        torch.testing.assert_close(got, eager)
        is_close = True
    except AssertionError:
        is_close = False
    is_within_twice = all(
        (ours - truth).abs().max() <= 2 * (theirs - truth).abs().max()
        for ours, theirs, truth in zip(got, eager, exact, strict=True)
    )
    return [not is_close, not is_within_twice]


def kernels(family: Family, dtype: torch.dtype) -> Iterator[tuple[str, str, Kernel]]:
    """Each with its kind and its name."""
    for fused in (True, False):
        yield "right", "fused" if fused else "stepwise", family.kernel(Style(dtype, fused))
    for style in family.wrong_styles(dtype):
        yield "wrong", str(style.bug), family.kernel(style)
    for place, x in enumerate(family.example(dtype)() if dtype == torch.bfloat16 else ()):
        for factor in (0.98, 1.02) if x.is_floating_point() else ():
            kernel = family.kernel(Style(dtype), {place: factor})
            yield "2% off", f"gradient {place} times {factor}", kernel


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), choices=FAMILIES)
    args = parser.parse_args()
    counts: Counter[tuple[str, str, str]] = Counter()  # by family, kind of kernel and rule
    for name in args.families:
        family = FAMILIES[name]
        for dtype, seed in ((dtype, seed) for dtype in DTYPES for seed in args.seeds):
            cases = Cases(family, dtype, seed)
            for kind, label, kernel in kernels(family, dtype):
                verdict = cases.verdict(kernel)
                is_failed = verdict != "passes" if kind == "right" else verdict.startswith("fails")
                failed = [*other_rules(family, kernel, dtype, seed)]
                failed += [verdict == "fails the example", is_failed]
                rules = ["tried", *(r for r, own in zip(RULES, failed, strict=True) if own)]
                rules += ["noted"] * (verdict == "noted")
                counts.update((row, kind, rule) for row in (name, "all") for rule in rules)
                if is_failed == (kind == "right"):
                    print(f"{name}, {label}, {dtype}, seed {seed}: {verdict}", flush=True)

    def cell(name: str, rule: str) -> str:
        return " / ".join(str(counts[name, kind, rule]) for kind in ("right", "wrong"))

    columns = ("tried", *RULES, "noted")
    rows = [[name, *(cell(name, rule) for rule in columns)] for name in (*args.families, "all")]
    print("\nRight / wrong kernels that were tried, that each rule failed, and that got a note:\n")
    print(tabulate(rows, ["kernel", *columns], "github"))
    print("\nA gradient that is 2% off in bfloat16:")
    print(", ".join(f"{rule} {counts['all', '2% off', rule]}" for rule in columns))
    missed = counts["all", "2% off", "tried"] - counts["all", "2% off", "backcheck"]
    return int(bool(counts["all", "right", "backcheck"] or missed))


if __name__ == "__main__":
    raise SystemExit(main())
