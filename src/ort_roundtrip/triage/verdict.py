"""Is a fault new, known, or only something that the runtime does not do?"""

from dataclasses import replace

from ort_roundtrip.engine.baseline import missing_kernel
from ort_roundtrip.engine.trip import Fault, Trip
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.triage.facts import facts_of
from ort_roundtrip.triage.ledger import Entry
from ort_roundtrip.values.outcome import Finding, Outcome


def outcome_of(trip: Trip, fault: Fault | WorkerFault) -> Outcome:
    # The scratch folder's name differs from run to run, and would hide that two messages agree.
    message = str(fault).replace(str(trip.root.parent), "<tmp>")
    facts = facts_of(trip, message)
    finding = Finding(trip.stage_name, fault.symptom, message, trip.steps_begun, facts)
    # A kernel that a later release brought is no fault. One that it dropped is.
    if trip.runtimes.runtime.version < trip.runtimes.baseline.version and (
        why := missing_kernel(message)
    ):
        return Outcome(unsupported=why)
    entry = _entry_for(trip, finding)
    if entry and entry.is_limit:
        return Outcome(unsupported=entry.title)
    return Outcome(replace(finding, known=entry.id if entry else None))


def _entry_for(trip: Trip, finding: Finding) -> Entry | None:
    runtimes = trip.runtimes
    readings = [(finding, runtimes.runtime.version)]
    if runtimes.baseline is not runtimes.runtime:
        # The runtime under test never ran the untouched model, so it meets those faults in a step.
        early = [replace(finding, stage=stage) for stage in ("control", "baseline")]
        readings += [(each, runtimes.runtime.version) for each in early]
        if finding.symptom in ("wrong-value", "wrong-shape"):
            # It may be the expected outputs that are wrong.
            readings += [(each, runtimes.baseline.version) for each in early]
    provider = runtimes.runtime.provider.name
    matches = (
        runtimes.ledger.match(trip.case, each, version, provider) for each, version in readings
    )
    return next(filter(None, matches), None)
