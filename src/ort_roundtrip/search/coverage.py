"""Which pairs of features a run has met."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.search.draw import draw_case
from ort_roundtrip.search.routes import draw_route_case

T = TypeVar("T")

_DRAWS_TO_MEET_ALL = 300


class Coverage:
    def __init__(self) -> None:
        self.partners: dict[str, set[str]] = defaultdict(set)

    def add(self, features: Collection[str]) -> None:
        for feature in features:
            self.partners[feature].update(features)

    def lacks(self, some: Collection[str], others: Collection[str]) -> bool:
        """Whether a pair of one of each has not been met."""
        return any(not self.partners.get(one, set()).issuperset(others) for one in some)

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

    draws = [draw_case, draw_case, draw_route_case] * (_DRAWS_TO_MEET_ALL // 2)
    return {feature for draw in draws for feature in features_of(draw(pick))}
