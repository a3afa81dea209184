"""Is a failure new, known, or only something that the runtime does not do?"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ort_roundtrip.engine.record import BASELINE, CONTROL, Record
from ort_roundtrip.engine.run import run_case
from ort_roundtrip.engine.steps.baseline import missing_kernel
from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.triage.causes import signature
from ort_roundtrip.triage.experiments import changed_by
from ort_roundtrip.triage.facts import facts_of
from ort_roundtrip.triage.file_facts import file_facts
from ort_roundtrip.triage.ledger import Entry, Ledger
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding, Outcome

_PRECEDENCE = ("failed", "known", "unsupported", "passed")
_SILENT = ("wrong-value", "wrong-shape")


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    record: Record
    # The record at the finding. For a fault behind a known one, it is that of the cured case.
    failed: Record | None = None
    # Each known bug that was met, with the record at it.
    known: tuple[tuple[Finding, Record], ...] = ()


def finding_of(failed: Record) -> Finding:
    # The scratch folder's name differs from run to run, and would hide that two messages agree.
    message = failed.failure.message.replace(str(failed.root.parent), "<tmp>")
    symptom, facts = failed.failure.symptom, file_facts(failed, message)
    nodes = (node for body in bodies(failed.source.model) for node in body.node)
    operators = failed.failure.operators or tuple(sorted({n.op_type for n in nodes} - {"Constant"}))
    return Finding(
        failed.last.name, symptom, message, failed.steps_begun, facts, operators=operators
    )


def shows(record: Record, finding: Finding) -> bool:
    alike = (f for f in record.at_failures() if f.failure.symptom == finding.symptom)
    return any(signature(finding_of(failed)) == signature(finding) for failed in alike)


class Judge:
    """For one case and its cured forms, whose records stay open on `stack`."""

    def __init__(self, ledger: Ledger, stack: ExitStack) -> None:
        self._ledger, self._stack = ledger, stack
        self._cured: dict[Case, Verdict | None] = {}

    def verdict(self, record: Record) -> Verdict:
        """Each failure needs its own explanation, and a new one comes before a known one."""
        ending = Outcome(unsupported=record.unsupported)
        verdicts = [*map(self._explain, record.at_failures()), Verdict(ending, record)]
        worst = min(verdicts, key=lambda each: _PRECEDENCE.index(each.outcome.status))
        known = {
            finding.known: (finding, at) for each in verdicts[::-1] for finding, at in each.known
        }
        outcome = replace(worst.outcome, warnings=record.behaviour.warnings)
        if outcome.unsupported and record.is_complete:
            # The limit kept one audit from judging, and stopped nothing.
            outcome = replace(outcome, unsupported=None, unjudged=(outcome.unsupported,))
        return Verdict(outcome, record, worst.failed, tuple(known.values()))

    def explanations(self, failed: Record) -> list[Entry]:
        """Every entry that explains the failure by itself. There should be one at most."""
        finding = finding_of(failed)
        return [
            entry
            for entry in self._suspects(failed, finding)
            if not entry.cure
            or ((after := self._after(failed, entry)) and not shows(after.record, finding))
        ]

    def _explain(self, failed: Record) -> Verdict:
        finding, runtimes = finding_of(failed), failed.runtimes
        # A kernel that a later release brought is no fault. One that it dropped is.
        is_older = runtimes.runtime.version < runtimes.baseline.version
        if is_older and (why := missing_kernel(finding.message)):
            return Verdict(Outcome(unsupported=why), failed)
        in_part = None
        for entry in self._suspects(failed, finding):
            if not entry.cure:
                return _explained(entry, finding, failed, Verdict(Outcome(), failed))
            if (after := self._after(failed, entry)) is None:
                continue
            if not shows(after.record, finding):
                if not self._needs_data_file(failed, finding, entry):
                    return _explained(entry, finding, failed, after)
            elif after.outcome.status != "failed":
                # What is left of the failure is another known bug's, with the same symptom.
                in_part = in_part or _explained(entry, finding, failed, after)
        return in_part or Verdict(Outcome(finding), failed, failed)

    def _suspects(self, failed: Record, finding: Finding) -> Iterator[Entry]:
        runtimes = failed.runtimes
        readings = [(finding, runtimes.runtime if failed.last.step else runtimes.baseline)]
        if runtimes.are_two and failed.last.step:
            # The runtime under test never ran the untouched model, so it meets those faults here.
            early = [replace(finding, stage=stage) for stage in (CONTROL, BASELINE)]
            readings += [(each, runtimes.runtime) for each in early]
            if finding.symptom in _SILENT:
                # It may be the expected outputs that are wrong.
                readings += [(each, runtimes.baseline) for each in early]
        alike = {
            entry.id: entry
            for reading, runtime in readings
            for entry in self._ledger.entries
            if entry.looks_like(reading) and entry.is_in(runtime)
        }
        facts = facts_of(failed, finding.facts) if alike else frozenset()
        return (entry for entry in alike.values() if entry.fits(failed.case, finding, facts))

    def _after(self, failed: Record, entry: Entry) -> Verdict | None:
        """The cured case, tested to its end. None if the cure does not apply."""
        cured = changed_by(failed.case, entry.cure)
        if cured != failed.case and cured not in self._cured:
            if entry.is_unsteady:
                failed.runtimes.stop_workers()
            try:
                running = run_case(cured, failed.runtimes, failed.source)
                self._cured[cured] = self.verdict(self._stack.enter_context(running))
            except InputError:
                self._cured[cured] = None
        return None if cured == failed.case else self._cured[cured]

    def _needs_data_file(self, failed: Record, finding: Finding, entry: Entry) -> bool:
        """A cure may take the data file away by chance, and with it a fault of the storage."""
        is_of_storage = any("external" in f or "prepacks" in f for g in entry.facts for f in g)
        if is_of_storage or entry.is_unsteady or finding.symptom != "wrong-value":
            return False
        if not failed.last.step or "external" not in finding.facts:
            return False
        after = self._after(failed, replace(entry, cure=("inline-weights",)))
        return after is not None and after.record.is_complete


def _explained(entry: Entry, finding: Finding, failed: Record, after: Verdict) -> Verdict:
    """`after` is the verdict on the cured case, whose own new fault comes first."""
    known = replace(finding, known=entry.id, passes=_passes_of(entry, failed))
    met = after.known if entry.is_limit else (*after.known, (known, failed))
    if after.outcome.status == "failed":
        return Verdict(after.outcome, failed, after.failed, met)
    if entry.is_limit:
        return Verdict(Outcome(unsupported=entry.title), failed, None, met)
    return Verdict(Outcome(known), failed, failed, met)


def _passes_of(entry: Entry, failed: Record) -> tuple[str, ...]:
    """A cure may list the names that one pass has had."""
    named = [
        name for cure, *names in map(str.split, entry.cure) if cure == "disable" for name in names
    ]
    return tuple([name for name in named if name in failed.passes] or named)
