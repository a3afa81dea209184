"""The round trip that a user's model is taken on: by `check`, `--ort-model` and `bisect`."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import onnx

from ort_roundtrip.checks.run import Observer
from ort_roundtrip.checks.user_errors import InputsRefused
from ort_roundtrip.engine.record import Record, Runtimes, StepRecord
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.features import features_of
from ort_roundtrip.inputs.noise import silence
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.shapes.dimensions import fed_inputs, is_container, is_static
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import byte_size
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.storage.writer import copy_data_files, shipping_layout
from ort_roundtrip.text import listed
from ort_roundtrip.triage.verdict import Triage, Verdict
from ort_roundtrip.user_models.plan import LEG_NAMES, Plan
from ort_roundtrip.values.arrays import Sizes
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import Externalize, FixShapes, OrtSave, Reload, Step, Substitute

AS_GIVEN = "as given"
WITHOUT_NOISE = "Again, with the random operators giving their mean, to compare the values too:"
# Batch, sequence and cache sizes. Many models name a dimension that takes only some sizes.
_SIZES_TO_TRY: tuple[tuple[Sizes, ...], ...] = (
    ((1, 16, 7), (2, 29, 3)),
    ((1, 16, 7),),
    ((1, 128, 7),),
    ((1,),),
)
_THRESHOLD_FOR_TINY_MODELS = 128


def sizes_to_try(samples: int | None) -> list[tuple[Sizes, ...]]:
    """Return each choice of sizes, repeated with other values until it has so many sets."""

    def sample(sets: tuple[Sizes, ...], number: int) -> Sizes:
        sizes = sets[number % len(sets)]
        return sizes if number < len(sets) else (*(sizes * 3)[:3], number)

    return [tuple(sample(sets, n) for n in range(samples or len(sets))) for sets in _SIZES_TO_TRY]


def model_cases(plan: Plan, runtimes: Runtimes, seed: int) -> Iterator[Case]:
    """Yield the model's round trip at each set of sizes that is worth a try."""
    model = read_model(Path(plan.model.path))
    is_dynamic = not all(is_static(value) or is_container(value) for value in fed_inputs(model))
    skipped = [*plan.skipped, *[FixShapes.tag] * (not is_dynamic)]
    for sizes in sizes_to_try(plan.samples)[: None if is_dynamic else 1]:
        yield Case(plan.model, _steps(model, sizes, skipped, runtimes), plan.options, seed)


@contextmanager
def first_that_runs(
    cases: Iterable[Case], triage: Triage, observe: Observer = lambda record: None
) -> Iterator[Verdict]:
    """Yield the verdict on the first case whose inputs the model takes."""
    refusals = []
    with ExitStack() as stack:
        for case in cases:
            try:
                verdict = stack.enter_context(triage.verdict(case, observe=observe))
            except InputsRefused as refusal:
                refusals.append(refusal)
            else:
                yield verdict
                return
    # The refusal of one usual set of sizes is the easiest to read.
    raise refusals[max(len(refusals) - len(_SIZES_TO_TRY) + 1, 0)]


def sizes_taken(
    given: ModelFile, triage: Triage, seed: int, *preferred: tuple[Sizes, ...]
) -> tuple[Sizes, ...]:
    """Return the first sizes that the model runs on."""
    tries = (Reload(sizes=sizes) for sizes in (*preferred, *_SIZES_TO_TRY))
    with first_that_runs(
        (Case(given, (r,), Options("off"), seed) for r in tries), triage
    ) as verdict:
        return tuple(verdict.record.feeds)


def _steps(
    model: onnx.ModelProto, sizes: tuple[Sizes, ...], skipped: Collection[str], runtimes: Runtimes
) -> tuple[Step, ...]:
    threshold = Externalize.threshold
    if all(byte_size(held.tensor) < threshold for held in held_tensors(model)):
        threshold = _THRESHOLD_FOR_TINY_MODELS
    save = OrtSave(data_file="model.data", min_size=threshold)
    changes = (shipping_layout(threshold), FixShapes(sizes=sizes[0]), save)
    steps: list[Step] = [Reload(sizes=sizes)]
    for change in changes:
        features = features_of(Case(ModelFile(""), (change,)))
        if change.tag not in skipped and features.isdisjoint(runtimes.runtime.provider.limits):
            steps += [change, Reload(sizes=sizes)]
    return tuple(steps)


def leg_name(case: Case, steps_begun: int) -> str:
    if any(isinstance(step, Substitute) for step in case.steps):
        return "B" if any(isinstance(s, Substitute) for s in case.steps[:steps_begun]) else "A"
    changes = [step.tag for step in case.steps[:steps_begun] if step.tag in LEG_NAMES]
    return LEG_NAMES[changes[-1]] if changes else AS_GIVEN


def legs(record: Record) -> dict[str, StepRecord]:
    """Return, for each change to the model, the reload that then gave the expected outputs."""
    steps = (done for done in record.steps if done.step)
    return {
        leg_name(record.case, number): done
        for number, done in enumerate(steps, 1)
        if done.outputs and not done.failures and not (record.unsupported and done is record.last)
    }


@contextmanager
def quiet_copy(path: str) -> Iterator[str | None]:
    """Yield a copy whose random operators give their mean, or None if it has none that can."""
    source = Path(path)
    model = read_model(source)
    if not silence(model):
        yield None
        return
    with scratch_folder("quiet") as folder:
        quiet = folder / f"{source.stem}-without-noise.onnx"
        quiet.write_bytes(model.SerializeToString())
        copy_data_files(model, source.parent, folder)
        yield str(quiet)


def require_telling(record: Record) -> None:
    """Outputs that match prove nothing, if a wrong model would give them too."""
    if not record.behaviour.is_telling:
        names = listed(output.name for output in record.source.model.graph.output) or "none"
        raise InputError(
            f"No output can tell a right model from a wrong one: on these inputs each ({names}) "
            "is empty, NaN or infinite. Give real inputs with `check --inputs FILE`."
        )
