"""Failing cases that a search has put aside, so that shrinking them does not stop it."""

from collections import Counter
from typing import NamedTuple

from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.triage.causes import signature, traits
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.workflows.investigation import Investigator

_ORIGIN = "generated"
# One message can have more than one cause, but seldom more than this.
_MOST_CAUSES_PER_MESSAGE = 3


class Symptom(NamedTuple):
    """Each gets a finding in the report, however short the time."""

    signature: tuple[str, str]
    stage: str
    # For a mutant, since many passes go wrong with the same words, or with none.
    pattern: str


class Backlog:
    def __init__(self, investigator: Investigator) -> None:
        self._investigator = investigator
        self._waiting: dict[Symptom, list[tuple[Case, Finding]]] = {}
        self._investigated: Counter[Symptom] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def unreported(self) -> int:
        """How many symptoms have no finding in the report yet."""
        return sum(not self._investigated[symptom] for symptom in self._waiting)

    def add(self, case: Case, finding: Finding) -> None:
        # An error's message tells more than its stage; a crash has little else to tell it by.
        has_message = finding.symptom in ("error", "bad-layout")
        is_of_steps = has_message and finding.stage not in ("control", "baseline")
        pattern = case.model.pattern if isinstance(case.model, Mutant) and not is_of_steps else ""
        symptom = Symptom(signature(finding), "a step" if is_of_steps else finding.stage, pattern)
        if lead := self._investigator.lead_for(case, finding, _ORIGIN):
            lead.row["count"] += 1
        elif has_message and self._investigated[symptom] >= _MOST_CAUSES_PER_MESSAGE:
            self._count_as_nearest(case, finding)
        else:
            self._waiting.setdefault(symptom, []).append((case, finding))

    def investigate_next(self, seconds: float) -> None:
        """The least investigated symptom goes first and, of those, the most frequent."""
        symptom = min(self._waiting, key=lambda s: (self._investigated[s], -len(self._waiting[s])))
        smallest, *others = sorted(self._waiting.pop(symptom), key=lambda each: _size(each[0]))
        self._investigated[symptom] += 1
        self._investigator.investigate(*smallest, _ORIGIN, seconds)
        for case, finding in others:
            self.add(case, finding)

    def close(self) -> None:
        """Report each symptom that is left, unshrunk, and count the other cases."""
        interrupt = None
        while self.unreported():
            try:
                self.investigate_next(0)
            except KeyboardInterrupt as caught:
                # Soon after Ctrl-C the workers refuse, and each symptom gets only its row.
                interrupt = caught
        if interrupt:
            raise interrupt
        for case, finding in (each for waiting in self._waiting.values() for each in waiting):
            self._count_as_nearest(case, finding)
        self._waiting.clear()

    def _count_as_nearest(self, case: Case, finding: Finding) -> None:
        has = features_of(case, finding.steps_begun) | traits(case, finding)
        alike = self._investigator.alike(finding, _ORIGIN)
        min(alike, key=lambda lead: len((lead.trigger | lead.traits) - has)).row["count"] += 1


def _size(case: Case) -> tuple[int, int]:
    mutations = case.model.mutations if isinstance(case.model, Mutant) else ()
    return len(mutations), len(repr(case))
