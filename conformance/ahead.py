"""Fills an empty cache on the other cores, from the last case backward, while a run goes forward.

The run itself never waits for these processes, and does not depend on them.
"""

import contextlib
import math
import os
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from backcheck.conformance.cache import is_cached
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import Engine, Signature
from backcheck.conformance.engines.process import Child
from backcheck.conformance.explorer import derived_cases
from backcheck.conformance.forms import form_of, problem_of
from backcheck.conformance.judge.admission import turned_away
from backcheck.conformance.selection import listed_trials, trial_named

MOST_WORKERS = 3  # each imports torch
# With less to do than either of these, the run is over before a worker is ready.
ENOUGH_OPERATIONS, ENOUGH_CURVES = 8, 3


@contextlib.contextmanager
def working_ahead(
    engine: Engine, firsts: Sequence[Trial], signatures: Mapping[str, Signature]
) -> Iterator[None]:
    """`firsts` has a trial for each operation that is to be checked whole."""
    cores = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else os.cpu_count() or 1
    count = min(cores - 1, MOST_WORKERS)
    trials = _uncached(engine, firsts, signatures) if count else []
    operations, curves = (
        {own.function for own in trials},
        [t for t in trials if t.layers and t.case.steps],
    )
    with contextlib.ExitStack() as stack:
        if len(operations) >= ENOUGH_OPERATIONS or len(curves) >= ENOUGH_CURVES:
            later = trials[math.ceil(len(trials) / (count + 1)) :][::-1]
            for number in range(min(count, len(later))):
                with contextlib.suppress(OSError):
                    _start(later[number::count], stack)
        yield


def _uncached(
    engine: Engine, firsts: Sequence[Trial], signatures: Mapping[str, Signature]
) -> list[Trial]:
    """The listed cases of each operation whose first case is new to the cache."""
    trials: list[Trial] = []
    for first in firsts:
        if first.function in signatures and not first.operation.is_users:
            signature = signatures[first.function]
            taken = (own for own in listed_trials(engine, first) if not turned_away(own, signature))
            if (start := next(taken, None)) and not is_cached(problem_of, start, True):
                trials += [start, *taken]
    return trials


def _start(trials: Sequence[Trial], stack: contextlib.ExitStack) -> None:
    child = Child([sys.executable, "-P", "-m", __name__], talks=True)
    stack.callback(child.stop)
    names = [f"{own.operation.name}/{own.case.name}" for own in trials]
    assert child.process.stdin is not None
    pickle.dump(
        (names, replace(trials[0].settings, references=()), trials[0].seed), child.process.stdin
    )
    child.process.stdin.close()


def main() -> None:
    names, settings, seed = pickle.load(sys.stdin.buffer)
    for trial in (trial_named(name, settings, seed) for name in names):
        problem_of(trial, True)
        for case in derived_cases(trial) if trial.case.is_example and settings.vary else ():
            problem_of(trial.of(case), not form_of(trial).has_quick_budgets)


if __name__ == "__main__":
    main()
