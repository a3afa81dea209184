"""Failing cases that a search has put aside, so that shrinking them does not stop it."""

from collections import Counter
from collections.abc import Hashable

from ort_roundtrip.generate.features import features_of
from ort_roundtrip.triage.causes import rough_cause, traits
from ort_roundtrip.triage.investigation import Investigator
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.rows import Origin

_ORIGIN: Origin = "generated"
# One message can have more than one cause, but seldom more than this.
_MOST_CAUSES_PER_MESSAGE = 3


class Backlog:
    """The waiting failures. Each rough cause gets a finding, however short the time."""

    def __init__(self, investigator: Investigator) -> None:
        self._investigator = investigator
        self._waiting: dict[Hashable, list[tuple[Case, Finding]]] = {}
        self._investigated: Counter[Hashable] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def unreported(self) -> int:
        """Return how many rough causes have no finding in the report yet."""
        return sum(not self._investigated[key] for key in self._waiting)

    def add(self, case: Case, finding: Finding) -> None:
        key, has_message = rough_cause(case, finding), finding.symptom in ("error", "bad-layout")
        if group := self._investigator.group_for(case, finding, _ORIGIN):
            group.filed.row.count += 1
        elif has_message and self._investigated[key] >= _MOST_CAUSES_PER_MESSAGE:
            self._count_as_nearest(case, finding)
        else:
            self._waiting.setdefault(key, []).append((case, finding))

    def investigate_next(self, seconds: float) -> None:
        """Follow up the least investigated rough cause and, of those, the most frequent."""
        key = min(self._waiting, key=lambda k: (self._investigated[k], -len(self._waiting[k])))
        smallest, *others = sorted(self._waiting.pop(key), key=lambda each: _size(each[0]))
        self._investigated[key] += 1
        self._investigator.investigate(*smallest, _ORIGIN, seconds)
        for case, finding in others:
            self.add(case, finding)

    def close(self) -> None:
        """Report each rough cause that is left, unshrunk, and count the other cases."""
        interrupt = None
        while self.unreported():
            try:
                self.investigate_next(0)
            except KeyboardInterrupt as caught:
                # Soon after Ctrl-C the workers refuse, and each cause gets only its row.
                interrupt = caught
        if interrupt:
            raise interrupt
        for case, finding in (each for waiting in self._waiting.values() for each in waiting):
            self._count_as_nearest(case, finding)
        self._waiting.clear()

    def _count_as_nearest(self, case: Case, finding: Finding) -> None:
        has = features_of(case, finding.steps_begun) | traits(case, finding)
        if alike := self._investigator.alike(finding, _ORIGIN):
            min(alike, key=lambda g: len((g.trigger | g.traits) - has)).filed.row.count += 1
        else:
            self._investigator.investigate(case, finding, _ORIGIN, 0)


def _size(case: Case) -> tuple[int, int]:
    return len(getattr(case.model, "mutations", ())), len(repr(case))
