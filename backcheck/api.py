"""The Python API."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from backcheck.conformance.judge.results import Failure, Finding, Results

VARY = ("sizes", "layouts", "values")

T = TypeVar("T")


class Report:
    """What `check` found. `str(report)` is what the command line would print."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.passed: bool = results.passed
        self.cases: list[Finding] = [own for own in results.findings if own.reason != "unsound"]
        self.failures: list[Failure] = list(results.failures)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        from backcheck.common.terminal import plain
        from backcheck.conformance.reports.terminal import check_lines

        return "\n".join(map(plain, check_lines(self.results)))

    __repr__ = __str__


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    example: Sequence[Any] | Callable[..., Sequence[Any]],
    *,
    seed: int = 0,
    vary: Sequence[str] = VARY,
    backward: bool = True,
    train: Mapping[str, Any] | None = None,
    **declared: Any,
) -> Report:
    """Holds `kernel` against `reference`, a PyTorch function or module, in forward and backward.

    `example` is a tuple of positional arguments, or a function of sizes that returns one. Further
    cases are derived from it, with the other "sizes", "layouts" and "values" that `vary` names.
    With `train`, such as {"optimizer": "adam"}, a module is judged by its loss and its training
    curve; the example then ends with the targets.
    `declared` are keys of backcheck.toml, such as `inputs="overwritten"`.

    Raises ValueError or TypeError on bad usage, and where the example cannot be judged.
    """
    from backcheck.conformance.kernel_check import check_kernel

    return Report(check_kernel(kernel, reference, example, seed, vary, backward, train, declared))


def assert_conforms(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    example: Sequence[Any] | Callable[..., Sequence[Any]],
    *,
    seed: int = 0,
    vary: Sequence[str] = VARY,
    backward: bool = True,
    train: Mapping[str, Any] | None = None,
    **declared: Any,
) -> Report:
    """The same as `check`, but raises AssertionError with the report's text unless it passes."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = check(
        kernel, reference, example, seed=seed, vary=vary, backward=backward, train=train, **declared
    )
    if not report.passed:
        raise AssertionError(f"\n{report}")
    return report


def reference(
    example: Sequence[Any] | Callable[..., Sequence[Any]],
    *,
    backward: bool = True,
    train: Mapping[str, Any] | None = None,
) -> Callable[[T], T]:
    """Marks a function or module in the file that `references` names as an operation."""

    def marked(function: T) -> T:
        vars(function)["backcheck_example"] = {
            "example": example,
            "backward": backward,
            "train": train,
        }
        return function

    return marked
