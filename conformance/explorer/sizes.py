"""Sizes at which kernels break: tiny ones, those around a tile or a vector, and long ones."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.forms import form_of
from backcheck.oracle.names import Name

Sizes = dict[str, int]

# 1025 is one past every tile up to 1024, and 255 one short of every tile up to 256.
SIZES = (1, 2, 3, 8, 17, 31, 64, 129, 255, 1024, 1025, 4099, 65539)
PAST_A_TILE = (259, 515, 2051)
FEW_SIZES = (1, 33, 130, 1027)
TOGETHER = {
    "all-odd": (9, 5, 7, 11, 13),
    "all-past-a-tile": (37, 33, 35, 19),
    "all-whole-tiles": (64, 128, 32),
    "all-several-tiles": (131, 67, 259, 70),
}
# The cap on one case. Work counts each value that the reference computes.
MAX_VALUES, MAX_WORK = 300_000, 5_000_000
MODEST_VALUES = 40_000  # up to here, the other axes keep their sizes while one grows


class Sizer:
    """Knows which sizes the reference takes, and what they cost."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.example = trial, dict(trial.case.sizes)
        self._costs: dict[tuple[int, ...], tuple[int, int] | None] = {}

    def cost(self, sizes: Sizes) -> tuple[int, int] | None:
        """Its values and its work, or None if the reference does not take it."""
        key = tuple(sizes[axis] for axis in self.example)
        if key not in self._costs:
            trial = self.trial.of(self.trial.case.derived(sizes=sizes))
            try:
                self._costs[key] = form_of(trial).work(trial)
            except Exception:  # it may be the user's code, which may refuse in any way
                self._costs[key] = None
        return self._costs[key]

    def values(self, sizes: Sizes) -> int:
        return (self.cost(sizes) or (0, 0))[0]

    @cached_property
    def max_work(self) -> int:
        """A large model costs more than the cap at any size."""
        return max(MAX_WORK, 2 * (self.cost(self.small) or (0, 0))[1])

    def fits(self, sizes: Sizes, axis: str, most: int = MAX_VALUES) -> bool:
        if sizes[axis] > self.trial.operation.longest.get(axis, math.inf):
            return False
        if sizes[axis] > max(64, self.example[axis]) and not self._may_fit(sizes, axis, most):
            return False
        cost = self.cost(sizes)
        return cost is not None and cost[0] <= most and cost[1] <= self.max_work

    def _may_fit(self, sizes: Sizes, axis: str, most: int) -> bool:
        """By the growth over two shorter sizes, since trying it could itself break the cap."""
        size = 1 << (sizes[axis] - 1).bit_length() - 2  # a quarter to a half of it
        short, long = (sizes | {axis: _multiple(n, self.step(axis))} for n in (size // 2, size))
        far = self.cost(long) if size < 32 or self.fits(long, axis, most) else None
        if far is None:
            return False
        near, doublings = self.cost(short) or far, math.log2(sizes[axis] / long[axis])
        values, work = (b * (b / max(a, 1)) ** doublings for a, b in zip(near, far, strict=True))
        return values <= 1.2 * most and work <= 1.2 * self.max_work

    def step(self, axis: str) -> int:
        """The axis must be a multiple of this, as a width is of the number of heads."""
        size = self.small[axis]
        steps = (step for step in range(1, min(size, 128) + 1) if size % step == 0)
        return next((step for step in steps if self.cost(self.small | {axis: size + step})), 1)

    def _shrunk(self, sizes: Sizes, axes: list[str], least: int) -> Sizes:
        for axis in [*axes, *axes]:  # one may have to shrink before another can
            smaller = (
                size for size in (least, 2, 4, 6, 8, 16, 32, 64, 128) if least <= size < sizes[axis]
            )
            sizes = next((own for size in smaller if self.cost(own := sizes | {axis: size})), sizes)
        return sizes

    @cached_property
    def small(self) -> Sizes:
        return self._shrunk(self.example, sorted(self.example, key=lambda a: -self.example[a]), 3)

    @cached_property
    def narrow(self) -> Sizes:
        """With the last axis of the first input as in the example, since kernels often fix it."""
        first = next(iter(self._shapes(self.example)), None)
        width = self._last_axis(first)
        return self._shrunk(self.example, [axis for axis in self.example if axis != width], 3)

    @cached_property
    def usual(self) -> Sizes:
        """The example's sizes, or smaller ones if it is large."""
        modest = (
            own for own in (self.example, self.narrow) if self.values(own) <= 2 * MODEST_VALUES
        )
        return next(modest, self.narrow if self.values(self.narrow) <= MAX_VALUES else self.small)

    def _shapes(self, sizes: Sizes) -> Mapping[Name, tuple[int, ...]]:
        trial = self.trial.of(self.trial.case.derived(sizes=sizes))
        arrays = trial.operation.draw(trial.case, trial.generator(), None).arrays
        return {name: array.shape for name, array in arrays.items() if name.kind == "input"}

    def _grows_with(self, axis: str, name: Name) -> list[bool]:
        """For each axis of that input."""
        longer = self.small | {axis: self.small[axis] + self.step(axis)}
        shapes = [
            self._shapes(own).get(name, ()) for own in (self.small, longer) if self.cost(longer)
        ]
        return [before != after for before, after in zip(*shapes, strict=False)]

    def _last_axis(self, name: Name | None) -> str | None:
        return next(
            (axis for axis in self.small if name and self._grows_with(axis, name)[-1:] == [True]),
            None,
        )

    def _is_in_first_input(self, axis: str) -> bool:
        first = next(iter(self._shapes(self.small)), None)
        return first is None or any(self._grows_with(axis, first))

    def long_sums(self) -> Iterator[tuple[str, Sizes]]:
        """A half-precision accumulator shows reliably only in many results of a long sum."""
        for axis in self.example:
            others = self._shrunk(self.example, [own for own in self.example if own != axis], 8)
            longer = (others | {axis: _multiple(size, self.step(axis))} for size in (8195, 4099))
            if sizes := next((own for own in longer if self.fits(own, axis)), None):
                yield f"{axis}-long-sum", sizes

    def with_size(self, axis: str, size: int) -> Sizes | None:
        """The other axes stay as they are, or shrink to make room."""
        size = _multiple(size, self.step(axis))
        for others in (self.usual, self.narrow, self.small):
            if self.fits(others | {axis: size}, axis, MODEST_VALUES):
                return others | {axis: size}
        tiny = self._shrunk(self.small, [other for other in self.example if other != axis], 1)
        for others in (self.small, tiny) if size < SIZES[-1] else (tiny,):
            if self.fits(others | {axis: size}, axis):
                return others | {axis: size}
        return self._with_another_axis(axis, size) if 3 < size < 5000 else None

    def _with_another_axis(self, axis: str, size: int) -> Sizes | None:
        """A table must be as long as its sequence, and a run longer than its warm-up."""
        grows_alone = self.cost(self.small | {axis: min(size, _multiple(64, self.step(axis)))})
        if grows_alone or size > self.trial.operation.longest.get(axis, math.inf):
            return None
        for other, room in itertools.product(self.example, (size, size + 3)):
            sizes = self.small | {axis: size, other: room}
            if self.fits(self.small | {other: room}, other, MODEST_VALUES) and self.cost(sizes):
                return sizes
        return None

    def each_axis(self, every: bool) -> Iterator[tuple[str, Sizes]]:
        for axis in self.example:
            # A kernel may loop over the taps or the outputs of a weight, which are never that many.
            is_long = self._is_in_first_input(axis) or len(self.example) < 3
            limit = math.inf if is_long else 1025
            wanted = [size for size in (SIZES if every else FEW_SIZES) if size <= limit]
            for sizes in self._along(axis, wanted):
                if sizes != self.example:
                    yield f"{axis}-{sizes[axis]}", sizes

    def _along(self, axis: str, wanted: Sequence[int]) -> Iterator[Sizes]:
        """Where the cap cuts them off, the axis also goes past the last tile that does fit."""
        found = {size: sizes for size in wanted if (sizes := self.with_size(axis, size))}
        yield from found.values()
        between = [size for size in PAST_A_TILE if max(found, default=0) + 1 < size < wanted[-1]]
        fitting = (self.with_size(axis, size) for size in reversed(between))
        yield from itertools.islice(filter(None, fitting), 1)

    def _grown(self, wanted: tuple[int, ...], backwards: bool = False) -> Sizes:
        """As many axes as the cap allows get one of the wanted sizes."""
        sizes, axes = self.small, list(self.example)[:: -1 if backwards else 1]
        for number, axis in enumerate([*axes, *axes]):
            size = _multiple(wanted[number % len(axes) % len(wanted)], self.step(axis))
            if self.fits(sizes | {axis: size}, axis, 2 * MODEST_VALUES):
                sizes = sizes | {axis: size}
        return sizes

    def together(self, every: bool) -> Iterator[tuple[str, Sizes]]:
        if len(self.example) < 2:
            return
        for name, wanted in list(TOGETHER.items())[: None if every else 2]:
            yield name, self._grown(wanted, backwards=True)
        if every:
            yield "all-past-a-tile-reversed", self._grown(TOGETHER["all-past-a-tile"])
            yield "all-smallest", self._shrunk(self.small, list(self.example), 1)

    def odd(self) -> Iterator[tuple[str, Sizes]]:
        if self.example:
            yield "odd", self._grown((19, 5, 9, 7, 11), backwards=True)

    def long_rows(self, name: Name | None) -> Iterator[tuple[str, Sizes]]:
        axis = self._last_axis(name)
        for size in (300, 8200) if axis else ():
            if axis and (sizes := self.with_size(axis, size)):
                yield f"{axis}-{sizes[axis]}", sizes


def _multiple(size: int, step: int) -> int:
    return -(-size // step) * step
