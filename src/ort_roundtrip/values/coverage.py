"""What a run has covered: pairs of features, and the passes and kernels that it reached in ORT."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

PASS, KERNEL = "pass", "kernel"


class Coverage:
    def __init__(self) -> None:
        self.partners: dict[str, set[str]] = defaultdict(set)

    def add(self, features: Collection[str]) -> None:
        for feature in features:
            self.partners[feature].update(features)

    def lacks(self, some: Collection[str], others: Collection[str]) -> bool:
        """Return whether some pair, of one feature from each side, has not been met."""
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


def features_of_reach(passes: Iterable[str], kernels: Iterable[str] = ()) -> set[str]:
    """Spell passes and kernels as coverage does, to pair them with a case's choices."""
    return {f"{PASS}={name}" for name in passes} | {f"{KERNEL}={name}" for name in kernels}


class Reach:
    def __init__(self) -> None:
        self.passes, self.kernels = set[str](), set[str]()
        # All that the runtime has, as far as it says.
        self.known_passes, self.known_kernels = set[str](), set[str]()
        # The kernels that single operators were drawn for, and those whose values were compared.
        self.operators, self.compared = set[str](), set[str]()

    def to_json(self) -> dict[str, list[str]]:
        return {
            "passes": sorted(self.passes),
            "idle_passes": sorted(self.known_passes - self.passes),
            "kernels": sorted(self.kernels),
            "unmet_kernels": sorted(self.known_kernels - self.kernels),
            "compared_kernels": sorted(self.compared),
            "uncompared_kernels": sorted(self.operators - self.compared),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, list[str]]) -> "Reach":
        reach = cls()
        reach.passes.update(stored.get("passes", ()))
        reach.kernels.update(stored.get("kernels", ()))
        reach.known_passes.update(stored.get("idle_passes", ()))
        reach.known_kernels.update(stored.get("unmet_kernels", ()))
        reach.compared.update(stored.get("compared_kernels", ()))
        reach.operators.update(reach.compared, stored.get("uncompared_kernels", ()))
        return reach

    def merge(self, other: "Reach") -> None:
        for name, names in vars(other).items():
            getattr(self, name).update(names)
