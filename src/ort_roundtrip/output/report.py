"""What a run came to: report.json, and the summary for the terminal."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from ort_roundtrip.output.wording import headline, nearby, plain
from ort_roundtrip.search.coverage import Coverage
from ort_roundtrip.values.files import read_document, write_document
from ort_roundtrip.values.outcome import Status

REPORT_FORMAT = 1
COVERAGE_FORMAT = 1
_LONGEST_LINE = 200

Row = dict[str, Any]


@dataclass
class Report:
    seed: int
    runtime: dict[str, str]
    baseline: dict[str, str] | None = None
    search_seconds: float = 0.0
    cases: Counter[str] = field(default_factory=Counter)
    # How many cases were unsupported for each reason.
    unsupported: Counter[str] = field(default_factory=Counter)
    findings: list[Row] = field(default_factory=list)
    timings: list[Row] = field(default_factory=list)
    # Ledger entries whose pinned case passes on this runtime.
    fixed_here: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def new_findings(self) -> list[Row]:
        return [row for row in self.findings if row["known"] is None]

    @property
    def tested_nothing(self) -> bool:
        return self.cases.total() == self.cases["unsupported"]

    def add_finding(self, row: Row) -> Row:
        """Count the row into the one with the same cause, if there is one, and return that."""
        for earlier in self.findings:
            if earlier["cause"] == row["cause"]:
                earlier["count"] += row["count"]
                return earlier
        self.findings.append(row)
        return row

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def to_json(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "search_seconds": round(self.search_seconds, 1),
            "runtime": self.runtime,
            "baseline": self.baseline,
            "cases": {status: self.cases[status] for status in get_args(Status)},
            "unsupported": dict(self.unsupported.most_common()),
            "findings": sorted(self.findings, key=lambda row: row["known"] or ""),
            "timings": self.timings,
            "fixed_here": self.fixed_here,
            "warnings": self.warnings,
            "coverage": self.coverage.totals(),
        }

    def merge(self, other: dict[str, Any]) -> None:
        """Add in another report of the same run, as `to_json` gave it."""
        # Parallel workers search at the same time.
        self.search_seconds = max(self.search_seconds, other["search_seconds"])
        self.cases.update(other["cases"])
        self.unsupported.update(other["unsupported"])
        for row in other["findings"]:
            self.add_finding(row)
        self.timings += other["timings"]
        self.fixed_here += other["fixed_here"]
        self.warn(*other["warnings"])

    def write(self, out: Path) -> None:
        write_document(out / "report.json", REPORT_FORMAT, self.to_json())
        if self.coverage.partners:
            write_document(out / "coverage.json", COVERAGE_FORMAT, self.coverage.to_json())

    def summary(self, out: Path) -> list[str]:
        counts = ", ".join(f"{self.cases[status]} {status}" for status in get_args(Status))
        lines = [f"{self.cases.total()} round trips: {counts}"]
        if self.tested_nothing:
            lines.append("FAILED: no round trip could run, so nothing was tested")
        for row in self.new_findings:
            lines.append(
                _cut(f"NEW {row['symptom']} at {row['stage']}: {headline(row['message'])}")
            )
            if row["bundle"]:
                times = "1 case" if row["count"] == 1 else f"{row['count']} cases"
                doubt = "" if row["repeats"] else "; did not repeat in a fresh worker"
                lines.append(f"    {nearby(out / row['bundle'])} ({times}{doubt})")
        if known := sorted(row["known"] for row in self.findings if row["known"]):
            lines.append(f"known bugs met: {', '.join(known)}")
        if self.fixed_here:
            lines.append(f"fixed here: {', '.join(sorted(self.fixed_here))}")
        if reasons := self.unsupported.most_common(3):
            lines.append(_cut("unsupported: " + "; ".join(f"{why} ({n})" for why, n in reasons)))
        if self.timings:
            verdicts = Counter(row["verdict"] for row in self.timings)
            lines.append("timings: " + ", ".join(f"{n} {word}" for word, n in verdicts.items()))
        if self.coverage.partners:
            totals = self.coverage.totals()
            lines.append(f"covered {totals['pairs']} pairs of {totals['features']} features")
        lines += [f"warning: {warning}" for warning in self.warnings]
        lines.append(f"report: {nearby(out / 'report.json')}")
        return [plain(line) for line in lines]


def read_report(path: Path) -> Report:
    document = read_document(path, REPORT_FORMAT)
    report = Report(document["seed"], document["runtime"], document["baseline"])
    report.merge(document)
    # An earlier run's file may lie beside a report that covered nothing.
    if document["coverage"]["features"] and (beside := path.with_name("coverage.json")).is_file():
        report.coverage.merge(read_document(beside, COVERAGE_FORMAT))
    return report


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..."
