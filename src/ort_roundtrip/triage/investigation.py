"""Follow a failing case up: group it, shrink it, confirm it, diagnose it and file it."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ort_roundtrip.engine.record import Failure, Record
from ort_roundtrip.generate.features import features_of
from ort_roundtrip.report.wording import finding_text
from ort_roundtrip.stopping import is_stopping
from ort_roundtrip.storage.references import files_state
from ort_roundtrip.triage.causes import FailureGroup, cause, is_same_fault, rough_cause, traits
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.experiments import changed_by
from ort_roundtrip.triage.explain import explain
from ort_roundtrip.triage.findings import Findings
from ort_roundtrip.triage.reduce.suspects import likely_passes
from ort_roundtrip.triage.shrink import shrink
from ort_roundtrip.triage.verdict import Triage
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Mutant
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.rows import Origin

# What one process of a gate may spend on following up. The rest is reported as it was found.
FOLLOW_UP_SECONDS = 45.0
_SHRINK_SECONDS = 10.0
# A generated case takes milliseconds, so once it has hung this much is enough to call it hung.
_SHORT_TIMEOUT = 1.5
_GENERATED_EXPERIMENT_SECONDS, _MODEL_EXPERIMENT_SECONDS = 15, 120
_ENOUGH_CASES = 8


class Investigator:
    def __init__(self, triage: Triage, findings: Findings) -> None:
        self._triage, self._findings = triage, findings
        self.groups: list[FailureGroup] = []
        self.seconds_left = FOLLOW_UP_SECONDS

    def investigate(
        self, case: Case, finding: Finding, origin: Origin, seconds: float | None = None
    ) -> FailureGroup:
        """Count the finding into the group that explains it, or open one.

        A search gives the `seconds` to shrink it for, and keeps a budget of its own.
        """
        started, is_budgeted = time.monotonic(), seconds is None and origin == "generated"
        try:
            if group := self.group_for(case, finding, origin):
                group.filed.row.count += 1
            elif is_budgeted and self.seconds_left <= 0:
                self.groups.append(group := self._as_found(case, finding, origin))
            else:
                self.groups.append(group := self._followed_up(case, finding, origin, seconds))
        except KeyboardInterrupt:
            self._as_found(case, finding, origin)
            raise
        self.seconds_left -= is_budgeted * (time.monotonic() - started)
        return group

    def has_enough_of(self, operators: Collection[str]) -> bool:
        """Return whether a suspect with these operators would only add to a well-known failure."""
        failing = (group for group in self.groups if group.finding.fails)
        least = _ENOUGH_CASES if self.seconds_left > 0 else 1
        return any(
            group.filed.row.count >= least and {*group.finding.operators} <= {*operators}
            for group in failing
        )

    def alike(self, finding: Finding, origin: Origin) -> list[FailureGroup]:
        return [
            group
            for group in self.groups
            if (group.filed.row.origin, group.finding.old) == (origin, finding.old)
            and is_same_fault(finding, group.finding)
        ]

    def group_for(self, case: Case, finding: Finding, origin: Origin) -> FailureGroup | None:
        is_cured_by, files = cache(partial(self._is_cured, case, finding)), files_state(case.model)
        current = (group for group in self.alike(finding, origin) if group.files == files)
        return next((each for each in current if each.explains(case, finding, is_cured_by)), None)

    def _quick(self, case: Case, finding: Finding) -> Triage:
        triage = replace(self._triage, insists=False)
        if finding.symptom != "hang" or isinstance(case.model, ModelFile):
            return triage
        return replace(triage, runtimes=replace(triage.runtimes, timeout=_SHORT_TIMEOUT))

    def _still_fails(self, finding: Finding, case: Case) -> bool:
        return is_same_fault(self._quick(case, finding).outcome(case).finding, finding)

    def _is_cured(self, case: Case, finding: Finding, cure: str) -> bool:
        return not self._still_fails(finding, changed_by(case, [cure]))

    def _followed_up(
        self, case: Case, finding: Finding, origin: Origin, seconds: float | None
    ) -> FailureGroup:
        smallest, is_smallest = case, None
        if origin != "pinned":
            most = _SHRINK_SECONDS * (3 if finding.symptom == "hang" else 1)
            limit, started = most if seconds is None else min(most, seconds), time.monotonic()
            smallest = shrink(case, partial(self._still_fails, finding), limit)
            is_smallest = time.monotonic() - started < limit
        # A search meets mutants' faults by the hundred, so there a script stands in for a fresh
        # worker. A regression has shown in one already.
        is_warm = isinstance(case.model, Mutant) and seconds is not None
        # If only the first case repeats, the shrinker was misled by an unsteady fault.
        for candidate in dict.fromkeys([smallest, case]):
            if not is_warm and not finding.regression:
                self._triage.stop_workers()
            with self._triage.verdict(candidate) as again:
                seen, failed = again.outcome.finding, again.failed
                shrunk = is_smallest if candidate == smallest else None
                if seen and failed and is_same_fault(seen, finding):
                    seen = self._diagnosed(
                        failed, replace(seen, old=finding.old, enforced=finding.enforced)
                    )
                    clues = () if is_stopping() else self._clues(failed, seen)
                    repeats = None if is_warm else True
                    return self._group(
                        failed, seen, origin, clues=clues, repeats=repeats, shrunk=shrunk
                    )
                if candidate == case:
                    failed = again.record.with_failures(Failure(finding.symptom, finding.message))
                    return self._group(failed, finding, origin, repeats=False, shrunk=shrunk)
        raise AssertionError("the last candidate is the case itself")

    def _as_found(self, case: Case, finding: Finding, origin: Origin) -> FailureGroup:
        """File a failure with no follow-up. The row comes first, as Ctrl-C may leave no time."""
        key = origin, rough_cause(case, finding)
        filed = self._findings.file(finding, origin, key)
        with self._quick(case, finding).verdict(case) as again:
            if again.failed and is_same_fault(again.outcome.finding, finding):
                filed.row.count -= 1
                filed = self._findings.file(
                    finding,
                    origin,
                    key,
                    again.failed,
                    repeats=None,
                    shrunk=False,
                    runs_script=False,
                )
        filed = filed._replace(story=filed.story or finding_text(case, finding))
        return FailureGroup(finding, filed, frozenset(features_of(case, finding.steps_begun, True)))

    def _group(self, failed: Record, finding: Finding, origin: Origin, **how: Any) -> FailureGroup:
        case = failed.case
        # Each of a user's models gets a finding, and a bundle, of its own.
        whose = case.model.path if isinstance(case.model, ModelFile) and origin == "model" else ""
        key = origin, cause(case, finding), whose, finding.old
        return FailureGroup(
            finding,
            self._findings.file(finding, origin, key, failed, **how),
            frozenset(features_of(case, finding.steps_begun, without_defaults=True)),
            traits(case, finding),
            self._cures_of(case, finding),
            files_state(case.model),
        )

    def _cures_of(self, case: Case, finding: Finding) -> tuple[str, ...]:
        """Where two rewrites meet, either may be guilty. Another case must need both as well."""
        each = tuple(f"disable {name}" for name in finding.passes)
        may_differ = len(each) > 1 and not isinstance(case.model, ModelFile) and not is_stopping()
        if may_differ and self._is_cured(case, finding, each[0]):
            return each
        return (" ".join(["disable", *finding.passes]),) if each else ()

    def _diagnosed(self, failed: Record, finding: Finding) -> Finding:
        if finding.known or finding.passes or is_stopping():
            return finding
        timeout = self._quick(failed.case, finding).runtimes.timeout
        failed = replace(failed, runtimes=replace(failed.runtimes, timeout=timeout))
        if failed.oracle.is_generated:
            return diagnosed(failed, finding, _GENERATED_EXPERIMENT_SECONDS)
        likely = likely_passes(failed, finding, _MODEL_EXPERIMENT_SECONDS)
        return diagnosed(failed, finding, _MODEL_EXPERIMENT_SECONDS, likely)

    def _clues(self, failed: Record, finding: Finding) -> Iterator[str]:
        yield from explain(failed)
        entry = self._triage.ledger.get(finding.known) or self._triage.entry_of_other_releases(
            failed
        )
        if entry and not finding.known:
            yield f"It looks like a known bug of other releases, {entry.id}: {entry.title}."
        if entry:
            yield f"The bug {entry.id} is known in {entry.release_range}."
