"""The verdict on a case: is it worse than on the baseline runtime, and does the ledger know why?"""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from ort_roundtrip.checks.costs import UNMEASURABLE, measure
from ort_roundtrip.checks.run import Observer, gets_past, run_case
from ort_roundtrip.checks.validity import had_no_answer
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.run import stored_case
from ort_roundtrip.engine.source import Source, source_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.measure.timer import Terms
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.triage.changes import changed_on_purpose
from ort_roundtrip.triage.facts import outline_facts
from ort_roundtrip.triage.known import Explainer, Fault, at_same_fault, operators_of
from ort_roundtrip.triage.ledger import Entry, Ledger
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import COST, OPTIMIZED, Cost, Finding, Outcome

NO_REFERENCE = "onnx.reference has not confirmed the unoptimized answers"
NO_EVIDENCE = "a failure that did not repeat is no evidence against the runtime"
_PRECEDENCE = ("failed", "known", "old", "unsupported")
# With each, a kernel that reads memory which nobody wrote answers otherwise.
FILLERS = (0x55, 0xAA)
# After so many, the run is red beyond doubt, and a fresh worker for each would only take time.
_MOST_CONFIRMED_AFRESH = 25

Standing = Literal["regression", "old", "unsteady"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    record: Record
    # The record at the outcome's finding. For a fault behind a known one, it is the cured case's.
    failed: Record | None = None
    faults: tuple[Fault, ...] = ()

    @property
    def known(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.finding.known and not fault.excuse]


@dataclass(frozen=True)
class Triage:
    runtimes: Runtimes
    ledger: Ledger = field(default_factory=Ledger)
    # Whether a regression fails the run, though the ledger has an entry for it.
    is_strict: bool = False
    # The share by which a steady run may be slower.
    margin: float = 0.05
    # Whether a regression must repeat. While a case is shrunk, one run of each side will do.
    insists: bool = True
    # Workers that have run a case which may set off a known memory error.
    _spoiled: set[Worker] = field(default_factory=set)
    # The kinds of regression that have shown in fresh workers.
    _confirmed: set[Hashable] = field(default_factory=set)

    def outcome(self, case: Case, source: Source | None = None) -> Outcome:
        with self.verdict(case, source) as verdict:
            return verdict.outcome

    @contextmanager
    def verdict(
        self, case: Case, source: Source | None = None, observe: Observer = lambda record: None
    ) -> Iterator[Verdict]:
        """Run the case and judge it. The files of its records last until the block ends."""
        source = source or source_of(case, self.runtimes.newest_opset)
        if self._spoiled and source.oracle.is_users:
            self.stop_workers()
        with ExitStack() as stack:

            def judged() -> Verdict:
                return self.judge(
                    stack.enter_context(run_case(case, self.runtimes, source, observe)), stack
                )

            was_spoiled, verdict = bool(self._spoiled), judged()
            if was_spoiled and verdict.outcome.status == "failed":
                # A known memory error in an earlier case may be all that this is.
                self.stop_workers()
                verdict = judged()
            self._note_spoiling(verdict.record)
            yield verdict

    def judge(self, record: Record, stack: ExitStack) -> Verdict:
        explainer, faults = Explainer(self.ledger, stack), list[Fault]()
        for fault in explainer.faults(record):
            if record.oracle.is_generated and (change := changed_on_purpose(fault.record)):
                faults.append(fault._replace(excuse=change))
                continue
            standing = self._standing(fault) if record.runtimes.are_two else None
            if standing == "regression" and fault.record.failure.excuse:
                fault = explainer.explain(fault.record)[0]
                standing = "old" if self._may_hide_on_the_baseline(fault) else standing
            faults.append(self._with_standing(fault, standing))
        verdict = _summed_up(record, faults)
        finding, failed = verdict.outcome.finding, verdict.failed
        if (
            failed
            and finding
            and finding.fails
            and not finding.regression
            and failed.failure.refusal
        ):
            raise failed.failure.refusal
        return verdict

    def stop_workers(self) -> None:
        self.runtimes.stop_workers()
        self._spoiled.clear()

    def entry_of_other_releases(self, failed: Record) -> Entry | None:
        """Return the bug that a new failure would be, if the ledger listed it for this release."""
        with ExitStack() as stack:
            alike = Explainer(self.ledger.in_every_release(), stack).explanations(failed)
        return self.ledger.get(alike[0].id) if alike else None

    def _with_standing(self, fault: Fault, standing: Standing | None) -> Fault:
        finding = fault.finding
        if standing == "regression":
            enforced = self.is_strict and finding.known is not None
            finding = replace(finding, regression=True, enforced=enforced)
            return Fault(finding, fault.record, "" if self.is_strict else fault.excuse)
        if standing is None or fault.record.oracle.is_users:
            return fault
        if standing == "unsteady" and not finding.known:
            return fault._replace(excuse=fault.excuse or NO_EVIDENCE)
        return fault._replace(finding=replace(finding, old=True))

    def _standing(self, fault: Fault) -> Standing:
        """Run the very same case on the baseline runtime."""
        failed, finding = fault.record, fault.finding
        if finding.cost:
            return self._standing_of_cost(failed, finding.cost)
        if self._may_hide_on_the_baseline(fault):
            return "old"
        if failed.failure.is_shared or not self._baseline_is_right(failed):
            return "old"
        kind = finding.signature, finding.stage, finding.operators
        is_new = kind not in self._confirmed and len(self._confirmed) < _MOST_CONFIRMED_AFRESH
        is_quick = finding.symptom != "hang" and failed.oracle.is_generated
        for filler in (*FILLERS * is_quick, *[0] * is_new) if self.insists else ():
            if not filler:
                self.stop_workers()
            with self.filling_new_memory(filler):
                if not self._baseline_is_right(failed):
                    return "old"
                with run_case(
                    failed.case, self.runtimes, failed.source, stages=len(failed.steps)
                ) as again:
                    if not at_same_fault(again, finding):
                        return "unsteady"
            self._confirmed.update([kind] * (not filler))
        return "regression"

    def _may_hide_on_the_baseline(self, fault: Fault) -> bool:
        """That a known memory error of the baseline's does not show there proves nothing."""
        entry = self.ledger.get(fault.finding.known)
        return bool(entry and entry.is_unsteady and entry.is_in(self.runtimes.baseline))

    def _baseline_is_right(self, failed: Record) -> bool:
        alone = self.runtimes.alone(self.runtimes.baseline)
        with (
            suppress(InputError),
            run_case(failed.case, alone, failed.source, stages=len(failed.steps)) as theirs,
        ):
            # A runtime may come to refuse a graph that never had a meaning.
            return gets_past(theirs, failed) and not (
                failed.failure.excuse and had_no_answer(theirs)
            )
        return False

    def _standing_of_cost(self, failed: Record, cost: Cost) -> Standing:
        if cost.against == "runtime":
            return "regression"
        alone = self.runtimes.alone(self.runtimes.baseline)
        terms = Terms(self.margin, is_sweep=failed.last.name == COST)
        with suppress(*UNMEASURABLE), stored_case(failed.case, alone, failed.source) as theirs:
            measured = measure(theirs, "step", terms, (cost.metric,))
            if measured.verdict(cost.metric) in ("same", "faster"):
                return "regression"
        return "old"

    @contextmanager
    def filling_new_memory(self, filler: int) -> Iterator[None]:
        def fill(byte: int) -> None:
            for runtime in self.runtimes.each:
                if byte or runtime.worker.is_running:
                    with suppress(WorkerFault):
                        runtime.worker.call(f"fill_new_memory({byte})", self.runtimes.trial_timeout)

        fill(filler)
        try:
            yield
        finally:
            fill(0)

    def _note_spoiling(self, record: Record) -> None:
        for runtime in self.runtimes.each:
            unsteady = [e for e in self.ledger.entries if e.is_unsteady and e.is_in(runtime)]
            if unsteady and runtime.worker not in self._spoiled:
                outline = frozenset(outline_facts(record.source.model))
                if any(entry.may_fit(record.case, outline) for entry in unsteady):
                    self._spoiled.add(runtime.worker)


def _summed_up(record: Record, faults: list[Fault]) -> Verdict:
    def rank(fault: Fault) -> tuple[int, bool]:
        status = "unsupported" if fault.excuse else Outcome(fault.finding).status
        return _PRECEDENCE.index(status), not fault.finding.regression

    worst, excuses = min(faults, key=rank, default=None), [f.excuse for f in faults if f.excuse]
    finding = worst.finding if worst and not worst.excuse else None
    # A limit that only kept one audit from judging has stopped nothing.
    is_stopped = not finding and not record.is_complete
    unsupported = next(iter(excuses), record.unsupported) if is_stopped else None
    others = {f.finding.known or f.finding.signature: f.finding for f in faults if not f.excuse}
    if finding:
        del others[finding.known or finding.signature]
    unjudged = [*record.unjudged, *(each for each in excuses if each != unsupported)]
    if record.oracle.scales is not None and record.steps_begun and not record.has_reference:
        unjudged.append(NO_REFERENCE)
    theirs, operators = None, operators_of(record.source.model)
    if failure := record.baseline_failure:
        theirs = Finding(OPTIMIZED, failure.symptom, failure.message, operators=operators)
    outcome = Outcome(
        finding,
        unsupported,
        record.behaviour.warnings,
        tuple(each for each in others.values() if each.known or each.old),
        theirs,
        tuple(unjudged),
    )
    return Verdict(outcome, record, worst.record if worst and finding else None, tuple(faults))


def as_failing(finding: Finding) -> Finding:
    """Return the finding as one that fails the run, whether it is known or old."""
    return replace(finding, old=False, enforced=finding.known is not None)
