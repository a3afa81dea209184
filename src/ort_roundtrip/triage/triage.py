"""From a case to its verdict, under a ledger and against a baseline runtime."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.run import Observer, run_case
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.worker import Worker
from ort_roundtrip.triage.facts import outline_facts
from ort_roundtrip.triage.ledger import Entry, Ledger, read_pinned
from ort_roundtrip.triage.verdict import Judge, Verdict, finding_of, shows
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding, Outcome

NO_REFERENCE = "onnx.reference could not check the control"


@dataclass(frozen=True)
class Triage:
    runtimes: Runtimes
    ledger: Ledger = field(default_factory=Ledger)
    # Whether a regression fails the run, though it is a known bug.
    is_strict: bool = False
    # Workers that have run a case which may set off a known memory error.
    _spoiled: set[Worker] = field(default_factory=set)
    # The known bugs that the baseline runtime has been seen to have.
    _in_baseline: set[str] = field(default_factory=set)

    def outcome(self, case: Case, source: Source | None = None) -> Outcome:
        with self.verdict(case, source) as verdict:
            return verdict.outcome

    @contextmanager
    def verdict(
        self, case: Case, source: Source | None = None, observe: Observer = lambda record: None
    ) -> Iterator[Verdict]:
        """The files of its records last until the block ends."""
        both = (self.runtimes.runtime, self.runtimes.baseline)
        with ExitStack() as stack:
            was_spoiled = any(runtime.worker in self._spoiled for runtime in both)
            verdict = self._against_baseline(case, source, observe, stack)
            if was_spoiled and verdict.outcome.status == "failed":
                # A known memory error in an earlier case may be all that this is.
                self.stop_workers()
                verdict = self._against_baseline(case, source, observe, stack)
            self._note_spoiling(verdict.record)
            yield _summed_up(self._with_regressions(verdict))

    def stop_workers(self) -> None:
        self.runtimes.stop_workers()
        self._spoiled.clear()

    def baseline_lacks(self, failed: Record, finding: Finding) -> bool:
        """The baseline runtime gets past the step that failed, and shows no such failure."""
        if not self.runtimes.are_two:
            return False
        alone = self.runtimes.alone(self.runtimes.baseline)
        try:
            with run_case(failed.case, alone, failed.source) as record:
                is_past = record.is_complete or record.steps_begun > failed.steps_begun
                return is_past and not shows(record, finding)
        except InputError:
            return False

    def entry_of_other_releases(self, failed: Record) -> Entry | None:
        """The bug that a new failure would be, if the ledger listed it for this release."""
        with ExitStack() as stack:
            alike = Judge(self.ledger.in_every_release(), stack).explanations(failed)
        return self.ledger.get(alike[0].id) if alike else None

    def _against_baseline(
        self, case: Case, source: Source | None, observe: Observer, stack: ExitStack
    ) -> Verdict:
        def on(runtimes: Runtimes) -> Verdict:
            record = stack.enter_context(run_case(case, runtimes, source, observe))
            verdict = Judge(self.ledger, stack).verdict(record)
            if verdict.outcome.status == "failed" and verdict.failed and verdict.failed.refusal:
                raise verdict.failed.refusal
            return verdict

        if not self.runtimes.are_two:
            return on(self.runtimes)
        try:
            verdict = on(self.runtimes)
            theirs = self._of_the_baseline(verdict)
        except InputError as error:
            # If the fault lies with the model, the other runtime will say so too.
            theirs = Finding("control", "error", str(error).rpartition("ORT says:")[2].strip())
        if theirs is None:
            return verdict
        self._in_baseline.update(filter(None, [theirs.known]))
        alone = on(self.runtimes.alone(self.runtimes.runtime))
        if alone.outcome.unsupported:
            return alone
        return replace(alone, outcome=replace(alone.outcome, baseline_finding=theirs))

    def _of_the_baseline(self, verdict: Verdict) -> Finding | None:
        """What kept the baseline runtime from giving right outputs to judge by."""
        record, outcome = verdict.record, verdict.outcome
        known = [finding for finding, _ in verdict.known]
        if not record.steps_begun:
            failed = next(record.at_failures(), None)
            if failed:
                return next((each for each in known if not each.steps_begun), finding_of(failed))
            return Finding("control", "error", record.unsupported) if record.unsupported else None
        for each in known:
            entry = self.ledger.get(each.known)
            if entry and not entry.is_in(self.runtimes.runtime):
                return each
        is_behind = outcome.finding and not outcome.finding.steps_begun
        return outcome.finding if is_behind else None

    def _with_regressions(self, verdict: Verdict) -> Verdict:
        known = []
        for finding, failed in verdict.known:
            entry = self.ledger.get(finding.known)
            if self.runtimes.are_two and entry and self._is_regression(entry, failed, finding):
                finding = replace(finding, regression=True, enforced=self.is_strict)
                if verdict.outcome.status == "known":
                    outcome = replace(verdict.outcome, finding=finding)
                    verdict = replace(verdict, outcome=outcome, failed=failed)
            known.append((finding, failed))
        return replace(verdict, known=tuple(known))

    def _is_regression(self, entry: Entry, failed: Record, finding: Finding) -> bool:
        baseline = self.runtimes.baseline
        # That a memory error did not show proves nothing.
        if entry.id in self._in_baseline or (entry.is_unsteady and entry.is_in(baseline)):
            return False
        if not self.baseline_lacks(failed, finding):
            return False
        # One case can miss a bug by chance, such as the order of a hash table in another build.
        if entry.is_in(baseline) and entry.pinned_case.is_file():
            alone = Triage(self.runtimes.alone(baseline), Ledger((entry,)))
            with alone.verdict(read_pinned(entry.pinned_case)) as pinned:
                self._in_baseline.update(entry.id for _ in pinned.known)
        return entry.id not in self._in_baseline

    def _note_spoiling(self, record: Record) -> None:
        for runtime in (self.runtimes.runtime, self.runtimes.baseline)[: 1 + self.runtimes.are_two]:
            unsteady = [e for e in self.ledger.entries if e.is_unsteady and e.is_in(runtime)]
            if unsteady and runtime.worker not in self._spoiled:
                outline = frozenset(outline_facts(record.source.model))
                if any(entry.may_fit(record.case, outline) for entry in unsteady):
                    self._spoiled.add(runtime.worker)


def _summed_up(verdict: Verdict) -> Verdict:
    outcome, record = verdict.outcome, verdict.record
    first = outcome.finding and outcome.finding.known
    also = tuple(finding for finding, _ in verdict.known if finding.known != first)
    is_unchecked = record.source.is_generated and record.steps_begun and not record.reference
    unjudged = (*outcome.unjudged, *([NO_REFERENCE] if is_unchecked else []))
    return replace(verdict, outcome=replace(outcome, also=also, unjudged=unjudged))
