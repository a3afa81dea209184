"""A run: it takes cases to their verdicts, keeps count, and has each failure followed up."""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from ort_roundtrip.checks.costs import (
    UNMEASURABLE,
    account_of,
    last_change,
    measure,
    with_cost_checked,
)
from ort_roundtrip.checks.screen import Screened
from ort_roundtrip.checks.validity import INVALID
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.run import stored_case
from ort_roundtrip.engine.source import Source, source_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.features import features_of
from ort_roundtrip.generate.workloads.workload import Workload
from ort_roundtrip.locations import suite_root
from ort_roundtrip.measure.timer import Measurement, Terms
from ort_roundtrip.out_folder import require_folder
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.runtime.releases import RELEASES, missing_features
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.causes import FailureGroup, rough_cause
from ort_roundtrip.triage.findings import Filed, Findings, origin_of
from ort_roundtrip.triage.investigation import Investigator
from ort_roundtrip.triage.known import operators_of
from ort_roundtrip.triage.ledger import Ledger, open_ledger, read_ledger
from ort_roundtrip.triage.reaching import Reaching
from ort_roundtrip.triage.verdict import Triage, Verdict, as_failing
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.coverage import features_of_reach
from ort_roundtrip.values.messages import headline
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Cost, Finding, Outcome
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import Origin

_SOFTWARE_DRIVER = (
    "the device is a software driver, which may be the cause of a wrong value, a crash or a timing"
)
_ONLY_HERE = "an error on a graph that this runtime runs"
_NOT_FOLLOWED = "a suspect was not run again, as its operators had already failed the run"


# Faults of single operators that no real model is likely to meet. A baseline needs no such list.
EXPECTED_FAILURES = "fixtures/expected_failures.toml"


class Checked(NamedTuple):
    outcome: Outcome
    # For a finding that fails the run: its smallest case, its bundle and its story.
    group: FailureGroup | None = None


class Attempt(NamedTuple):
    outcome: Outcome
    passes: frozenset[str]
    # A pass or a kernel has met one of the case's choices for the first time.
    is_news: bool


class Run:
    def __init__(self, settings: Settings, runtimes: Runtimes, ledger: Ledger) -> None:
        self.settings, self.runtimes, self.ledger = settings, runtimes, ledger
        runtime = runtimes.runtime
        is_strict = settings.strict or runtime.is_local_build
        self.triage = Triage(runtimes, ledger, is_strict, settings.margin / 100)
        baseline = runtimes.baseline.build if runtimes.are_two else None
        self.report = Report(settings.seed, runtime.build, baseline, runtime.system)
        if runtime.is_on_a_software_driver:
            self.report.warn(_SOFTWARE_DRIVER)
        if Version(runtime.version.base_version) > RELEASES[-1] and not runtimes.are_two:
            self.report.warn(
                f"ORT {runtime.version} is newer than the ledger, which ends at {RELEASES[-1]}. "
                f"Give --ort-baseline={RELEASES[-1]} to tell its regressions from older faults."
            )
        self.findings = Findings(settings, self.report, ledger)
        self.investigator = Investigator(self.triage, self.findings)
        self._reaching = Reaching(self.report.reach)
        # The generated models that failed before any step, as cases with no steps.
        self._broken: dict[Case, Checked] = {}

    @property
    def lacking(self) -> set[str]:
        """The features that it is no use to draw."""
        oldest = min(runtime.version for runtime in self.runtimes.each)
        return {*missing_features(oldest), *self.runtimes.runtime.provider.limits}

    def header(self) -> list[str]:
        lines = [f"runtime: {self.runtimes.runtime}, seed {self.settings.seed}"]
        if self.runtimes.are_two:
            lines.append(f"baseline: {self.runtimes.baseline}")
        return lines

    def check(self, case: Case, origin: Origin | None = None, is_strict: bool = False) -> Checked:
        """Run and count a case, and follow its finding up. If strict, any fault fails it."""
        origin, started = origin or origin_of(case), time.monotonic()
        untouched = replace(case, steps=())
        if self.investigator.seconds_left <= 0 and (checked := self._broken.get(untouched)):
            assert checked.group
            checked.group.filed.row.count += 1
            self.count(case, checked.outcome, origin)
            return checked
        outcome = self.attempt(case, origin, is_strict).outcome
        checked = Checked(outcome, self.follow_up(case, outcome, origin))
        if origin == "generated":
            self.report.search_seconds += time.monotonic() - started
            is_before_any_step = outcome.finding and not outcome.finding.steps_begun
            if checked.group and is_before_any_step and not is_strict:
                self._broken[untouched] = checked
        return checked

    def check_all(
        self, cases: Sequence[Case], screened: Mapping[Case, Screened]
    ) -> list[FailureGroup]:
        """Check many generated cases, and return a group for each cause that fails the run."""
        groups: dict[str, FailureGroup] = {}
        for case in cases:
            seen = screened.get(case)
            is_suspect = not seen or seen.status is None
            source = seen.source if seen else source_of(case, self.runtimes.newest_opset)
            if is_suspect and self.investigator.has_enough_of(operators_of(source.model)):
                self.report.unjudged[_NOT_FOLLOWED] += 1
            elif group := self.follow_up(
                case, self.attempt_screened(case, seen).outcome, "generated"
            ):
                groups.setdefault(group.filed.row.cause, group)
        return list(groups.values())

    def needs_follow_up(self, finding: Finding) -> bool:
        is_asked_for = finding.old and self.settings.shrinks_old and not finding.known
        return finding.fails or is_asked_for

    def follow_up(self, case: Case, outcome: Outcome, origin: Origin) -> FailureGroup | None:
        """Return the group of the outcome's finding, if that fails the run."""
        if not (finding := outcome.finding) or not self.needs_follow_up(finding):
            return None
        group = self.investigator.investigate(case, finding, origin)
        return group if finding.fails else None

    def attempt(self, case: Case, origin: Origin, is_strict: bool = False) -> Attempt:
        """Run and count a case, and leave any follow-up to the caller."""
        source = source_of(case, self.runtimes.newest_opset)
        # Its operators have failed the run already, so one more failure need not be seen to repeat.
        is_usual = origin == "generated" and self.investigator.has_enough_of(
            operators_of(source.model)
        )
        with replace(self.triage, insists=not is_usual).verdict(case, source) as verdict:
            outcome, record = verdict.outcome, verdict.record
            self.count_nodes(record)
            reached = self._reaching.note(record) if origin == "generated" else set()
        if is_strict and outcome.finding:
            outcome = replace(outcome, finding=as_failing(outcome.finding))
        return Attempt(outcome, record.passes, self.count(case, outcome, origin, reached))

    def attempt_screened(self, case: Case, seen: Screened | None) -> Attempt:
        """Only count a case that the screen has settled, unless it may reach something new."""
        if not seen or seen.status is None:
            return self.attempt(case, "generated")
        may_reach = seen.status == "passed" and not case.steps
        if may_reach and self._reaching.new_marks(case, seen.source, seen.passes):
            return self.attempt(case, "generated")
        outcome = Outcome(unsupported=INVALID if seen.status == "invalid" else None)
        self.report.better.update([_ONLY_HERE] * (seen.status == "new"))
        is_news = self.count(case, outcome, "generated", features_of_reach(seen.passes))
        return Attempt(outcome, seen.passes, is_news)

    def count_nodes(self, record: Record) -> None:
        for done in record.steps:
            self.report.nodes_run.update(done.ran_on or {})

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
            features = features_of(case, outcome.finding.steps_begun if outcome.finding else None)
            is_news = report.coverage.lacks(reached, features)
            report.coverage.add(features.union(reached))
        report.unjudged.update(outcome.unjudged)
        for finding in filter(None, (outcome.finding, *outcome.also)):
            # The follow-up counts the others.
            if finding is not outcome.finding or not self.needs_follow_up(finding):
                self.findings.file(finding, origin, ("old", rough_cause(case, finding)))
        if theirs := outcome.baseline_finding:
            self._note_better(theirs, origin)
        return is_news

    def _note_better(self, theirs: Finding, origin: Origin) -> None:
        operators = ", ".join(theirs.operators) if len(theirs.operators) <= 3 else "a larger graph"
        self.report.better[f"{theirs.symptom} on {operators}"] += 1
        if origin == "model":
            self.report.warn(
                f"the baseline, {self.runtimes.baseline}, fails on an untouched model that the "
                f"runtime under test passes ({theirs.symptom}: {headline(theirs.message)})"
            )

    def terms(self, comparisons: int, seconds: float = math.inf, is_sweep: bool = False) -> Terms:
        return Terms(self.triage.margin, comparisons, seconds, is_sweep)

    def judge_cost(self, measured: Record) -> Verdict:
        """Judge a record that `with_cost_checked` gave. A cost has no cure to try."""
        with ExitStack() as stack:
            return self.triage.judge(measured, stack)

    def check_cost(
        self, record: Record, measured: Measurement, name: str, metric: str
    ) -> Filed | None:
        """Report one metric of a race. Return its finding, if that fails the run."""
        self.report.add_cost(row := measured.row(name, metric))
        if not measured.has_grown(metric):
            return None
        origin, is_of_step = origin_of(record.case), measured.contest.against == "step"
        # On a real model, fixed shapes or mapped weights can honestly cost more.
        if is_of_step and origin == "model":
            self.report.warn(str(row))
            return None
        blames, clues = account_of(record, measured, metric)
        verdict = self.judge_cost(with_cost_checked(record, measured, name, metric, blames))
        finding = verdict.outcome.finding
        assert finding
        step = last_change(record.case) if is_of_step else None
        key = finding.signature, step and step.tag, record.case.model, record.main_sizes
        failed = verdict.failed if finding.fails else None
        filed = self.findings.file(finding, origin, key, failed, clues=clues)
        return filed if finding.fails else None

    @contextmanager
    def remeasured(
        self, case: Case, source: Source | None, cost: Cost, is_sweep: bool
    ) -> Iterator[Verdict]:
        """Measure again the cost that a finding or a ledger entry is about, and judge it."""
        if cost.against == "runtime" and not self.runtimes.are_two:
            raise InputError(
                "This finding compares two runtimes. Name the cheaper with --ort-baseline."
            )
        with ExitStack() as stack:
            try:
                record = stack.enter_context(stored_case(case, self.runtimes, source))
                measured = measure(
                    record, cost.against, self.terms(1, is_sweep=is_sweep), (cost.metric,)
                )
            except UNMEASURABLE as fault:
                raise InputError(f"{self.runtimes.runtime} cannot run this case: {fault}") from None
            name = Workload(case).name if isinstance(case.model, Mutant) else "the model"
            row = measured.row(name, cost.metric) if cost.metric in measured.samples else None
            if row:
                self.report.add_cost(row)
            if measured.verdict(cost.metric) == "inconclusive":
                yield Verdict(Outcome(unsupported=f"inconclusive; {row or 'no measure'}"), record)
            else:
                yield self.judge_cost(
                    with_cost_checked(record, measured, name, cost.metric, cost.blames)
                )

    def publish(self) -> None:
        publish_run(self.report, self.settings.out)


@contextmanager
def open_runtimes(settings: Settings) -> Iterator[Runtimes]:
    with ExitStack() as stack:
        runtime = baseline = stack.enter_context(open_runtime(settings.runtime, settings.provider))
        if settings.baseline:
            baseline = stack.enter_context(open_runtime(settings.baseline, settings.provider))
            if baseline.build == runtime.build:
                baseline.environment["label"] = "another installation"
        yield Runtimes(runtime, baseline, settings.timeout)


@contextmanager
def open_run(settings: Settings) -> Iterator[Run]:
    ledger = open_ledger(settings.ledger)
    require_folder(settings.out)
    with open_runtimes(settings) as runtimes:
        if not runtimes.are_two and settings.ledger != "off":
            ledger = Ledger((*ledger.entries, *read_ledger(suite_root() / EXPECTED_FAILURES)))
        run = Run(settings, runtimes, ledger.on(runtimes.runtime.system))
        try:
            yield run
        except KeyboardInterrupt:
            run.report.interrupted = True
            run.publish()
            raise
