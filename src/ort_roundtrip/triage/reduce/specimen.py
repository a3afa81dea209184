"""A model with one set of inputs, and whether it still shows a fault."""

import time
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace

import onnx

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.run import run_case
from ort_roundtrip.engine.source import Feed, Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.triage.causes import signature
from ort_roundtrip.triage.diagnose import is_cured
from ort_roundtrip.triage.verdict import finding_of
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import FixShapes, Reload, Step


@dataclass(frozen=True)
class Specimen:
    # With its weights inline.
    model: onnx.ModelProto
    feed: Feed

    def copy(self) -> "Specimen":
        return Specimen(deepcopy(self.model), dict(self.feed))

    @property
    def source(self) -> Source:
        return Source(self.model, lambda sizes: self.feed)


Fails = Callable[[Specimen], bool]


def first_failing(candidates: Iterable[Specimen], fails: Fails) -> Specimen | None:
    return next(filter(fails, candidates), None)


def specimen_case(failed: Record) -> Case:
    """The steps up to the failure, on one set of inputs, with no word of the user's file."""

    def on_one_set(step: Step) -> Step:
        if isinstance(step, FixShapes):
            return replace(step, sizes=FixShapes.sizes)
        return replace(step, sizes=Reload.sizes) if isinstance(step, Reload) else step

    case = failed.case
    assert isinstance(case.model, ModelFile)
    for_all = tuple(each for each in case.model.tolerances if not each[0])
    model = ModelFile("model.onnx", rtol=case.model.rtol, tolerances=for_all)
    return Case(model, tuple(map(on_one_set, case.steps[: failed.steps_begun])), case.options)


class Trial:
    """Tells whether a specimen has the same fault. After `seconds`, none has."""

    def __init__(self, failed: Record, finding: Finding, seconds: float) -> None:
        self._case, self._runtimes, self._finding = specimen_case(failed), failed.runtimes, finding
        self._deadline = time.monotonic() + seconds

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def __call__(self, specimen: Specimen) -> bool:
        if self.is_overdue:
            return False
        try:
            with run_case(self._case, self._runtimes, specimen.source) as record:
                return any(map(self._is_the_same, record.at_failures()))
        except InputError:
            return False

    def _is_the_same(self, failed: Record) -> bool:
        sought, seen = self._finding, finding_of(failed)
        if signature(seen) != signature(sought) or (seen.stage == "control") != (
            sought.stage == "control"
        ):
            return False
        # All wrong values look alike, so the cure must tell.
        cures = [" ".join(["disable", *sought.passes])] if sought.passes else sought.cures[:1]
        return all(is_cured(failed, seen, cure) for cure in cures)
