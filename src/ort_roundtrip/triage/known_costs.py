"""Known slowdowns and growth: the ledger's [[cost]] entries, each with its size."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.triage.facts import holds
from ort_roundtrip.triage.triggers import listed
from ort_roundtrip.triage.vocabulary import require_among

Metric = Literal["load", "run", "load-memory", "run-memory", "saved-bytes", "nodes"]

# By how much a cost may exceed its entry's before it is new. Sizes repeat, and times do not.
_SLACK_OF_A_SIZE, _SLACK_OF_A_TIME, _SLACK_ON_ANOTHER_PROCESSOR = 1.2, 1.5, 3.0
_FACT_KEYS = (
    *("type", "shapes", "holder", "owner", "captured", "threads", "prepacking", "level"),
    *("step", "prepacks", "format"),
)


@dataclass(frozen=True)
class CostTable:
    """An entry as it is written."""

    id: str
    title: str
    releases: str | tuple[str, ...]
    # The operators or passes at fault, or "any".
    blames: str | tuple[str, ...]
    # The largest ratio that was seen, for each metric that grew.
    growth: dict[Metric, float]
    against: Literal["runtime", "step"] = "runtime"
    facts: str | tuple[str, ...] = ()
    processor: str = ""
    upstream: str = ""
    notes: str = ""


@dataclass(frozen=True)
class KnownCost:
    table: CostTable
    releases: tuple[SpecifierSet, ...]
    file: Path

    @property
    def id(self) -> str:
        return self.table.id

    @property
    def pinned_case(self) -> Path:
        return self.file.parent / "cases" / "costs" / f"{self.id}.json"

    def is_in_release(self, version: Version) -> bool:
        return any(Version(version.base_version) in span for span in self.releases)

    def lies_between(self, baseline: Version, candidate: Version) -> bool:
        """Where the baseline has it too, any further growth is new."""
        is_shared = self.table.against == "runtime" and self.is_in_release(baseline)
        return self.is_in_release(candidate) and not is_shared

    def fits(self, metric: str, names: Collection[str], facts: frozenset[str]) -> bool:
        blames = listed(self.table.blames)
        groups = (text.split(" or ") for text in listed(self.table.facts))
        has_facts = all(any(holds(fact.strip(), facts) for fact in group) for group in groups)
        is_blamed = "any" in blames or not set(blames).isdisjoint(names)
        return metric in self.growth and is_blamed and has_facts

    @property
    def growth(self) -> Mapping[str, float]:
        return {str(metric): ratio for metric, ratio in self.table.growth.items()}

    def allows(self, metric: str, ratio: float, processor: str) -> bool:
        slack = _SLACK_OF_A_SIZE
        if metric in ("load", "run"):
            is_same = processor == self.table.processor
            slack = _SLACK_OF_A_TIME if is_same else _SLACK_ON_ANOTHER_PROCESSOR
        return ratio <= self.growth[metric] * slack


def known_cost(table: CostTable, path: Path) -> KnownCost:
    needed = ("id", "title", "releases", "blames", "growth")
    if missing := [key for key in needed if not getattr(table, key)]:
        raise InputError(f"it needs {', '.join(missing)}.")
    if min(table.growth.values()) <= 1:
        raise InputError("a growth is a ratio over 1, such as { run = 2.5 }.")
    for fact in (fact for text in listed(table.facts) for fact in text.split(" or ")):
        require_among(fact.strip().removeprefix("not ").partition("=")[0], _FACT_KEYS, "fact")
    return KnownCost(table, tuple(map(SpecifierSet, listed(table.releases))), path)
