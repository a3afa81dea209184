"""Run cases, keep count, and hand each failure over to be investigated."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ort_roundtrip.campaign.filing import Filer, Origin, origin_of
from ort_roundtrip.campaign.investigation import Investigator, Lead
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.ledger import open_ledger
from ort_roundtrip.output.publish import publish_run, require_folder
from ort_roundtrip.output.report import Report
from ort_roundtrip.roundtrip.runner import run_case
from ort_roundtrip.roundtrip.trip import Rig
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Outcome


class Checked(NamedTuple):
    outcome: Outcome
    # For a new finding: its smallest case, its bundle and its text.
    lead: Lead | None = None


class Campaign:
    def __init__(self, settings: Settings, rig: Rig) -> None:
        self.settings, self.rig = settings, rig
        baseline = None if rig.baseline is rig.runtime else rig.baseline.to_json()
        self.report = Report(settings.seed, rig.runtime.to_json(), baseline, rig.runtime.system)
        self.filer = Filer(settings, self.report)
        self.investigator = Investigator(rig, self.filer)

    def header(self) -> list[str]:
        lines = [f"runtime: {self.rig.runtime}, seed {self.settings.seed}"]
        if self.rig.baseline is not self.rig.runtime:
            lines.append(f"baseline: {self.rig.baseline}")
        return lines

    def check(self, case: Case, origin: Origin | None = None) -> Checked:
        """Run and count a case. A new finding is shrunk, confirmed and bundled."""
        origin = origin or origin_of(case)
        started = time.monotonic()
        outcome = run_case(case, self.rig)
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
        if outcome.finding and (entry := self.rig.ledger.get(outcome.finding.known)):
            self.filer.count(outcome.finding, origin, entry.id)["title"] = entry.title

    def publish(self) -> None:
        publish_run(self.report, self.settings.out)


@contextmanager
def open_campaign(settings: Settings) -> Iterator[Campaign]:
    ledger = open_ledger(settings.ledger)
    require_folder(settings.out)
    with ExitStack() as stack:
        runtime = baseline = stack.enter_context(open_runtime(settings.runtime, settings.provider))
        if settings.baseline:
            baseline = stack.enter_context(open_runtime(settings.baseline, settings.provider))
        rig = Rig(runtime, baseline, ledger.on(runtime.system), settings.timeout)
        campaign = Campaign(settings, rig)
        try:
            yield campaign
        except KeyboardInterrupt:
            campaign.report.interrupted = True
            campaign.publish()
            raise
