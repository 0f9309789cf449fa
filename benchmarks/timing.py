"""Timing two functions in turns, so that a machine whose speed drifts treats both alike."""

import math
import time
from collections.abc import Callable, Mapping
from itertools import count
from statistics import median
from typing import TypeVar

from pytest_benchmark.fixture import BenchmarkFixture

Key = TypeVar("Key")
TURN_SECONDS = 0.2
# BLAS and OpenMP threads spin for a while after their work, and would slow the other side down.
REST_SECONDS = 0.1


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def alternate(
    benchmark: BenchmarkFixture,
    ours: Callable[[], object],
    peer: Callable[[], object],
    turns: int = 8,
) -> tuple[float, float]:
    """The median seconds of a call to each. Every turn starts with a rest and an untimed call."""
    calls = max(1, round(TURN_SECONDS / min(seconds(ours), seconds(ours))))
    peer_times: list[float] = []
    rounds = count()

    def peers_turn_if_due() -> None:
        if next(rounds) % calls == 0:
            _settle(peer)
            peer_times.extend(seconds(peer) for _ in range(calls))
            _settle(ours)

    benchmark.pedantic(ours, setup=peers_turn_if_due, rounds=turns * calls)
    assert benchmark.stats, "timing is switched off"
    return benchmark.stats.stats.median, median(peer_times)


def quickest(candidates: Mapping[Key, Callable[[], object]], turns: int = 3) -> Key:
    """The key of the function whose best turn has the lowest median."""
    best = dict.fromkeys(candidates, math.inf)
    for _ in range(turns):
        for key, function in candidates.items():
            _settle(function)
            calls = max(1, round(TURN_SECONDS / seconds(function)))
            best[key] = min(best[key], median(seconds(function) for _ in range(calls)))
    return min(best, key=best.__getitem__)


def _settle(function: Callable[[], object]) -> None:
    time.sleep(REST_SECONDS)
    function()
