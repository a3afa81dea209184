"""Run many unchanged regions at once. Most are, and a session for each would take minutes."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from ort_roundtrip.checks.regions.pairs import Pair
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.shapes.graph import Graph, Values
from ort_roundtrip.values.arrays import Array

_FEWEST_REGIONS, _MOST_REGIONS = 2, 128
# Of weights, and again of results.
_MOST_BYTES = 1 << 25


class Identical(NamedTuple):
    # What both graphs give on the same inputs, and what ours gives when it is left to itself.
    value: Array
    own: Array


class Preview:
    def __init__(self, ours: Graph, theirs: Graph) -> None:
        self._ours, self._theirs, self._length = ours, theirs, _FEWEST_REGIONS
        # By name. It holds None for the first value that is not identical, and none after that.
        self.found: dict[str, Identical | None] = {}

    def look(self, queue: Iterable[list[Pair]], agreed: Values, own: Values, got: Values) -> None:
        names = self._unchanged(queue)
        if len(names) < _FEWEST_REGIONS:
            return
        part = self._ours.part(names, agreed)
        if sum(map(self._ours.load_of, part.nodes)) > 2 * _MOST_BYTES:
            return
        feeds = [{name: values[name] for name in part.inputs} for values in (agreed, own)]
        has_drifted = any(agreed[name] is not own[name] for name in part.inputs)
        # Each region then shows by itself what is wrong.
        with suppress(WorkerFault):
            runs = self._ours.run(self._ours.model(part, agreed, names), feeds[: 1 + has_drifted])
            seen = self._theirs.compute(names, got)
            wanted, drifted = runs[0], runs[1] if has_drifted else seen
            for name in names:
                if not _is_identical(wanted[name], seen[name]):
                    self.found[name] = None
                    break
                self.found[name] = Identical(seen[name], drifted[name])
            else:
                is_light = sum(seen[name].nbytes for name in names) < _MOST_BYTES
                self._length = min(2 * self._length, _MOST_REGIONS) if is_light else len(names) // 2
                return
        self._length //= 2

    def _unchanged(self, queue: Iterable[list[Pair]]) -> list[str]:
        """The next values that an operator of one type makes in both graphs."""
        self._length, names, load = max(self._length, _FEWEST_REGIONS), [], 0
        for pairs in islice(queue, self._length):
            name = pairs[0].ours
            is_alike = self._ours.maker(name) == self._theirs.maker(name) != ""
            if not is_alike or any(pair.view for pair in pairs):
                break
            load += self._ours.load_of(self._ours.nodes[self._ours.places[name]])
            if load > _MOST_BYTES:
                break
            names += [pair.ours for pair in pairs]
        return names


def _is_identical(one: object, other: object) -> bool:
    if type(one) is not np.ndarray or type(other) is not np.ndarray or one.dtype != other.dtype:
        return False
    return np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
