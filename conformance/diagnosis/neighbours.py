"""Sizes and options around a failing case, on which a `when` is tested."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backcheck.conformance.diagnosis.clauses import TILES
from backcheck.conformance.diagnosis.lab import Lab
from backcheck.conformance.judge.examine import Observation

Sizes = dict[str, int]

MOST_DRAWS = 200


def starts(smallest: Observation, failing: Sequence[Observation]) -> list[Observation]:
    """The smallest case, and one for each other set of axes: images beside rows, say."""
    found = {frozenset(smallest.trial.case.sizes): smallest}
    for own in failing:
        if own.trial.case.base and own.trial.case.change == smallest.trial.case.change:
            found.setdefault(frozenset(own.trial.case.sizes), own)
    return list(found.values())


def _longest(lab: Lab, start: Observation) -> Sizes:
    """Beyond the sizes that have been judged, a case may be too costly or not be taken."""
    judged = [own.trial.case.sizes for own in [*lab.observations, start] if own.finding.measures]
    return {axis: max(own.get(axis, 1) for own in judged) for axis in start.trial.case.sizes}


def _choices(lab: Lab) -> dict[str, list[Any]]:
    """The values that the engine has taken for each option."""
    trials = [own.trial for own in lab.observations if own.finding.measures]
    names = dict.fromkeys(name for own in trials for name in own.case.options)
    given = [{**own.options, **own.case.options} for own in trials]
    return {n: [*{repr(own[n]): own[n] for own in given if n in own}.values()] for n in names}


def at_the_edges(lab: Lab, smallest: Observation) -> Iterator[dict[str, Any]]:
    """Fields of cases that tell one tile from another, and a fixed bound from one that moves."""
    case, longest = smallest.trial.case, _longest(lab, smallest)
    sizes = case.sizes
    for axis, size in sizes.items():
        tiles = (tile for tile in TILES if size > 2 and tile <= 2 * size)
        odd_multiples = (tile * (math.ceil(size / tile) | 1) for tile in tiles)
        yield from ({"sizes": {axis: own}} for own in odd_multiples if own <= longest[axis])
    options = [{**case.options, name: own} for name, some in _choices(lab).items() for own in some]
    for axis in (axis for axis in sizes if sizes[axis] > 1):
        shorter = {axis: sizes[axis] - 1}
        for other in (other for other in sizes if other != axis):
            yield {"sizes": shorter | {other: min(3 * sizes[other], longest[other])}}
        yield from ({"sizes": shorter, "options": own} for own in options)


def at_random(
    lab: Lab, starts: Sequence[Observation], rng: np.random.Generator
) -> Iterator[tuple[Observation, Sizes, dict[str, Any]]]:
    """With sizes around those of the first start, and options that the engine has taken before."""
    smallest, choices = starts[0].trial.case.sizes, _choices(lab)
    most = max(8 * math.prod(smallest.values()), 2000)
    limits = [(start, _longest(lab, start)) for start in starts]
    for start, longest in itertools.islice(itertools.cycle(limits), MOST_DRAWS):
        sizes = {axis: min(_near(smallest.get(axis, 1), rng), longest[axis]) for axis in longest}
        changed = [name for name in choices if rng.random() < 1 / (len(choices) + 1)]
        options = {name: choices[name][rng.integers(len(choices[name]))] for name in changed}
        if math.prod(sizes.values()) <= most:
            yield start, sizes, {**start.trial.case.options, **options}


def _near(size: int, rng: np.random.Generator) -> int:
    """Next to the size, small, a multiple of a tile, or anywhere up to three times the size."""
    kind, chance = rng.integers(6), rng.random()
    tile = 2 ** (1 + int(rng.random() * max(size.bit_length(), 6)))
    low, count, step = [
        (size - 1, 2, 1),
        (size - 1, 3, 1),
        (size, 9, 1),
        (1, 6, 1),
        (tile, 3, tile),
        (1, 3 * max(size, 16), 1),
    ][kind]
    return max(1, low + step * int(chance * count))
