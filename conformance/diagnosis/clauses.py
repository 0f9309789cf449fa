"""The simple statements about sizes and options that a `when` is made of."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

TILES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 3)
MOST_CLAUSES = 3
NEAR = 0.75  # a bound is said only if a case within this factor of it has passed

Facts = Mapping[str, Any]  # of one case: its sizes and options, by name


@dataclass(frozen=True)
class Clause:
    words: str
    test: Callable[[Facts], bool]
    cost: float = 1  # of two that fit alike, the cheaper is said

    @property
    def is_simple(self) -> bool:
        """It is about one size or option, and is no upper bound."""
        return self.cost < 1.4

    def holds(self, facts: Facts) -> bool:
        try:
            return bool(self.test(facts))
        except (KeyError, TypeError):  # that case has no such axis, or the option is None
            return False


def about_shape(name: str, shape: Sequence[int], sizes: Mapping[str, int]) -> dict[str, int]:
    """The facts about an input that no single axis gives."""
    values = math.prod(shape)
    facts = {f"the number of values in {name}": values, f"the number of axes of {name}": len(shape)}
    if values and shape:
        facts[f"the number of rows of {name}"] = values // shape[-1]
        facts[f"the length of the last axis of {name}"] = shape[-1]
        facts[f"the length of the first axis of {name}"] = shape[0]
        for axis in (axis for axis, size in sizes.items() if size in shape):
            facts[f"the number of values in {name} for each {axis}"] = values // sizes[axis]
    return facts


def fitted(
    wrong: Sequence[Facts], right: Sequence[Facts], options: Mapping[str, Any]
) -> list[Clause]:
    """The few clauses that hold for all that fail, and for the fewest that pass."""
    clauses = [own for own in _possible(wrong, right, options) if all(map(own.holds, wrong))]
    excluded: dict[int, Clause] = {}  # by the passing cases that it rules out, as bits of a number
    for clause in sorted(clauses, key=lambda own: own.cost):
        excluded.setdefault(
            sum(1 << i for i, own in enumerate(right) if not clause.holds(own)), clause
        )
    useful = sorted(filter(None, excluded), key=lambda bits: -bits.bit_count())[:40]

    def score(chosen: tuple[int, ...]) -> float:
        union = 0
        for bits in chosen:
            union |= bits
        return union.bit_count() - 0.6 * sum(excluded[bits].cost for bits in chosen)

    sets = (
        own for count in range(MOST_CLAUSES + 1) for own in itertools.combinations(useful, count)
    )
    return sorted((excluded[bits] for bits in max(sets, key=score)), key=clauses.index)


def numbers_in(wrong: Sequence[Facts], options: Mapping[str, Any]) -> list[str]:
    return [
        n for n in wrong[0] if n not in options and all(type(own.get(n)) is int for own in wrong)
    ]


def _possible(
    wrong: Sequence[Facts], right: Sequence[Facts], options: Mapping[str, Any]
) -> Iterator[Clause]:
    for name, default in options.items():
        yield from _about_option(name, wrong[0].get(name), default, right)
    numbers = numbers_in(wrong, options)
    axes = [name for name in numbers if not name.startswith("the ")]
    for name in numbers:
        failing, passing = ([own[name] for own in some if name in own] for some in (wrong, right))
        for clause in _about_size(name, failing, passing):
            yield clause if name in axes else replace(clause, cost=clause.cost + 0.2)
    for a, b in itertools.permutations(axes, 2):
        yield from _about_two(a, b, min(own[a] - own[b] for own in wrong) - 1)
    for a, b in itertools.combinations(axes, 2):
        for tiles in itertools.product(TILES[:7], repeat=2):
            yield _either(*map(_has_a_tail, (a, b), tiles))
        yield _either(_is_several(a), _is_several(b))


def _about_option(name: str, value: Any, default: Any, right: Sequence[Facts]) -> Iterator[Clause]:
    yield Clause(f"{name} is {value}", lambda facts: facts[name] == value)
    if default is None:
        yield Clause(f"{name} is given", lambda facts: facts[name] is not None, 0.9)
    if type(default) in (int, float):
        yield Clause(f"{name} is not {default}", lambda facts: facts[name] != default, 0.9)
    elif type(value) is int and any(own.get(name) == 1 for own in right):
        yield Clause(f"{name} is not 1", lambda facts: facts[name] != 1, 0.9)


def _about_size(name: str, failing: Sequence[int], passing: Sequence[Any]) -> Iterator[Clause]:
    low, high = min(failing), max(failing)
    passing = [size for size in passing if type(size) is int]
    if any(NEAR * (low - 1) <= size < low for size in passing):
        words = f"{name} > {low - 1}" if low - 1 in passing else f"{name} is {low} or more"
        yield Clause(words, lambda facts: facts[name] >= low)
    if high + 1 in passing:  # an error that fades with the size has no edge
        yield Clause(f"{name} < {high + 1}", lambda facts: facts[name] <= high, 1.4)
    yield Clause(f"{name} = {low}", lambda facts: facts[name] == low, 1.05)
    yield Clause(f"{name} is not a power of two", lambda facts: facts[name].bit_count() > 1, 1.15)
    for tile in TILES:
        yield _has_a_tail(name, tile)
        yield _leaves(name, tile, 0, f"{name} is a multiple of {tile}")
        yield _leaves(name, tile, 1, f"{name} is one past a multiple of {tile}")


def _is_several(name: str) -> Clause:
    return Clause(f"{name} > 1", lambda facts: facts[name] > 1)


def _has_a_tail(name: str, tile: int) -> Clause:
    words = f"{name} is odd" if tile == 2 else f"{name} is not a multiple of {tile}"
    return Clause(words, lambda facts: facts[name] % tile != 0, 1.1)


def _leaves(name: str, tile: int, rest: int, words: str) -> Clause:
    return Clause(words, lambda facts: facts[name] % tile == rest, 1.2 + 0.2 * rest)


def _about_two(a: str, b: str, gap: int) -> Iterator[Clause]:
    if abs(gap) <= 2:
        offset = f" {'+' if gap > 0 else '-'} {abs(gap)}" if gap else ""
        yield Clause(f"{a} > {b}{offset}", lambda facts: facts[a] - facts[b] > gap, 1.5)
    yield Clause(f"{a} differs from {b}", lambda facts: facts[a] != facts[b], 1.4)
    yield Clause(f"{a} equals {b}", lambda facts: facts[a] == facts[b], 1.4)


def _either(one: Clause, other: Clause) -> Clause:
    return Clause(
        f"({one.words} or {other.words})", lambda facts: one.holds(facts) or other.holds(facts), 2.2
    )
