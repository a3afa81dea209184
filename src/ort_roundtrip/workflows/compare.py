"""Compare two model files on the same inputs: their outputs, where they part, and their costs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx

from ort_roundtrip.engine.compare import Tolerance, first_difference
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.regions.sides import OBSTACLES, original
from ort_roundtrip.engine.regions.walk import localize
from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.files import input_sets, named
from ort_roundtrip.shapes.dimensions import dims_of, fed_inputs, is_free, is_static, listed, name_of
from ort_roundtrip.shapes.types import dtype_name
from ort_roundtrip.storage.intake import read_sound_model
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import Reload, Substitute
from ort_roundtrip.workflows.check import WITHOUT_NOISE, narrate
from ort_roundtrip.workflows.conclusion import conclude
from ort_roundtrip.workflows.model_case import leg_name, quiet_copy, sizes_taken
from ort_roundtrip.workflows.model_costs import Costing
from ort_roundtrip.workflows.narration import Say, tell
from ort_roundtrip.workflows.plan import Plan
from ort_roundtrip.workflows.run import Run


def compare_models(run: Run, plan: Plan, other: Path, say: Say, seconds: float) -> bool:
    """Return whether `other` computes what the plan's model does."""
    with Stamp(Path(plan.model.path)).held(), Stamp(other).held():
        first, *rest = input_sets(_fitting_both(plan.model, other), with_outputs=True)
        if not _on_one_set(run, replace(plan, model=first), other, say, seconds):
            return False
        for each in rest:
            say(f"Again, on the inputs in {named(each)}:")
            if not _on_one_set(run, plan.again(each), other, say):
                return False
    return True


def _on_one_set(run: Run, plan: Plan, other: Path, say: Say, seconds: float = 0) -> bool:
    seed = run.settings.seed
    reload = Reload(sizes=sizes_taken(plan.model, run.triage, seed))
    case = Case(plan.model, (reload, Substitute(str(other)), reload), plan.options, seed)
    with run.triage.verdict(case, observe=lambda record: narrate(run, record, say)) as verdict:
        record = verdict.record
        if record.is_complete and not record.last.localized:
            tell(say, *(f"    {sentence}" for sentence in _where_they_part(record)))
        has_passed = conclude(run, verdict, say)
        if record.steps_begun == len(case.steps) and record.last.outputs:
            stages = {leg_name(case, 0): record.untouched, leg_name(case, 2): record.stage}
            has_passed &= Costing(run, record, plan, say, stages).all(seconds)
    if has_passed and record.behaviour.unsteady:
        with quiet_copy(plan.model.path) as ours, quiet_copy(str(other)) as theirs:
            if ours and theirs:
                say(WITHOUT_NOISE)
                model = replace(plan.model, path=ours, stored_outputs=False)
                return _on_one_set(run, plan.again(model), Path(theirs), say)
    return has_passed


def _where_they_part(record: Record) -> Iterator[str]:
    """For outputs that are within their tolerance, and so were not traced."""
    runtimes, config = record.runtimes, dict(record.case.options.config)
    unsteady = record.behaviour.unsteady
    for sizes, got in record.last.outputs:
        if first_difference(record.expected[sizes], got, lambda *_: Tolerance(), unsteady):
            ours = original(record, record.untouched, runtimes.baseline)
            theirs = original(record, record.stage, runtimes.runtime)
            names = [name for name in got if name not in unsteady]
            with suppress(*OBSTACLES):
                found = localize(ours, theirs, record.feeds[sizes], names, config)
                if found.wrong:
                    yield f"They first differ at {found.wrong}: on the same inputs, {found.how}"
                else:
                    yield from found.sentences()
            return


def _fitting_both(given: ModelFile, other: Path) -> ModelFile:
    """With the sizes that the other file has fixed."""
    ours, theirs = (
        {value.name: value for value in fed_inputs(read_sound_model(path)[0])}
        for path in (Path(given.path), other)
    )
    if (kinds := _kinds(ours)) != (others := _kinds(theirs)):
        raise InputError(
            f"The two models cannot get the same inputs. {given.path} takes {listed(kinds)}, and "
            f"{other} takes {listed(others)}."
        )
    if given.inputs:
        return given
    dims, shapes = {}, {}
    for name, value in theirs.items():
        if is_static(value) and not is_static(ours[name]):
            shapes[name] = tuple(dim.dim_value for dim in dims_of(value))
        for mine, its in zip(dims_of(ours[name]), dims_of(value), strict=False):
            if name_of(mine) and not is_free(its):
                dims[name_of(mine)] = its.dim_value
    return replace(
        given,
        dims=tuple((dims | dict(given.dims)).items()),
        shapes=tuple((shapes | dict(given.shapes)).items()),
    )


def _kinds(inputs: dict[str, onnx.ValueInfoProto]) -> list[str]:
    def kind(of: onnx.TypeProto) -> str:
        holder = (of.WhichOneof("value") or "").removesuffix("_type")
        return dtype_name(of.tensor_type.elem_type) if holder == "tensor" else holder

    return sorted(f"{name} ({kind(value.type)})" for name, value in inputs.items())
