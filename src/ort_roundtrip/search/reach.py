"""How much of ORT a run has reached, by ORT's own account: passes fired and kernels run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

PASS, KERNEL = "pass", "kernel"


def features_of_reach(passes: Iterable[str], kernels: Iterable[str] = ()) -> set[str]:
    """As coverage spells them, to pair them with a case's choices."""
    return {f"{PASS}={name}" for name in passes} | {f"{KERNEL}={name}" for name in kernels}


@dataclass
class Reach:
    passes: set[str] = field(default_factory=set)
    kernels: set[str] = field(default_factory=set)
    # All that the runtime has, as far as it says.
    known_passes: set[str] = field(default_factory=set)
    known_kernels: set[str] = field(default_factory=set)

    def to_json(self) -> dict[str, list[str]]:
        return {
            "passes": sorted(self.passes),
            "idle_passes": sorted(self.known_passes - self.passes),
            "kernels": sorted(self.kernels),
            "unmet_kernels": sorted(self.known_kernels - self.kernels),
        }

    def merge(self, other: Mapping[str, list[str]]) -> None:
        self.passes.update(other.get("passes", ()))
        self.kernels.update(other.get("kernels", ()))
        self.known_passes.update(other.get("idle_passes", ()))
        self.known_kernels.update(other.get("unmet_kernels", ()))
