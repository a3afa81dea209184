"""Compare two model files on the same inputs: their outputs, where they part, and their costs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx

from ort_roundtrip.checks.compare import differences, exactly
from ort_roundtrip.checks.constants import changed_constants
from ort_roundtrip.checks.regions.layers import between_files
from ort_roundtrip.checks.regions.sides import OBSTACLES, original
from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.files import input_sets, named
from ort_roundtrip.shapes.casts import cast_like
from ort_roundtrip.shapes.dimensions import dims_of, fed_inputs, is_free, is_static, name_of
from ort_roundtrip.shapes.types import dtype_name
from ort_roundtrip.storage.intake import read_sound_model
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.text import Say, listed
from ort_roundtrip.triage.facts import outline_facts
from ort_roundtrip.triage.run import Run
from ort_roundtrip.user_models.conclusion import conclude
from ort_roundtrip.user_models.costs import Costing
from ort_roundtrip.user_models.model_case import (
    WITHOUT_NOISE,
    first_that_runs,
    leg_name,
    quiet_copy,
    sizes_to_try,
)
from ort_roundtrip.user_models.narration import narrate, tell
from ort_roundtrip.user_models.plan import Plan
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.localization import Localization
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import Reload, Substitute

_MOST_SHOWN = 5


def compare_models(run: Run, plan: Plan, other: Path, say: Say, seconds: float) -> bool:
    """Return whether `other` computes what the plan's model does."""
    with Stamp(Path(plan.model.path)).held(), Stamp(other).held():
        first, *rest = input_sets(_fitting_both(plan.model, other, say), with_outputs=True)
        if not _on_one_set(run, replace(plan, model=first), other, say, seconds):
            return False
        for each in rest:
            say(f"Again, on the inputs in {named(each)}:")
            if not _on_one_set(run, plan.again(each), other, say):
                return False
    return True


def _on_one_set(run: Run, plan: Plan, other: Path, say: Say, seconds: float = 0) -> bool:
    reloads = (Reload(sizes=sizes) for sizes in sizes_to_try(plan.samples))
    steps = ((reload, Substitute(str(other)), reload) for reload in reloads)
    cases = (Case(plan.model, each, plan.options, run.settings.seed) for each in steps)
    with first_that_runs(cases, run.triage, lambda record: narrate(run, record, say)) as verdict:
        record, case = verdict.record, verdict.record.case
        traced = list(record.last.localized.values())
        if record.is_complete and not traced and (where := _where_they_part(record)):
            if where.how:
                tell(say, f"    They first differ at {where.wrong}.")
            # Within its tolerance no region is wrong, so only their ranking is told.
            traced = [replace(where, how="")]
            tell(say, *(f"    {sentence}" for sentence in traced[0].sentences()))
        run.report.layers = next(([*t.layers] for t in traced if t.layers), run.report.layers)
        has_passed = conclude(run, verdict, say)
        if record.steps_begun == len(case.steps) and record.last.outputs:
            if has_passed:
                has_passed = _have_same_constants(run, record, say)
            elif not plan.model.has_tolerance:
                tell(say, *_tolerance_advice(record))
            stages = {leg_name(case, 0): record.untouched, leg_name(case, 2): record.stage}
            has_passed &= Costing(run, record, plan, say, stages).all(seconds)
    if has_passed and record.behaviour.unsteady:
        with quiet_copy(plan.model.path) as ours, quiet_copy(str(other)) as theirs:
            if ours and theirs:
                say(WITHOUT_NOISE)
                model = replace(plan.model, path=ours, stored_outputs=False)
                return _on_one_set(run, plan.again(model), Path(theirs), say)
    return has_passed


def _have_same_constants(run: Run, record: Record, say: Say) -> bool:
    """Find what the inputs did not reach. A tolerance allows what they did reach."""
    found = list(changed_constants(record.untouched, record.stage))
    runs = record.last.outputs
    is_reached = any(differences(record.expected[sizes], got) for sizes, got in runs)
    assert isinstance(record.case.model, ModelFile)
    if not found or (is_reached and record.case.model.has_tolerance):
        return True
    lines = [str(each) for each in found[:_MOST_SHOWN]]
    lines += [f"and {len(found) - _MOST_SHOWN} more"] * (len(found) > _MOST_SHOWN)
    operators = tuple(sorted({each.operator for each in found}))
    finding = Finding(Substitute.tag, "wrong-value", "\n".join(lines), 2, operators=operators)
    run.findings.file(finding, "model", "constants")
    run.report.cases.update(passed=-1, failed=1)
    tell(
        say,
        "B: FAILED, the files differ where these inputs do not reach:",
        *(f"    {each}" for each in lines),
    )
    return False


def _tolerance_advice(record: Record) -> Iterator[str]:
    types = [set(outline_facts(stage.model)) for stage in (record.untouched, record.stage)]
    new = " ".join(types[1] - types[0])
    if re.search(r"type=u?int[248]\b|Quantize|QLinear|NBits|Integer", new):
        yield "B is quantized, so it is meant to differ. Say by how much, as with --cosine 0.99."
    elif "float16" in new:
        yield "B is in float16, so it is meant to differ. Say by how much, as with --rtol 0.01."


def _where_they_part(record: Record) -> Localization | None:
    """Trace outputs that differ within their tolerance, which no check had to do."""
    runtime = record.runtime
    unsteady = record.behaviour.unsteady
    for sizes, got in record.last.outputs:
        if differences(record.expected[sizes], got, exactly, unsteady):
            ours, theirs = (original(record, s, runtime) for s in (record.untouched, record.stage))
            names = [name for name in got if name not in unsteady]
            with suppress(*OBSTACLES):
                return between_files(ours, theirs, record.feeds[sizes], names)
    return None


def _fitting_both(given: ModelFile, other: Path, say: Say) -> ModelFile:
    """Return the first model's description, with the sizes that the other file has fixed."""
    first, second = (read_sound_model(path)[0] for path in (Path(given.path), other))
    if cast := cast_like(second, first):
        say(f"B has other float types than A, so these are cast: {listed(cast)}")
    ours, theirs = ({value.name: value for value in fed_inputs(m)} for m in (first, second))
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
