"""What a run came to, and its report.json."""

from collections import Counter
from copy import copy
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

from ort_roundtrip.errors import InputError
from ort_roundtrip.values.coverage import Coverage, Reach
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_document
from ort_roundtrip.values.outcome import Status
from ort_roundtrip.values.rows import (
    Build,
    Count,
    FindingRow,
    LayerRow,
    SizeRow,
    SweepRow,
    TimingRow,
)

REPORT_FORMAT = 1
COVERAGE_FORMAT = 1


class Report(msgspec.Struct):
    """A stored report may have further keys, which a later release added."""

    seed: int
    runtime: Build
    baseline: Build | None = None
    # The operating system that the runtime ran on.
    system: str | None = None
    search_seconds: float = 0.0
    cases: Counter[str] = msgspec.field(default_factory=Counter)
    # How many cases were unsupported for each reason.
    unsupported: Counter[str] = msgspec.field(default_factory=Counter)
    findings: list[FindingRow] = []
    timings: list[TimingRow] = []
    costs: list[SizeRow] = []
    sweep: SweepRow | None = None
    layers: list[LayerRow] = []
    # Bugs that the ledger has for this release or the baseline, and whose case passes here.
    fixed_here: list[str] = []
    # How many cases passed here and failed on the baseline, by what went wrong there.
    better: Counter[str] = msgspec.field(default_factory=Counter)
    # How many cases went without each check.
    unjudged: Counter[str] = msgspec.field(default_factory=Counter)
    # On any provider but the CPU: how many nodes each provider ran in the reloads, by the profile.
    nodes_run: Counter[str] = msgspec.field(default_factory=Counter)
    warnings: list[str] = []
    # A test can also fail without a finding, by an assertion of its own.
    failed_tests: list[str] = []
    interrupted: bool = False
    coverage: Coverage = msgspec.field(default_factory=Coverage)
    reach: Reach = msgspec.field(default_factory=Reach)

    @property
    def new_findings(self) -> list[FindingRow]:
        """The findings that fail the run."""
        return [row for row in self.findings if row.fails]

    @property
    def raced(self) -> list[TimingRow]:
        """The timings that are not the sweep's."""
        return [row for row in self.timings if not row.sweep]

    @property
    def cost_ratios(self) -> list[TimingRow | SizeRow]:
        """The sizes and the sweep's timings, the worst first."""
        rows: list[TimingRow | SizeRow] = [*self.costs, *(r for r in self.timings if r.sweep)]
        return sorted(rows, key=lambda row: -row.ratio)

    @property
    def tested_nothing(self) -> bool:
        return self.cases.total() == self.cases["unsupported"]

    @property
    def result(self) -> str:
        if self.new_findings or self.failed_tests:
            return "failed"
        if self.interrupted:
            return "interrupted"
        return "tested nothing" if self.tested_nothing else "passed"

    @property
    def provider_share(self) -> str | None:
        if not (total := self.nodes_run.total()):
            return None
        ours = self.nodes_run[self.runtime.provider]
        return f"{self.runtime.provider} ran {ours} of {total} nodes ({ours / total:.0%})"

    def add_finding(self, row: FindingRow) -> FindingRow:
        """Count the row into the one with the same cause, if there is one, and return that."""
        earlier = next((each for each in self.findings if each.cause == row.cause), None)
        if earlier is None:
            self.findings.append(row)
            return row
        count = earlier.count + row.count
        # Of a known bug's cases, the gravest stands for all, and then the smallest.
        for key in row.__struct_fields__ if row.known and row.gravity > earlier.gravity else ():
            setattr(earlier, key, getattr(row, key))
        earlier.count = count
        return earlier

    def add_cost(self, row: TimingRow | SizeRow) -> None:
        """Add a comparison, in place of an earlier one of the same thing."""
        rows: list[Any] = self.timings if isinstance(row, TimingRow) else self.costs
        key = attrgetter("name", "against", "metric")
        rows[:] = [*(each for each in rows if key(each) != key(row)), row]

    def note_fixed(self, *ids: str) -> None:
        self.fixed_here = list(dict.fromkeys([*self.fixed_here, *ids]))

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def merge(self, other: "Report") -> None:
        """Add in another report of the same run."""
        # Parallel workers search at the same time.
        self.search_seconds = max(self.search_seconds, other.search_seconds)
        for name in ("cases", "unsupported", "better", "unjudged", "nodes_run"):
            getattr(self, name).update(getattr(other, name))
        for row in other.findings:
            self.add_finding(copy(row))
        self.timings += other.timings
        self.costs += other.costs
        self.sweep = other.sweep or self.sweep
        self.note_fixed(*other.fixed_here)
        self.warn(*other.warnings)
        self.failed_tests += other.failed_tests
        self.interrupted |= other.interrupted
        self.reach.merge(other.reach)
        self.coverage.merge(other.coverage.to_json())

    def to_json(self) -> dict[str, Any]:
        stored = {
            name: dict(value.most_common()) if isinstance(value, Counter) else value
            for name, value in msgspec.structs.asdict(self).items()
        }
        stored |= {
            "search_seconds": round(self.search_seconds, 1),
            "cases": {status: self.cases[status] for status in get_args(Status)},
            "findings": sorted(self.findings, key=lambda row: (not row.fails, row.known or "")),
            "coverage": self.coverage.totals(),
            "reach": self.reach.to_json(),
        }
        return dict(msgspec.to_builtins(stored))


def report_of(document: dict[str, Any], source: object) -> Report:
    """Read a report as `to_json` gave it. Its coverage has a file of its own."""

    def restore(kind: Any, data: Any) -> Any:
        if kind is Reach:
            return Reach.from_json(msgspec.convert(data, dict[str, list[str]]))
        counts = msgspec.convert(data, dict[str, Count])
        return Coverage() if kind is Coverage else Counter(counts)

    if missing := [key for key in ("cases", "findings") if key not in document]:
        raise InputError(f"{source} has no `{missing[0]}`. Give the report.json of a run.")
    return decoded(document, Report, source, restore)


def read_report(path: Path) -> Report:
    document, beside = read_document(path, REPORT_FORMAT), path.with_name("coverage.json")
    report = report_of(document, path)
    # An earlier run's file may lie beside a report that covered nothing.
    if document.get("coverage", {}).get("features") and beside.is_file():
        coverage = read_document(beside, COVERAGE_FORMAT)
        met = decoded(coverage, _StoredCoverage, beside).met
        if any(len(row) != len(met) for row in met.values()):
            raise InputError(f"{beside}, at met: the table is not square. Delete the file.")
        report.coverage.merge(coverage)
    return report


class _StoredCoverage(msgspec.Struct):
    met: dict[str, Annotated[str, Meta(pattern="^[01]*$")]]
