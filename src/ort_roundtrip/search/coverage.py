"""Which pairs of features a run has met, and draws that prefer the pairs it has not."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.search.draw import draw_case
from ort_roundtrip.search.themes import THEMES, emphasis

T = TypeVar("T")

# How much likelier a choice becomes when every pair that it would make is new.
_NOVELTY_BONUS = 30
_DRAWS_TO_MEET_ALL = 300
_NONE: frozenset[str] = frozenset()


class Coverage:
    def __init__(self) -> None:
        self.partners: dict[str, set[str]] = defaultdict(set)

    def add(self, features: Collection[str]) -> None:
        for feature in features:
            self.partners[feature].update(features)

    def totals(self) -> dict[str, int]:
        pairs = sum(len(others) - 1 for others in self.partners.values()) // 2
        return {"features": len(self.partners), "pairs": pairs}

    def to_json(self) -> dict[str, Any]:
        """A square table: a row of 0s and 1s for each feature, in the features' own order."""
        names = sorted(self.partners)
        return {"met": {a: "".join("01"[b in self.partners[a]] for b in names) for a in names}}

    def merge(self, other: dict[str, Any]) -> None:
        for name, row in other["met"].items():
            pairs = zip(other["met"], row, strict=True)
            self.partners[name].update(partner for partner, met in pairs if met == "1")


def drawable_features() -> set[str]:
    """What a search can meet. Always taking the least used choice soon takes them all."""
    rng = random.Random(0)
    used: Counter[str] = Counter()

    def pick(features: Sequence[str] | None, choices: Sequence[T]) -> T:
        if features is None:
            return rng.choice(choices)
        least = min(features, key=lambda feature: used[feature] + rng.random())
        used[least] += 1
        return choices[features.index(least)]

    return {feature for _ in range(_DRAWS_TO_MEET_ALL) for feature in features_of(draw_case(pick))}


class PairSeeker:
    """A `Pick` for one case. It leans to a theme, and to choices that make new pairs."""

    def __init__(self, rng: random.Random, coverage: Coverage, excluded: Collection[str]) -> None:
        self._rng, self._coverage, self._excluded = rng, coverage, excluded
        self._theme = rng.choice(list(THEMES))
        self.chosen: set[str] = set()

    def __call__(self, features: Sequence[str] | None, choices: Sequence[T]) -> T:
        if features is None:
            return self._rng.choice(choices)
        weights = {feature: self._weight(feature) for feature in set(features)}
        (index,) = self._rng.choices(range(len(choices)), [weights[f] for f in features])
        self.chosen.add(features[index])
        return choices[index]

    def _weight(self, feature: str) -> float:
        if feature in self._excluded:
            return 0
        new_pairs = len(self.chosen - self._coverage.partners.get(feature, _NONE))
        novelty = 1 + _NOVELTY_BONUS * new_pairs / (len(self.chosen) or 1)
        return novelty * emphasis(self._theme, feature)
