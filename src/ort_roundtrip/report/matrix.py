"""Several runs side by side: which runtime showed which fault."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ort_roundtrip.report.report import Report, Row
from ort_roundtrip.report.wording import counted, headline, replay_command


@dataclass(frozen=True)
class Run:
    folder: Path
    report: Report

    @property
    def label(self) -> str:
        """Names its column. Runs of one runtime, such as searches with other seeds, share it."""
        runtime = self.report.runtime
        if runtime["distribution"] == "none":
            return "no runtime"
        provider = runtime["provider"].removesuffix("ExecutionProvider")
        build = runtime["distribution"].removeprefix("onnxruntime").lstrip("-")
        words = filter(None, [runtime["version"], build if provider == "CPU" else provider])
        system = self.report.system
        return " ".join(words) + (f" on {system}" if system not in (None, "Linux") else "")

    @property
    def order(self) -> tuple[str, Version, str]:
        try:
            version = Version(self.report.runtime["version"])
        except InvalidVersion:
            version = Version("0")
        return self.report.runtime["provider"], version, self.label


@dataclass(frozen=True)
class Sighting:
    run: Run
    row: Row

    @property
    def bundle(self) -> Path | None:
        """If it is there. A report from elsewhere must not bring other files into the page."""
        folder = self.run.folder.resolve()
        bundle = (folder / (self.row["bundle"] or "").replace("\0", "")).resolve()
        return bundle if folder in bundle.parents and bundle.is_dir() else None

    @property
    def replay(self) -> str | None:
        return self.row["bundle"] and replay_command(self.run.folder, self.row)


@dataclass
class Fault:
    # Its id in the ledger. None for a new finding.
    known: str | None
    sightings: list[Sighting] = field(default_factory=list)
    # By column.
    cases: Counter[str] = field(default_factory=Counter)
    fixed_in: set[str] = field(default_factory=set)

    @property
    def fails(self) -> bool:
        return self.known is None or any(seen.row.get("fails") for seen in self.sightings)

    @property
    def latest(self) -> Sighting:
        return max(reversed(self.sightings), key=lambda seen: bool(seen.row.get("fails")))

    @property
    def title(self) -> str:
        if not self.sightings:
            return ""
        row = self.latest.row
        what = row.get("title") or f"{row['symptom']} at {row['stage']}: {headline(row['message'])}"
        return f"Regression: {what}" if row.get("regression") else what


class Matrix:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = sorted(runs, key=lambda run: run.order)
        self.columns = list(dict.fromkeys(run.label for run in self.runs))
        faults: dict[str, Fault] = {}
        for run in self.runs:
            for row in run.report.findings:
                fault = faults.setdefault(row["known"] or row["cause"], Fault(row["known"]))
                fault.sightings.append(Sighting(run, row))
                fault.cases[run.label] += row["count"]
            for known in run.report.fixed_here:
                faults.setdefault(known, Fault(known)).fixed_in.add(run.label)
        ordered = sorted(faults.values(), key=self._newest_first)
        self.new = [fault for fault in ordered if fault.fails]
        self.known = [fault for fault in ordered if not fault.fails]

    def _newest_first(self, fault: Fault) -> tuple[int, int, str]:
        """By the last column that has it and then the first, so that a regression is on top."""
        seen = [self.columns.index(column) for column in fault.cases] or [-1]
        return -max(seen), -min(seen), fault.known or ""

    @property
    def has_passed(self) -> bool:
        return all(run.report.result == "passed" for run in self.runs)

    @property
    def verdict(self) -> str:
        trips = counted(sum(run.report.cases.total() for run in self.runs), "round trip")
        if self.new:
            return f"{counted(len(self.new), 'new finding')} in {trips}"
        unsound = Counter(run.report.result for run in self.runs if run.report.result != "passed")
        but = " and ".join(f"{counted(count, 'run')} {result}" for result, count in unsound.items())
        return f"No new findings in {trips}" + (f", but {but}" if but else "")
