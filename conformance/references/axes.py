"""Finds the axes of an example, by trying which sizes the reference lets change together."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from backcheck.conformance.references.resizing import Axes, Place, patterned_axes, tiled
from backcheck.oracle.names import Name, Tensors


@dataclass
class AxisFinder:
    arrays: Tensors
    runs: Callable[[Tensors], bool]  # whether the reference takes these inputs
    unread: Collection[Name]
    tries: int  # of sets of places, beyond those that have one size

    def find(self, distinct: bool) -> Axes:
        by_size: dict[int, list[Place]] = {}
        for place in self._free_places():
            by_size.setdefault(self.size(place), []).append(place)
        groups, left = self._batch_of_one(by_size.pop(1, [])), {}
        for size, places in by_size.items():
            found, left[size] = self._split(places)
            groups += found
        groups += self._in_proportion({size: own for size, own in left.items() if own})
        groups.sort(key=lambda group: min((list(self.arrays).index(n), i) for n, i in group))

        sizes: dict[str, int] = {}
        followers: dict[Place, tuple[str, int]] = {}
        for group in groups:
            name, position = min(group, key=self.size)
            axis, size = f"{name}.shape[{position}]", self.size((name, position))
            sizes[axis] = size
            followers |= {place: (axis, self.size(place) // size) for place in group}
        for name in self.unread:  # the reference cannot say, so each follows an axis of its size
            open_ones = dict(sizes)
            for position, size in enumerate(self.arrays[name].shape):
                if axis := next((a for a in [*open_ones, *sizes] if sizes[a] == size), ""):
                    followers[name, position] = axis, 1
                    open_ones.pop(axis, None)
        return Axes(sizes, followers, dict(self._indices(sizes, followers)), distinct)

    def size(self, place: Place) -> int:
        return int(self.arrays[place[0]].shape[place[1]])

    def _free_places(self) -> Iterator[Place]:
        offsets = [a for a in self.arrays.values() if a.dtype.kind in "iu" and patterned_axes(a)]
        totals = {int(array[-1]) for array in offsets}
        frozen = totals | {
            size
            for array in self.arrays.values()
            if (n := patterned_axes(array))
            for size in array.shape[-n:]
        }
        for name, array in self.arrays.items():
            if name not in self.unread and array.size:
                yield from ((name, i) for i, size in enumerate(array.shape) if size not in frozen)

    def _batch_of_one(self, places: Sequence[Place]) -> list[list[Place]]:
        """Any other axis of 1 may be there to be broadcast."""
        first = next(iter(self.arrays), None)
        leading = [(name, i) for name, i in places if i == 0 and self.arrays[name].ndim > 1]
        whole = [place for place in places if place[1] == 0]
        options = [group for group in (whole, leading) if (first, 0) in group]
        return [group for group in options if self._can_change(group)][:1]

    def _split(self, places: list[Place]) -> tuple[list[list[Place]], list[Place]]:
        """The smallest sets that can change by themselves, and what is left."""
        groups = []
        for count in range(1, len(places)):
            for group in itertools.combinations(places, count):
                if self.tries > 0 and set(group) < set(places):
                    self.tries -= 1
                    if self._can_change(group):
                        groups.append(list(group))
                        places = [place for place in places if place not in group]
                if self.tries <= 0:
                    break
        return ([*groups, places], []) if self._can_change(places) else (groups, places)

    def _in_proportion(self, left: dict[int, list[Place]]) -> Iterator[list[Place]]:
        """Such as a hidden size, and the three gates that are stacked in one matrix."""
        for size in sorted(left):
            multiples = [other for other in left if other > size and other % size == 0]
            for chosen in [multiples, *([other] for other in multiples)] if size in left else ():
                group = [place for own in (size, *chosen) for place in left[own]]
                if chosen and self._can_change(group):
                    yield group
                    left = {
                        own: places for own, places in left.items() if own not in (size, *chosen)
                    }
                    break

    def _can_change(self, group: Sequence[Place]) -> bool:
        """Both ways: a table that is longer than it needs to be can only grow by itself."""
        size = min(map(self.size, group))

        def runs_with(new: int) -> bool:
            arrays = {n: a if a.dtype.kind not in "iu" else a * 0 for n, a in self.arrays.items()}
            for name, position in group:
                shape = list(arrays[name].shape)
                shape[position] = self.size((name, position)) // size * new
                arrays[name] = tiled(arrays[name], tuple(shape))
            return self.runs(arrays)

        return any(
            runs_with(size + step) and (size - step < 2 or runs_with(size - step))
            for step in dict.fromkeys((1, 2, 8 if size > 8 else size, size))
        )

    def _indices(
        self, sizes: dict[str, int], places: dict[Place, tuple[str, int]]
    ) -> Iterator[tuple[Name, str]]:
        """An index can be one below the size of its axis and no more, however large that is."""
        for name, array in self.arrays.items():
            for axis, size in sizes.items() if array.dtype.kind in "iu" and array.size else ():
                grown = Axes(sizes, places)
                larger = {
                    n: tiled(a, grown.shape(n, a.shape, sizes | {axis: 2 * size}))
                    for n, a in self.arrays.items()
                }

                def takes(arrays: Tensors, index: int, name: Name = name) -> bool:
                    return self.runs(arrays | {name: np.full_like(arrays[name], index)})

                fits = array.max() < size and 2 * size <= np.iinfo(array.dtype).max
                if (
                    fits
                    and takes(self.arrays, size - 1)
                    and not takes(self.arrays, size)
                    and takes(larger, size)
                ):
                    yield name, axis
                    break
