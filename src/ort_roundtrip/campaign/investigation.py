"""From a failing case to a finding that is grouped, shrunk, confirmed and bundled."""

import hashlib
import textwrap
from dataclasses import dataclass, replace

from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.output.bundle import write_bundle
from ort_roundtrip.output.report import Report, Row
from ort_roundtrip.output.wording import case_text, command_line, finding_text, nearby
from ort_roundtrip.roundtrip.explain import explain
from ort_roundtrip.roundtrip.runner import attempt, run_case
from ort_roundtrip.roundtrip.trip import Rig
from ort_roundtrip.search.causes import cause, signature
from ort_roundtrip.search.shrink import shrink
from ort_roundtrip.settings import Settings
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Recipe
from ort_roundtrip.values.outcome import Finding, Outcome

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


def finding_row(finding: Finding, origin: str, cause_id: str) -> Row:
    return {
        "stage": finding.stage,
        "symptom": finding.symptom,
        "message": finding.message,
        "origin": origin,
        "known": finding.known,
        "bundle": None,
        "repeats": None,
        "cause": cause_id,
        "count": 1,
    }


class Investigator:
    def __init__(self, settings: Settings, rig: Rig, report: Report) -> None:
        self._settings, self._rig, self._report = settings, rig, report
        self.leads: list[Lead] = []

    def investigate(
        self, case: Case, finding: Finding, origin: str, seconds: float | None = None
    ) -> Lead:
        """Count the finding into the lead that explains it, or open one. `seconds` is to shrink."""
        lead = self.lead_for(case, finding, origin)
        if lead:
            lead.row["count"] += 1
            return lead
        smallest = case if origin == "pinned" else self._shrunk(case, finding, seconds)
        self.leads.append(self._confirmed(smallest, case, finding, origin))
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
            self._rig.stop_workers()
            with attempt(candidate, self._rig) as again:
                repeats = _shows(again.outcome, finding)
                if repeats or candidate == case:
                    seen = again.outcome.finding if repeats and again.outcome.finding else finding
                    identity = repr((origin, cause(candidate, seen))).encode()
                    row = finding_row(seen, origin, hashlib.sha256(identity).hexdigest()[:8])
                    row = self._report.add_finding(row)
                    if row["bundle"] is None:
                        bundle = write_bundle(self._settings.out, again, seen, repeats)
                        row["bundle"] = bundle.relative_to(self._settings.out).as_posix()
                        row["repeats"] = repeats
                        if repeats and (clues := explain(again.trip, seen)):
                            row["explanation"] = clues
                    break
        trigger = frozenset(features_of(candidate, seen.steps_begun, without_defaults=True))
        return Lead(signature(seen), trigger, row, self._text(candidate, seen, row))

    def _shrunk(self, case: Case, finding: Finding, seconds: float | None) -> Case:
        rig, most = self._rig, _SHRINK_SECONDS
        if finding.symptom == "hang" and isinstance(case.model, Recipe):
            rig, most = replace(rig, timeout=_SHRINK_TIMEOUT), 3 * most
        limit = most if seconds is None else min(most, seconds)
        return shrink(case, lambda other: _shows(run_case(other, rig), finding), limit)

    def _text(self, case: Case, finding: Finding, row: Row) -> str:
        settings = self._settings
        bundle = nearby(settings.out / row["bundle"])
        runtimes = {"--ort": settings.runtime, "--ort-baseline": settings.baseline}
        flags = [f"{flag}={spec}" for flag, spec in runtimes.items() if spec]
        confirmation = (
            "It repeats in a fresh worker."
            if row["repeats"]
            else "It did NOT repeat in a fresh worker: an earlier case may have set it up."
        )
        return "\n".join(
            [
                finding_text(case, finding),
                *row.get("explanation", ()),
                "",
                "Smallest case:",
                textwrap.indent(case_text(case), "    "),
                "",
                f"{confirmation} Its bundle has a standalone script and a draft bug report:",
                f"    {command_line('ort-roundtrip', 'replay', bundle, *flags)}",
            ]
        )


def _shows(outcome: Outcome, finding: Finding) -> bool:
    seen = outcome.finding
    return seen is not None and not seen.known and signature(seen) == signature(finding)
