"""Match a record's failures to the ledger. An entry explains one only if its cure removes it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import onnx

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.triage.experiments import changed_by
from ort_roundtrip.triage.facts import facts_of
from ort_roundtrip.triage.file_facts import file_facts
from ort_roundtrip.triage.ledger import Entry, Ledger
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import CONTROL, Finding


class Fault(NamedTuple):
    finding: Finding
    # The record at the failure. For a fault behind a known one, it is that of the cured case.
    record: Record
    # Why the case is only unsupported: a limit's title, or the failure's own excuse.
    excuse: str = ""

    @property
    def is_new(self) -> bool:
        return not self.excuse and not self.finding.known


def finding_of(failed: Record) -> Finding:
    failure = failed.failure
    # The scratch folder's name differs from run to run, and would hide that two messages agree.
    message = failure.message.replace(str(failed.root.parent), "<tmp>")
    return Finding(
        failed.last.name,
        failure.symptom,
        message,
        failed.steps_begun,
        file_facts(failed, message),
        passes=failure.passes,
        operators=failure.operators or operators_of(failed.source.model),
        cost=failure.cost,
    )


def operators_of(model: onnx.ModelProto) -> tuple[str, ...]:
    return tuple(
        sorted({node.op_type for body in bodies(model) for node in body.node} - {"Constant"})
    )


def at_same_fault(record: Record, finding: Finding) -> Record | None:
    """Return the record at its failure that has the finding's signature, if it has one."""
    alike = (each for each in record.at_failures() if each.failure.symptom == finding.symptom)
    return next((each for each in alike if finding_of(each).signature == finding.signature), None)


class Explainer:
    """Explains the failures of one case. The records of its cured forms stay open on `stack`."""

    def __init__(self, ledger: Ledger, stack: ExitStack) -> None:
        self._ledger, self._stack = ledger, stack
        self._cured: dict[Case, Record | None] = {}
        self._behind: dict[Case, list[Fault]] = {}

    def faults(self, record: Record) -> list[Fault]:
        """Return a fault for each failure, followed by those that its cure brings to light."""
        found: list[Fault] = []
        for failed in record.at_failures():
            excuse = failed.failure.excuse
            found += [Fault(finding_of(failed), failed, excuse)] if excuse else self.explain(failed)
        return found

    def explanations(self, failed: Record) -> list[Entry]:
        """Return every entry that explains the failure by itself. There should be one at most."""
        finding = finding_of(failed)
        return [
            entry
            for entry in self._suspects(failed, finding)
            if not entry.cure
            or ((cured := self._after(failed, entry.cure)) and not _shows(cured, failed, finding))
        ]

    def explain(self, failed: Record) -> list[Fault]:
        finding, in_part = finding_of(failed), None
        if finding.cost:
            entry = self._ledger.known_cost(failed.case, finding.cost, failed.runtimes)
            return [_explained(entry, finding, failed) if entry else Fault(finding, failed)]
        for entry in self._suspects(failed, finding):
            if not entry.cure:
                return [_explained(entry, finding, failed)]
            if entry.is_unsteady:
                failed.runtimes.stop_workers()
            if (cured := self._after(failed, entry.cure)) is None:
                continue
            if cured.case not in self._behind:
                self._behind[cured.case] = [each for each in self.faults(cured) if not each.excuse]
            faults = [_explained(entry, finding, failed), *self._behind[cured.case]]
            if not _shows(cured, failed, finding):
                if not self._needs_data_file(failed, finding, entry):
                    return faults
            elif not any(each.is_new for each in faults):
                # What is left of the failure is another known bug's, with the same symptom.
                in_part = in_part or faults
        return in_part or [Fault(finding, failed)]

    def _suspects(self, failed: Record, finding: Finding) -> Iterator[Entry]:
        readings = [finding]
        if failed.failure.basis == "baseline":
            # Without a baseline, a wrong kernel shows in the control.
            readings.append(replace(finding, stage=CONTROL))
        alike = [
            entry
            for entry in self._ledger.entries
            if any(map(entry.looks_like, readings)) and entry.is_in(failed.runtime)
        ]
        # Memory errors go first, since any other cure may change their symptom by chance.
        alike.sort(key=lambda entry: not entry.is_unsteady)
        facts = facts_of(failed, finding.facts) if alike else frozenset()
        return (entry for entry in alike if entry.fits(failed.case, finding, facts))

    def _after(self, failed: Record, cure: Sequence[str]) -> Record | None:
        """Return the record of the cured case, or None if the cure does not apply."""
        cured = changed_by(failed.case, cure)
        if cured != failed.case and cured not in self._cured:
            self._cured[cured] = None
            with suppress(InputError):
                running = run_case(cured, failed.runtimes, failed.source)
                self._cured[cured] = self._stack.enter_context(running)
        return None if cured == failed.case else self._cured[cured]

    def _needs_data_file(self, failed: Record, finding: Finding, entry: Entry) -> bool:
        """A cure may take the data file away by chance, and with it a fault of the storage."""
        is_of_storage = any("external" in f or "prepacks" in f for g in entry.facts for f in g)
        if is_of_storage or entry.is_unsteady or finding.symptom != "wrong-value":
            return False
        if not failed.last.step or "external" not in finding.facts:
            return False
        inline = self._after(failed, ("inline-weights",))
        return inline is not None and inline.is_complete


def _shows(cured: Record, failed: Record, finding: Finding) -> bool:
    """Return whether a failure outlasts a cure. An excuse that it had before is no cure."""
    again = at_same_fault(cured, finding)
    return again is not None and again.failure.excuse in ("", failed.failure.excuse)


def _explained(entry: Entry, finding: Finding, failed: Record) -> Fault:
    passes = tuple([name for name in entry.passes if name in failed.passes] or entry.passes)
    known = replace(finding, known=entry.id, passes=passes or finding.passes)
    return Fault(known, failed, entry.title if entry.is_limit else "")
