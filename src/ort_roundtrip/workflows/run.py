"""Run cases, keep count, and hand each failure over to be investigated."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ort_roundtrip.engine.doubt import INVALID
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.screen import Screened
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.out_folder import require_folder
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.report.report import Report
from ort_roundtrip.report.wording import headline
from ort_roundtrip.runtime.catalog import kernels_of
from ort_roundtrip.runtime.releases import missing_features
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.search.focus import focus_of
from ort_roundtrip.search.reach import features_of_reach
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.ledger import Ledger, open_ledger
from ort_roundtrip.triage.triage import Triage
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.workflows.findings import Findings, Origin, origin_of
from ort_roundtrip.workflows.investigation import Investigator, Lead
from ort_roundtrip.workflows.reaching import Reaching, survey

_SOFTWARE_DRIVER = (
    "the device is a software driver, which may be the cause of a wrong value, a crash or a timing"
)


class Checked(NamedTuple):
    outcome: Outcome
    # For a new finding: its smallest case, its bundle and its text.
    lead: Lead | None = None


class Attempt(NamedTuple):
    outcome: Outcome
    passes: frozenset[str]
    # A pass or a kernel has met one of the case's choices for the first time.
    is_news: bool


class Run:
    def __init__(self, settings: Settings, runtimes: Runtimes, ledger: Ledger) -> None:
        self.settings, self.runtimes, self.ledger = settings, runtimes, ledger
        self.triage = Triage(runtimes, ledger, settings.strict or runtimes.runtime.is_local_build)
        baseline = runtimes.baseline.to_json() if runtimes.are_two else None
        self.report = Report(
            settings.seed, runtimes.runtime.to_json(), baseline, runtimes.runtime.system
        )
        if runtimes.runtime.is_on_a_software_driver:
            self.report.warn(_SOFTWARE_DRIVER)
        self.findings = Findings(settings, self.report, ledger)
        self.investigator = Investigator(self.triage, self.findings)
        self._reaching = Reaching(self.report.reach)
        swept = kernels_of(runtimes.runtime) if settings.focus and runtimes.are_two else ()
        self.focus = focus_of(settings.focus, lambda: survey(runtimes), swept)

    @property
    def lacking(self) -> set[str]:
        """The features that it is no use to draw."""
        runtime, baseline = self.runtimes.runtime, self.runtimes.baseline
        return {*missing_features(min(runtime.version, baseline.version)), *runtime.provider.limits}

    def header(self) -> list[str]:
        lines = [f"runtime: {self.runtimes.runtime}, seed {self.settings.seed}"]
        if self.runtimes.are_two:
            lines.append(f"baseline: {self.runtimes.baseline}")
        return lines

    def check(self, case: Case, origin: Origin | None = None) -> Checked:
        """Run and count a case. A new finding is shrunk, confirmed and bundled."""
        origin = origin or origin_of(case)
        started = time.monotonic()
        outcome = self.attempt(case, origin).outcome
        lead = None
        if outcome.finding and outcome.finding.fails:
            lead = self.investigator.investigate(case, outcome.finding, origin)
        if origin == "generated":
            self.report.search_seconds += time.monotonic() - started
        return Checked(outcome, lead)

    def attempt(self, case: Case, origin: Origin) -> Attempt:
        """Run and count a case, and leave any finding to the caller."""
        with self.triage.verdict(case) as verdict:
            outcome, record = verdict.outcome, verdict.record
            self.count_nodes(record)
            reached = self._reaching.note(record) if origin == "generated" else set()
        return Attempt(outcome, record.passes, self.count(case, outcome, origin, reached))

    def attempt_mutants(
        self, cases: Sequence[Case], screened: Mapping[Case, Screened]
    ) -> Iterator[Attempt]:
        """As `attempt`, but only counting the many that were screened and have nothing new."""
        for case in cases:
            seen = screened.get(case)
            if not seen or (
                seen.is_valid and self._reaching.new_marks(case, seen.source, seen.passes)
            ):
                yield self.attempt(case, "generated")
                continue
            outcome = Outcome(unsupported=None if seen.is_valid else INVALID)
            is_news = self.count(case, outcome, "generated", features_of_reach(seen.passes))
            yield Attempt(outcome, seen.passes, is_news)

    def count_nodes(self, record: Record) -> None:
        for done in record.steps:
            self.report.nodes_run.update(done.answers.get("ran_on", {}))

    def count(
        self, case: Case, outcome: Outcome, origin: Origin, reached: Collection[str] = ()
    ) -> bool:
        """Return whether anything that it reached has met one of its choices for the first time."""
        report, is_news = self.report, False
        report.cases[outcome.status] += 1
        report.warn(*outcome.warnings)
        if outcome.unsupported:
            report.unsupported[outcome.unsupported] += 1
        elif origin == "generated":
            # A step that never began has not been tested.
            begun = outcome.finding.steps_begun if outcome.finding else None
            features = features_of(case, begun)
            is_news = report.coverage.lacks(reached, features)
            report.coverage.add(features.union(reached))
        report.unjudged.update(outcome.unjudged)
        for finding in (outcome.finding, *outcome.also):
            # The investigator counts the one that fails the case.
            if finding and finding.known and not (finding is outcome.finding and finding.fails):
                self.findings.count(finding, origin, finding.known)
        if outcome.baseline_finding:
            self._note_baseline_fault(outcome.baseline_finding, outcome, origin)
        return is_news

    def _note_baseline_fault(self, theirs: Finding, outcome: Outcome, origin: Origin) -> None:
        self.report.unjudged[
            "the baseline runtime failed, so the runtime was its own baseline"
        ] += 1
        if theirs.known:
            entry = self.ledger.get(theirs.known)
            if entry and outcome.status == "passed" and not entry.is_unsteady:
                self.report.note_fixed(entry.id)
        if origin == "model" or not theirs.known:
            cause = theirs.known or theirs.symptom
            detail = f": {headline(theirs.message)}" if origin == "model" else ""
            fares = "passes" if outcome.status == "passed" else "had to run"
            self.report.warn(
                f"the baseline, {self.runtimes.baseline}, fails on an untouched model that the "
                f"runtime under test {fares} by itself ({cause}{detail})"
            )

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
        runtimes = Runtimes(runtime, baseline, settings.timeout)
        run = Run(settings, runtimes, ledger.on(runtime.system))
        try:
            yield run
        except KeyboardInterrupt:
            run.report.interrupted = True
            run.publish()
            raise
