"""How much of ORT a run has reached, by ORT's own account: passes fired and kernels run."""

from collections.abc import Mapping
from dataclasses import dataclass, field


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
        self.passes.update(map(str, other.get("passes", ())))
        self.kernels.update(map(str, other.get("kernels", ())))
        self.known_passes.update(map(str, other.get("idle_passes", ())))
        self.known_kernels.update(map(str, other.get("unmet_kernels", ())))
