"""From a failing case to a finding that is grouped, shrunk, confirmed and bundled."""

import hashlib
from dataclasses import dataclass, replace

from ort_roundtrip.engine.run import attempt, run_case
from ort_roundtrip.engine.trip import Runtimes
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.report.report import Row
from ort_roundtrip.triage.causes import cause, signature
from ort_roundtrip.triage.explain import explain
from ort_roundtrip.triage.shrink import shrink
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Recipe
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.workflows.findings import Filer

_SHRINK_SECONDS = 10.0
# A generated case takes milliseconds, so while shrinking this much is enough to call it hung.
_SHRINK_TIMEOUT = 1.5


@dataclass
class Lead:
    """One cause, and what is known of it."""

    signature: tuple[str, str]
    # The features that the smallest case could not do without.
    trigger: frozenset[str]
    row: Row
    text: str


class Investigator:
    def __init__(self, runtimes: Runtimes, filer: Filer) -> None:
        self._runtimes, self._filer = runtimes, filer
        self.leads: list[Lead] = []

    def investigate(
        self, case: Case, finding: Finding, origin: str, seconds: float | None = None
    ) -> Lead:
        """Count the finding into the lead that explains it, or open one. `seconds` is to shrink."""
        lead = self.lead_for(case, finding, origin)
        if lead:
            lead.row["count"] += 1
            return lead
        try:
            smallest = case if origin == "pinned" else self._shrunk(case, finding, seconds)
            self.leads.append(self._confirmed(smallest, case, finding, origin))
        except KeyboardInterrupt:
            # Kept as it was found, rather than lost.
            self.leads.append(self._confirmed(case, case, finding, origin))
            raise
        return self.leads[-1]

    def alike(self, finding: Finding, origin: str) -> list[Lead]:
        wanted = signature(finding)
        return [
            each for each in self.leads if (each.signature, each.row["origin"]) == (wanted, origin)
        ]

    def lead_for(self, case: Case, finding: Finding, origin: str) -> Lead | None:
        features = features_of(case, finding.steps_begun)
        return next(
            (lead for lead in self.alike(finding, origin) if lead.trigger <= features), None
        )

    def _confirmed(self, smallest: Case, case: Case, finding: Finding, origin: str) -> Lead:
        # If only the first case repeats, the shrinker was misled by an unsteady fault.
        for candidate in dict.fromkeys([smallest, case]):
            self._runtimes.stop_workers()
            with attempt(candidate, self._runtimes) as again:
                repeats = _shows(again.outcome, finding)
                if repeats or candidate == case:
                    seen = again.outcome.finding if repeats and again.outcome.finding else finding
                    identity = repr((origin, cause(candidate, seen))).encode()
                    row = self._filer.count(seen, origin, hashlib.sha256(identity).hexdigest()[:8])
                    if row["bundle"] is None:
                        clues = explain(again.trip, seen) if repeats else ()
                        self._filer.bundle(row, again, seen, repeats, clues)
                    break
        trigger = frozenset(features_of(candidate, seen.steps_begun, without_defaults=True))
        return Lead(signature(seen), trigger, row, self._filer.story(candidate, seen, row))

    def _shrunk(self, case: Case, finding: Finding, seconds: float | None) -> Case:
        runtimes, most = self._runtimes, _SHRINK_SECONDS
        if finding.symptom == "hang" and isinstance(case.model, Recipe):
            runtimes, most = replace(runtimes, timeout=_SHRINK_TIMEOUT), 3 * most
        limit = most if seconds is None else min(most, seconds)
        return shrink(case, lambda other: _shows(run_case(other, runtimes), finding), limit)


def _shows(outcome: Outcome, finding: Finding) -> bool:
    seen = outcome.finding
    return seen is not None and not seen.known and signature(seen) == signature(finding)
