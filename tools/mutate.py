"""Measures how many automatic mutants of the independent test engine are caught and explained."""

import argparse
import ast
import contextlib
import json
import os
import random
import re
import resource
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from mutant_effects import ARRAYS, Effect, Probe, effect_of, probes_of
from mutations import Mutant, loaded, mutants_of
from tqdm import tqdm

from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.engines.in_process import InProcessEngine
from backcheck.conformance.reports.failures import lines
from backcheck.conformance.runner import check

SOURCE = (Path(__file__).parent.parent / "tests/support/looped_adapter.py").read_text("utf-8")
MOST_SECONDS, MOST_BYTES = 60, 8 << 30  # of CPU for one mutant, and of address space
SAMPLE = 50
EVERYWHERE = re.compile("(from step 1 on; )?(every element|all but)")
CAUGHT, EXPLAINED = 0.99, 0.8  # the targets


class OutOfTime(BaseException):
    """No `except Exception` of the harness or of a mutant stops it."""


@dataclass(frozen=True)
class Outcome:
    number: int
    diff: str
    effect: Effect = "none"
    needs_size: bool = False
    caught: bool = False
    answers: Sequence[str] = ()  # "when", "where", "cause"; "everywhere" for a `where` of all
    report: str = ""


def operations_reaching(functions: dict[str, ast.FunctionDef]) -> dict[str, list[str]]:
    """For each function, the operations that call it. If it is one itself, that comes first."""

    def reached(name: str) -> set[str]:
        names = {own.id for own in ast.walk(functions[name]) if isinstance(own, ast.Name)}
        return {name}.union(*map(reached, names & functions.keys() - {name}))

    calls = {op: reached(op) for op in ARRAYS}
    return {
        name: sorted(ops, key=lambda op: op != name)
        for name in functions
        if (ops := [op for op in ARRAYS if name in calls[op]])
    }


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def outcome_of(
    number: int, mutant: Mutant, ops: Sequence[str], probes: Callable[[str], list[Probe]], seed: int
) -> Outcome:
    """Checks each operation that the mutant changes, until one fails."""
    outcome, functions = Outcome(number, mutant.diff(SOURCE)), loaded(mutant.source(SOURCE))
    try:
        with time_limit(), np.errstate(all="ignore"):
            for op in ops:
                effect, needs_size = effect_of(functions, op, probes(op))
                if effect != "none":
                    outcome = replace(outcome, effect=effect, needs_size=needs_size)
                    outcome = checked(outcome, InProcessEngine("mutant", functions), op, seed)
                if outcome.caught:
                    break
    except OutOfTime:  # it counts against the harness
        return replace(outcome, effect="wrong", report="out of time")
    return outcome


def checked(outcome: Outcome, engine: InProcessEngine, op: str, seed: int) -> Outcome:
    results = check(engine, Settings(), seed, [op])
    answers = {
        "everywhere" if EVERYWHERE.match(words) else answer
        for failure in results.failures
        for answer in ("when", "where", "cause")
        if (words := getattr(failure, answer))
    }
    report = "\n".join(line for failure in results.failures for line in lines(failure, results))
    return replace(outcome, caught=not results.passed, answers=sorted(answers), report=report)


def share(some: Sequence[Outcome], every: Sequence[Outcome]) -> str:
    return f"{len(some)} of {len(every)} ({len(some) / max(len(every), 1):.1%})"


def summary(outcomes: Sequence[Outcome], seed: int) -> bool:
    """Prints the sample, the misses and the figures, and says whether the targets are met."""
    changing = [own for own in outcomes if own.effect != "none"]
    caught = [own for own in changing if own.caught]
    wrong = [own for own in changing if own.effect == "wrong"]
    explained = [own for own in wrong if own.answers]
    for own in random.Random(seed).sample(explained, min(SAMPLE, len(explained))):
        print(f"Sample: mutant {own.number}, {own.diff}\n{own.report}\n")
    for own in (own for own in changing if not own.caught):
        print(f"Missed ({own.effect}): mutant {own.number}, {own.diff}\n{own.report}")

    print(f"Mutants that change a result: {share(changing, outcomes)}")
    for label, group in (
        ("all of them", changing),
        ("those with a wrong result", wrong),
        ("those that only crash", [own for own in changing if own.effect == "crash"]),
        ("those that take a size", [own for own in changing if own.needs_size]),
    ):
        print(f"Of {label}:\n  caught: {share([own for own in group if own.caught], group)}")
        print(f"  a when, where or cause: {share([own for own in group if own.answers], group)}")
        telling = [own for own in group if {*own.answers} - {"everywhere"}]
        print(f'  the same, without "where: every element": {share(telling, group)}')
        for answer in ("when", "cause"):
            print(f"  a {answer}: {share([own for own in group if answer in own.answers], group)}")
    return len(caught) >= CAUGHT * len(changing) and len(explained) >= EXPLAINED * len(wrong)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the mutants, cases and sample")
    parser.add_argument("--first", type=int, default=1600, help="those before it were for tuning")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--log", type=Path, help="keeps each outcome, so that a run can go on")
    args = parser.parse_args()

    functions = {own.name: own for own in ast.parse(SOURCE).body if type(own) is ast.FunctionDef}
    ops, rng = operations_reaching(functions), random.Random(args.seed)
    mutants = [mutant for name in ops for mutant in mutants_of(functions[name], rng)]
    rng.shuffle(mutants)
    chosen = list(enumerate(mutants))[args.first : args.first + args.count]
    print(f"{len(chosen)} of {len(mutants)} mutants\n", flush=True)

    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    probes = probes_of(loaded(SOURCE))
    with (args.log or Path(os.devnull)).open("a+", buffering=1) as log:
        log.seek(0)
        done = {own["number"]: Outcome(**own) for own in map(json.loads, log)}
        for number, mutant in tqdm([own for own in chosen if own[0] not in done], disable=None):
            done[number] = outcome_of(number, mutant, ops[mutant.function], probes, args.seed)
            print(json.dumps(asdict(done[number])), file=log)
    return int(not summary([done[number] for number, _ in chosen], args.seed))


if __name__ == "__main__":
    raise SystemExit(main())
