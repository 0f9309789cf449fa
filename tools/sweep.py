"""Looks for false alarms over many seeds, and measures how near right code comes to the budget.

On each seed, the built-in engine and one that sums term by term take the whole catalogue.
"""

import argparse
import multiprocessing
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.engines.python import PythonEngine
from backcheck.conformance.runner import check

LOOPED = Path(__file__).parent.parent / "tests" / "support" / "looped_adapter.py"

Margin = tuple[float, str]  # a share of the budget, and where it was seen


@dataclass
class Tally:
    problems: list[str] = field(default_factory=list)
    right: dict[str, list[Margin]] = field(default_factory=dict)  # by engine


def one_seed(seed: int) -> Tally:
    tally = Tally()
    with tempfile.TemporaryDirectory(prefix="backcheck-sweep-") as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # so that the sweep does not push out the user's
        builtin = check(BuiltinEngine(), SETTINGS, seed)
        with PythonEngine(LOOPED, None, timeout=600) as engine:
            looped = check(engine, Settings(), seed)

    for name, results in (("built-in", builtin), ("looped", looped)):
        offered = (f for f in results.findings if f.reason != "absent")
        judged = [f for f in offered if not (f.derived and f.reason == "unsound")]
        tally.right[name] = [(f.share or 0, f"{f.id}, seed {seed}") for f in judged]
        failed = [f for f in judged if f.verdict != "pass"]
        tally.problems += [
            f"false alarm: {name}, {f.id}, {f.wrong[:1] or f.message}" for f in failed
        ]
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="processes (default: one for each core)")
    args = parser.parse_args()
    seeds, tallies = range(args.first, args.first + args.seeds), []
    os.environ["OMP_NUM_THREADS"] = "1"  # there is one process for each core
    with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        for seed, tally in zip(seeds, pool.imap(one_seed, seeds), strict=True):
            share, where = max(margin for margins in tally.right.values() for margin in margins)
            print(
                f"seed {seed}: {share:.2f} of the budget at most ({where})",
                *tally.problems,
                sep="\n  ",
                flush=True,
            )
            tallies.append(tally)

    for name in tallies[0].right:
        margins = sorted(margin for tally in tallies for margin in tally.right[name])
        share, where = margins[-1]
        typical, rare = (margins[int(len(margins) * part)][0] for part in (0.5, 0.999))
        print(f"{name}: {len(margins)} cases; median {typical:.2f}, 99.9% below {rare:.2f}")
        print(f"{name}: worst {share:.2f} ({where})")
    problems = sum(len(tally.problems) for tally in tallies)
    print(f"{problems} problems in {len(tallies)} seeds")
    return int(problems > 0)


if __name__ == "__main__":
    raise SystemExit(main())
