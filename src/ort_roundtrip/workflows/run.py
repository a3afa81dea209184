"""Run cases, keep count, and hand each failure over to be investigated."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ort_roundtrip.engine.run import run_case
from ort_roundtrip.engine.trip import Runtimes
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.out_folder import require_folder
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.report.report import Report
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.ledger import open_ledger
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Outcome
from ort_roundtrip.workflows.findings import Filer, Origin, origin_of
from ort_roundtrip.workflows.investigation import Investigator, Lead


class Checked(NamedTuple):
    outcome: Outcome
    # For a new finding: its smallest case, its bundle and its text.
    lead: Lead | None = None


class Run:
    def __init__(self, settings: Settings, runtimes: Runtimes) -> None:
        self.settings, self.runtimes = settings, runtimes
        baseline = None if runtimes.baseline is runtimes.runtime else runtimes.baseline.to_json()
        self.report = Report(
            settings.seed, runtimes.runtime.to_json(), baseline, runtimes.runtime.system
        )
        self.filer = Filer(settings, self.report)
        self.investigator = Investigator(runtimes, self.filer)

    def header(self) -> list[str]:
        lines = [f"runtime: {self.runtimes.runtime}, seed {self.settings.seed}"]
        if self.runtimes.baseline is not self.runtimes.runtime:
            lines.append(f"baseline: {self.runtimes.baseline}")
        return lines

    def check(self, case: Case, origin: Origin | None = None) -> Checked:
        """Run and count a case. A new finding is shrunk, confirmed and bundled."""
        origin = origin or origin_of(case)
        started = time.monotonic()
        outcome = run_case(case, self.runtimes)
        self.count(case, outcome, origin)
        lead = None
        if outcome.finding and not outcome.finding.known:
            lead = self.investigator.investigate(case, outcome.finding, origin)
        if origin == "generated":
            self.report.search_seconds += time.monotonic() - started
        return Checked(outcome, lead)

    def count(self, case: Case, outcome: Outcome, origin: Origin) -> None:
        report = self.report
        report.cases[outcome.status] += 1
        report.warn(*outcome.warnings)
        if outcome.unsupported:
            report.unsupported[outcome.unsupported] += 1
        elif origin == "generated":
            # A step that never began has not been tested.
            begun = outcome.finding.steps_begun if outcome.finding else None
            report.coverage.add(features_of(case, begun))
        if outcome.finding and (entry := self.runtimes.ledger.get(outcome.finding.known)):
            self.filer.count(outcome.finding, origin, entry.id)["title"] = entry.title

    def publish(self) -> None:
        publish_run(self.report, self.settings.out)


@contextmanager
def open_run(settings: Settings) -> Iterator[Run]:
    ledger = open_ledger(settings.ledger)
    require_folder(settings.out)
    with ExitStack() as stack:
        runtime = baseline = stack.enter_context(open_runtime(settings.runtime, settings.provider))
        if settings.baseline:
            baseline = stack.enter_context(open_runtime(settings.baseline, settings.provider))
        runtimes = Runtimes(runtime, baseline, ledger.on(runtime.system), settings.timeout)
        run = Run(settings, runtimes)
        try:
            yield run
        except KeyboardInterrupt:
            run.report.interrupted = True
            run.publish()
            raise
