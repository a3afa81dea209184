"""What a run came to, and its report.json."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from ort_roundtrip.errors import InputError
from ort_roundtrip.report.schema import StoredCoverage, StoredReport
from ort_roundtrip.search.coverage import Coverage
from ort_roundtrip.search.reach import Reach
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_document, write_document
from ort_roundtrip.values.outcome import Status

REPORT_FORMAT = 1
COVERAGE_FORMAT = 1

Row = dict[str, Any]


@dataclass
class Report:
    seed: int
    runtime: dict[str, str]
    baseline: dict[str, str] | None = None
    # The operating system that the runtime ran on.
    system: str | None = None
    search_seconds: float = 0.0
    cases: Counter[str] = field(default_factory=Counter)
    # How many cases were unsupported for each reason.
    unsupported: Counter[str] = field(default_factory=Counter)
    findings: list[Row] = field(default_factory=list)
    timings: list[Row] = field(default_factory=list)
    costs: list[Row] = field(default_factory=list)
    # What the cost sweep between two runtimes covered, if there was one.
    sweep: Row | None = None
    # Bugs that the ledger or the baseline has, and whose case passes on this runtime.
    fixed_here: list[str] = field(default_factory=list)
    # How many cases went without each check.
    unjudged: Counter[str] = field(default_factory=Counter)
    # On any provider but the CPU: how many nodes each provider ran in the reloads, by the profile.
    nodes_run: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    # A test can also fail without a finding, by an assertion of its own.
    failed_tests: list[str] = field(default_factory=list)
    interrupted: bool = False
    coverage: Coverage = field(default_factory=Coverage)
    reach: Reach = field(default_factory=Reach)

    @property
    def new_findings(self) -> list[Row]:
        """With the known bugs that fail the run, as regressions or a user's wrong answers."""
        return [row for row in self.findings if row.get("fails", row["known"] is None)]

    @property
    def raced(self) -> list[Row]:
        """The timings that are not the sweep's."""
        return [row for row in self.timings if not row.get("sweep")]

    @property
    def cost_ratios(self) -> list[Row]:
        """The costs and the sweep's timings, the worst first."""
        rows = [*self.costs, *(row for row in self.timings if row.get("sweep"))]
        return sorted(rows, key=lambda row: -row["ratio"])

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
        ours = self.nodes_run[self.runtime["provider"]]
        return f"{self.runtime['provider']} ran {ours} of {total} nodes ({ours / total:.0%})"

    def add_finding(self, row: Row) -> Row:
        """Count the row into the one with the same cause, if there is one, and return that."""
        for earlier in self.findings:
            if earlier["cause"] == row["cause"]:
                count = earlier["count"] + row["count"]
                # Of a known bug's cases, the gravest stands for all, and then the smallest.
                if row["known"] and _rank(row) > _rank(earlier):
                    earlier.update(row)
                earlier["count"] = count
                return earlier
        self.findings.append(row)
        return row

    def note_fixed(self, *ids: str) -> None:
        self.fixed_here = list(dict.fromkeys([*self.fixed_here, *ids]))

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def to_json(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "search_seconds": round(self.search_seconds, 1),
            "runtime": self.runtime,
            "baseline": self.baseline,
            "system": self.system,
            "cases": {status: self.cases[status] for status in get_args(Status)},
            "unsupported": dict(self.unsupported.most_common()),
            "findings": sorted(self.findings, key=lambda row: row["known"] or ""),
            "timings": self.timings,
            "costs": self.costs,
            "sweep": self.sweep,
            "fixed_here": self.fixed_here,
            "unjudged": dict(self.unjudged.most_common()),
            "nodes_run": dict(self.nodes_run.most_common()),
            "warnings": self.warnings,
            "failed_tests": self.failed_tests,
            "interrupted": self.interrupted,
            "coverage": self.coverage.totals(),
            "reach": self.reach.to_json(),
        }

    def merge(self, other: dict[str, Any]) -> None:
        """Add in another report of the same run, as `to_json` gave it."""
        # Parallel workers search at the same time.
        self.search_seconds = max(self.search_seconds, other.get("search_seconds", 0))
        self.cases += Counter(other["cases"])
        self.unsupported += Counter(other.get("unsupported"))
        for row in other["findings"]:
            cause = row.get("known") or f"{row['symptom']} {row['message']}"
            self.add_finding({"known": None, "bundle": None, "cause": cause, "count": 1} | row)
        self.timings += other.get("timings", ())
        self.costs += other.get("costs", ())
        self.sweep = other.get("sweep") or self.sweep
        self.note_fixed(*other.get("fixed_here", ()))
        self.unjudged += Counter(other.get("unjudged"))
        self.nodes_run += Counter(other.get("nodes_run"))
        self.warn(*other.get("warnings", ()))
        self.failed_tests += other.get("failed_tests", ())
        self.interrupted |= other.get("interrupted", False)
        self.reach.merge(other.get("reach", {}))

    def write(self, out: Path) -> None:
        write_document(out / "report.json", REPORT_FORMAT, self.to_json())
        if self.coverage.partners:
            write_document(out / "coverage.json", COVERAGE_FORMAT, self.coverage.to_json())


def _rank(row: Row) -> tuple[bool, bool, bool, int]:
    gravity = bool(row.get("fails")), bool(row["bundle"]), bool(row.get("regression"))
    return *gravity, -len(row.get("operators", ()))


def read_report(path: Path) -> Report:
    document, beside = read_document(path, REPORT_FORMAT), path.with_name("coverage.json")
    decoded(document, StoredReport, path)
    report = Report(document["seed"], document["runtime"], document.get("baseline"))
    report.system = document.get("system")
    report.merge(document)
    # An earlier run's file may lie beside a report that covered nothing.
    if document.get("coverage", {}).get("features") and beside.is_file():
        coverage = read_document(beside, COVERAGE_FORMAT)
        met = decoded(coverage, StoredCoverage, beside)["met"]
        if any(len(row) != len(met) for row in met.values()):
            raise InputError(f"{beside}, at met: the table is not square. Delete the file.")
        report.coverage.merge(coverage)
    return report
