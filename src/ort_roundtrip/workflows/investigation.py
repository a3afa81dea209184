"""From a failing case to a finding that is grouped, shrunk, confirmed, diagnosed and bundled."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from ort_roundtrip.engine.record import Failure, Record
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.report.report import Row
from ort_roundtrip.stopping import is_stopping
from ort_roundtrip.storage.references import files_state
from ort_roundtrip.triage.causes import cause, signature, traits
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.experiments import changed_by
from ort_roundtrip.triage.explain import explain
from ort_roundtrip.triage.reduce.suspects import likely_passes
from ort_roundtrip.triage.shrink import shrink
from ort_roundtrip.triage.triage import Triage
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Mutant
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.workflows.findings import Findings

_SHRINK_SECONDS = 10.0
# A generated case takes milliseconds, so once it has hung this much is enough to call it hung.
_SHORT_TIMEOUT = 1.5
_GENERATED_EXPERIMENT_SECONDS, _MODEL_EXPERIMENT_SECONDS = 15, 120


@dataclass
class Lead:
    """One cause, and what is known of it."""

    finding: Finding
    # The features that the smallest case could not do without.
    trigger: frozenset[str]
    row: Row
    text: str
    # Of a user's model. The text holds only for as long as that is unchanged.
    files: object = None
    # For a mutant, what its smallest graph has.
    traits: frozenset[str] = frozenset()
    # Experiments on its passes, each of which cures it.
    cures: tuple[str, ...] = ()

    @property
    def signature(self) -> tuple[str, str]:
        return signature(self.finding)


class Investigator:
    def __init__(self, triage: Triage, findings: Findings) -> None:
        self._triage, self._findings = triage, findings
        self.leads: list[Lead] = []

    def investigate(
        self, case: Case, finding: Finding, origin: str, seconds: float | None = None
    ) -> Lead:
        """Count the finding into the lead that explains it, or open one. `seconds` is to shrink."""
        try:
            if lead := self.lead_for(case, finding, origin):
                lead.row["count"] += 1
                return lead
            smallest, is_smallest = case, None
            if origin != "pinned":
                smallest, is_smallest = self._shrunk(case, finding, seconds)
            self.leads.append(self._confirmed(smallest, is_smallest, case, finding, origin))
        except KeyboardInterrupt:
            self._keep_as_found(case, finding, origin)
            raise
        return self.leads[-1]

    def alike(self, finding: Finding, origin: str) -> list[Lead]:
        wanted = signature(finding), finding.known, origin
        return [e for e in self.leads if (e.signature, e.finding.known, e.row["origin"]) == wanted]

    def lead_for(self, case: Case, finding: Finding, origin: str) -> Lead | None:
        """A lead that names passes must cure the case. Any other goes by what its case needs."""
        features, marks = features_of(case, finding.steps_begun), traits(case, finding)
        # A mutant's error is told by its message and its cure, whatever operators surround it.
        goes_by_operators = not isinstance(case.model, Mutant)
        is_cured_by = cache(partial(self._is_cured, case, finding))

        def explains(lead: Lead) -> bool:
            if not finding.known and not lead.traits <= marks:
                return False
            if finding.known or not lead.finding.passes:
                return bool(finding.known) or lead.trigger <= features
            if goes_by_operators and not set(lead.finding.operators) <= set(finding.operators):
                return False
            return all(map(is_cured_by, lead.cures))

        files = files_state(case.model)
        current = (lead for lead in self.alike(finding, origin) if lead.files == files)
        return next(filter(explains, current), None)

    def _is_cured(self, case: Case, finding: Finding, cure: str) -> bool:
        cured = changed_by(case, [cure])
        return not _shows(self._patient_for(case, finding).outcome(cured), finding)

    def _cures_of(self, case: Case, finding: Finding) -> tuple[str, ...]:
        """Where two rewrites meet, either may be guilty. Another case must need both as well."""
        each = tuple(f"disable {name}" for name in finding.passes)
        may_differ = len(each) > 1 and not isinstance(case.model, ModelFile) and not is_stopping()
        if may_differ and self._is_cured(case, finding, each[0]):
            return each
        return (" ".join(["disable", *finding.passes]),) if each else ()

    def _patient_for(self, case: Case, finding: Finding) -> Triage:
        if finding.symptom != "hang" or isinstance(case.model, ModelFile):
            return self._triage
        return replace(
            self._triage, runtimes=replace(self._triage.runtimes, timeout=_SHORT_TIMEOUT)
        )

    def _shrunk(self, case: Case, finding: Finding, seconds: float | None) -> tuple[Case, bool]:
        """With whether that is as small as it gets."""
        triage = self._patient_for(case, finding)
        most = _SHRINK_SECONDS * (3 if finding.symptom == "hang" else 1)
        limit, started = most if seconds is None else min(most, seconds), time.monotonic()
        smallest = shrink(case, lambda other: _shows(triage.outcome(other), finding), limit)
        return smallest, time.monotonic() - started < limit

    def _confirmed(
        self, smallest: Case, is_smallest: bool | None, case: Case, finding: Finding, origin: str
    ) -> Lead:
        # If only the first case repeats, the shrinker was misled by an unsteady fault.
        for candidate in dict.fromkeys([smallest, case]):
            # Mutants bring findings by the hundred, so their scripts stand in for a fresh worker.
            is_warm = isinstance(case.model, Mutant)
            if not is_warm:
                self._triage.stop_workers()
            with self._triage.verdict(candidate) as again:
                repeats = _shows(again.outcome, finding)
                if not repeats and candidate != case:
                    continue
                if repeats and again.failed and again.outcome.finding:
                    failed, seen = (
                        again.failed,
                        self._diagnosed(again.failed, again.outcome.finding),
                    )
                else:
                    stand_in = Failure(finding.symptom, finding.message)
                    failed, seen = again.record.with_failures(stand_in), finding
                row = self._count(failed.case, seen, origin)
                if row["bundle"] is None:
                    row["shrunk"] = is_smallest if candidate == smallest else None
                    is_explained = repeats and not is_stopping()
                    clues = explain(failed) if is_explained else ()
                    releases = list(self._releases(failed, seen)) if is_explained else ()
                    self._findings.bundle(row, failed, seen, repeats, clues, releases)
                    if is_warm and repeats and not row["script_fails"]:
                        self._triage.stop_workers()
                        if not _shows(self._triage.outcome(candidate), finding):
                            self._findings.bundle(row, failed, seen, repeats=False)
                break
        trigger = frozenset(features_of(failed.case, seen.steps_begun, without_defaults=True))
        story = self._findings.story(failed.case, seen, row)
        marks, cures = traits(failed.case, seen), self._cures_of(failed.case, seen)
        return Lead(seen, trigger, row, story, files_state(case.model), marks, cures)

    def _count(self, case: Case, finding: Finding, origin: str) -> Row:
        # Each of a user's models gets a finding, and a bundle, of its own.
        whose = [case.model.path] if isinstance(case.model, ModelFile) and origin == "model" else []
        identity = repr((origin, cause(case, finding), *whose)).encode()
        return self._findings.count(finding, origin, hashlib.sha256(identity).hexdigest()[:8])

    def _keep_as_found(self, case: Case, finding: Finding, origin: str) -> None:
        """After Ctrl-C. The row comes first, as there may be no time for its bundle."""
        row = self._count(case, finding, origin)
        with self._triage.verdict(case) as again:
            if row["bundle"] is None and again.failed and _shows(again.outcome, finding):
                self._findings.bundle(row, again.failed, finding)

    def _diagnosed(self, failed: Record, finding: Finding) -> Finding:
        if finding.known or is_stopping():
            return finding
        regression = self._triage.baseline_lacks(failed, finding)
        patient = self._patient_for(failed.case, finding).runtimes.timeout
        failed = replace(failed, runtimes=replace(failed.runtimes, timeout=patient))
        is_generated = failed.source.is_generated
        seconds = _GENERATED_EXPERIMENT_SECONDS if is_generated else _MODEL_EXPERIMENT_SECONDS
        likely = () if is_generated else likely_passes(failed, finding, seconds)
        return replace(diagnosed(failed, finding, seconds, likely), regression=regression)

    def _releases(self, failed: Record, finding: Finding) -> Iterator[str]:
        triage, runtimes = self._triage, self._triage.runtimes
        if finding.regression:
            yield f"It is a regression: the baseline, {runtimes.baseline}, does not have it."
        entry = triage.ledger.get(finding.known) or triage.entry_of_other_releases(failed)
        if entry and not finding.known:
            yield f"It has the facts and the cure of the bug {entry.id}: {entry.title}."
        if entry:
            yield f"The ledger lists that bug for {entry.release_range}."


def _shows(outcome: Outcome, finding: Finding) -> bool:
    seen = outcome.finding
    if seen is None or not seen.fails:
        return False
    return seen.known == finding.known and signature(seen) == signature(finding)
