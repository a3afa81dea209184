"""Several runs side by side: which runtime showed which fault."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ort_roundtrip.report.wording import replay_command, what_happened
from ort_roundtrip.text import counted
from ort_roundtrip.values.messages import headline
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import FindingRow


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    report: Report

    @property
    def label(self) -> str:
        """The name of the run's column, which runs of one runtime share."""
        runtime = self.report.runtime
        if runtime.distribution == "none":
            return "no runtime"
        provider = runtime.provider.removesuffix("ExecutionProvider")
        build = runtime.distribution.removeprefix("onnxruntime").lstrip("-")
        words = filter(None, [runtime.name, build if provider == "CPU" else provider])
        system = self.report.system
        return " ".join(words) + (f" on {system}" if system not in (None, "Linux") else "")

    @property
    def order(self) -> tuple[str, Version, str]:
        try:
            version = Version(self.report.runtime.version)
        except InvalidVersion:
            version = Version("0")
        return self.report.runtime.provider, version, self.label


@dataclass(frozen=True)
class Occurrence:
    run: StoredRun
    row: FindingRow

    @property
    def bundle(self) -> Path | None:
        """The bundle, if it is there. A report from elsewhere must bring no other file in."""
        folder = self.run.folder.resolve()
        bundle = (folder / (self.row.bundle or "").replace("\0", "")).resolve()
        return bundle if folder in bundle.parents and bundle.is_dir() else None

    @property
    def replay(self) -> str | None:
        return replay_command(self.run.folder, self.row) if self.row.bundle else None


@dataclass
class Cause:
    # Its id in the ledger. None for a new finding.
    known: str | None
    sightings: list[Occurrence] = field(default_factory=list)
    # By column.
    cases: Counter[str] = field(default_factory=Counter)
    fixed_in: set[str] = field(default_factory=set)

    @property
    def fails(self) -> bool:
        return any(seen.row.fails for seen in self.sightings)

    @property
    def latest(self) -> Occurrence:
        return max(reversed(self.sightings), key=lambda seen: bool(seen.row.fails))

    @property
    def title(self) -> str:
        if not self.sightings:
            return ""
        row = self.latest.row
        what = row.title or f"{what_happened(row.symptom, row.stage)}: {headline(row.message)}"
        return f"Regression: {what}" if row.regression else what


class Matrix:
    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self.runs = sorted(runs, key=lambda run: run.order)
        self.columns = list(dict.fromkeys(run.label for run in self.runs))
        faults: dict[str, Cause] = {}
        for run in self.runs:
            for row in run.report.findings:
                fault = faults.setdefault(row.known or row.cause, Cause(row.known))
                fault.sightings.append(Occurrence(run, row))
                fault.cases[run.label] += row.count
            for known in run.report.fixed_here:
                faults.setdefault(known, Cause(known)).fixed_in.add(run.label)
        ordered = sorted(faults.values(), key=self._newest_first)
        self.new = [fault for fault in ordered if fault.fails]
        self.known = [fault for fault in ordered if not fault.fails]

    def _newest_first(self, fault: Cause) -> tuple[int, int, int, str]:
        """Order by the last column with the fault and then the first, so a regression is on top."""
        seen = [self.columns.index(column) for column in fault.cases] or [-1]
        return -max(seen), -min(seen), -fault.cases.total(), fault.known or ""

    @property
    def has_passed(self) -> bool:
        return all(run.report.result == "passed" for run in self.runs)

    @property
    def subject(self) -> str:
        if len(self.columns) > 1:
            return f"ONNX Runtime {', '.join(self.columns)}"
        baselines = {run.report.baseline.name for run in self.runs if run.report.baseline}
        against = f"against {', '.join(sorted(baselines))}" if baselines else "with no baseline"
        return f"ONNX Runtime {self.columns[0]}, {against}"

    @property
    def verdict(self) -> str:
        trips = counted(sum(run.report.cases.total() for run in self.runs), "case")
        if self.new:
            return f"{counted(len(self.new), 'new finding')} in {trips}"
        unsound = Counter(run.report.result for run in self.runs if run.report.result != "passed")
        but = " and ".join(f"{counted(count, 'run')} {result}" for result, count in unsound.items())
        return f"No new findings in {trips}" + (f", but {but}" if but else "")
