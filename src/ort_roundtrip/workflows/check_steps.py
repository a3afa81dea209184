"""The round trip that `check` and `bisect` take a user's model on."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from ort_roundtrip.engine.own_model import InputsRefused
from ort_roundtrip.engine.run import Attempt, attempt, run_case
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.trip import Runtimes, Stage, Trip
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.shapes.dimensions import fed_inputs
from ort_roundtrip.shapes.propagate import is_static
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import byte_size
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import Externalize, FixShapes, OrtSave, Reload, Step

AS_GIVEN = "as given"
LEG_NAMES = {
    Externalize.tag: "externalized",
    FixShapes.tag: "shapes fixed",
    OrtSave.tag: "saved by ORT",
}
# Batch, sequence and cache sizes. Many models name a dimension that takes only some sizes.
_SIZES_TO_TRY: tuple[tuple[Sizes, ...], ...] = (
    ((1, 16, 7), (2, 29, 3)),
    ((1, 16, 7),),
    ((1, 128, 7),),
    ((1,),),
)
_THRESHOLD_FOR_TINY_MODELS = 128


@dataclass(frozen=True)
class Leg:
    """One change to the model, after which it was reloaded and gave the baseline's outputs."""

    name: str
    stage: Stage
    seconds: float


@dataclass
class Logbook:
    on_baseline: Callable[[Trip], None] = lambda trip: None
    on_leg: Callable[[Leg], None] = lambda leg: None
    legs: list[Leg] = field(default_factory=list)
    is_complete: bool = False
    _since: float = 0.0

    def observe(self, trip: Trip) -> None:
        if not trip.steps_begun:
            self.on_baseline(trip)
        elif trip.stage_name == Reload.tag:
            name = leg_name(trip.case, trip.steps_begun)
            self.legs.append(Leg(name, trip.stage, time.monotonic() - self._since))
            self.is_complete = trip.steps_begun == len(trip.case.steps)
            self.on_leg(self.legs[-1])
        else:
            return
        self._since = time.monotonic()


def leg_name(case: Case, steps_begun: int) -> str:
    changes = [step.tag for step in case.steps[:steps_begun] if step.tag in LEG_NAMES]
    return LEG_NAMES[changes[-1]] if changes else AS_GIVEN


@contextmanager
def attempt_model(
    given: ModelFile, runtimes: Runtimes, seed: int, log: Logbook, level: str = Options.level
) -> Iterator[Attempt]:
    """With the first sizes that the model runs on."""
    model, refusals = read_model(Path(given.path)), []
    cases = [
        Case(given, _steps(model, sizes, runtimes), Options(level), seed) for sizes in _SIZES_TO_TRY
    ]
    del model
    with ExitStack() as stack:
        for case in cases:
            try:
                attempted = stack.enter_context(
                    attempt(case, replace(runtimes, observe=log.observe))
                )
                break
            except InputsRefused as refusal:
                refusals.append(refusal)
        else:
            raise refusals[1]
        # What is run later, to explain a finding, is no part of the log.
        attempted.trip.runtimes = runtimes
        yield attempted


def sizes_taken(
    given: ModelFile, wanted: tuple[Sizes, ...], runtimes: Runtimes, seed: int
) -> tuple[Sizes, ...]:
    """`wanted`, unless the model refuses those. Then the first of `check`'s that it runs on."""
    refusals = []
    for sizes in (wanted, *_SIZES_TO_TRY):
        try:
            run_case(Case(given, (Reload(sizes=sizes),), Options("off"), seed), runtimes)
        except InputsRefused as refusal:
            refusals.append(refusal)
        else:
            return sizes
    raise refusals[0]


def _steps(
    model: onnx.ModelProto, sizes: tuple[Sizes, ...], runtimes: Runtimes
) -> tuple[Step, ...]:
    threshold = Externalize.threshold
    if all(byte_size(held.tensor) < threshold for held in held_tensors(model)):
        threshold = _THRESHOLD_FOR_TINY_MODELS
    changes: list[Step] = [Externalize(threshold=threshold, attributes=True)]
    if not all(map(is_static, fed_inputs(model))):
        changes.append(FixShapes(sizes=sizes[0]))
    changes.append(OrtSave(data_file="model.data", min_size=threshold))
    steps: list[Step] = [Reload(sizes=sizes)]
    for change in changes:
        if (
            not features_of(Case(ModelFile(""), (change,)))
            & runtimes.runtime.provider.limits.keys()
        ):
            steps += [change, Reload(sizes=sizes)]
    return tuple(steps)
