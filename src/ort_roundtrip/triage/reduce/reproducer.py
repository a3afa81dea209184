"""A reproducer is a model with one set of inputs. This module tests whether it still fails."""

import time
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace

import onnx

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.source import Source, oracle_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.triage.diagnose import is_cured
from ort_roundtrip.triage.known import finding_of
from ort_roundtrip.values.arrays import Feed
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import CONTROL, Finding
from ort_roundtrip.values.steps import FixShapes, Reload, Step


@dataclass(frozen=True)
class Reproducer:
    # With its weights inline.
    model: onnx.ModelProto
    feed: Feed

    def copy(self) -> "Reproducer":
        return Reproducer(deepcopy(self.model), dict(self.feed))

    def source_for(self, case: Case) -> Source:
        return Source(self.model, lambda sizes: self.feed, oracle_of(case, self.model))


Fails = Callable[[Reproducer], bool]


def first_failing(candidates: Iterable[Reproducer], fails: Fails) -> Reproducer | None:
    return next(filter(fails, candidates), None)


def case_up_to(failed: Record) -> Case:
    """Return the case as far as its failure, with no word of the user's files."""
    case = failed.case
    assert isinstance(case.model, ModelFile)
    for_all = tuple(each for each in case.model.tolerances if not each[0])
    model = ModelFile("model.onnx", rtol=case.model.rtol, tolerances=for_all)
    return Case(model, case.steps[: failed.steps_begun], case.options)


def on_one_set(case: Case) -> Case:
    """Return the case with the default sizes in each step, since a reproducer has one feed."""

    def with_default_sizes(step: Step) -> Step:
        if isinstance(step, FixShapes):
            return replace(step, sizes=FixShapes.sizes)
        return replace(step, sizes=Reload.sizes) if isinstance(step, Reload) else step

    return replace(case, steps=tuple(map(with_default_sizes, case.steps)))


@dataclass(frozen=True)
class SameFault:
    """The predicate of a reduction: it tells whether a reproducer still has the sought fault."""

    case: Case
    runtimes: Runtimes
    sought: Finding
    # On the monotonic clock. After it, nothing is run and the answer is always no.
    deadline: float

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.deadline

    def __call__(self, reproducer: Reproducer) -> bool:
        return self.shows_in(self.case, reproducer.source_for(self.case))

    def shows_in(self, case: Case, source: Source) -> bool:
        if self.is_overdue:
            return False
        try:
            with run_case(case, self.runtimes, source) as record:
                return any(map(self._is_the_same, record.at_failures()))
        except InputError:
            return False

    def _is_the_same(self, failed: Record) -> bool:
        sought, seen = self.sought, finding_of(failed)
        is_as_early = (seen.stage == CONTROL) == (sought.stage == CONTROL)
        if seen.signature != sought.signature or not is_as_early or failed.failure.excuse:
            return False
        # All wrong values look alike, so the cure must tell.
        cures = [" ".join(["disable", *sought.passes])] if sought.passes else sought.cures[:1]
        return all(is_cured(failed, seen, cure) for cure in cures)
