"""Externalize a model and fix its shapes, and write the result only if it answers as before."""

import sys
import time
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.opening import CLOSE, opening_script, options_script
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.inputs.derive import derive_inputs
from ort_roundtrip.inputs.noise import silence
from ort_roundtrip.runtime.runtime import Runtime, open_runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.shapes.dimensions import fed_inputs, fits, has_rank, is_static, shape_text
from ort_roundtrip.shapes.infer import unresolved
from ort_roundtrip.shapes.propagate import fix_and_propagate
from ort_roundtrip.storage.intake import read_sound_model, refusals
from ort_roundtrip.storage.publish import publish, require_fit
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.storage.surgery import add_shape_outputs
from ort_roundtrip.storage.tensors import byte_size, is_external
from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.storage.writer import shipping_layout, write_external, write_without_weights
from ort_roundtrip.text import Say, listed, size_text
from ort_roundtrip.user_models.narration import tell
from ort_roundtrip.values.arrays import Feed, Sizes
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.messages import headline
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import Reload, Substitute

_SECONDS_BETWEEN_REPORTS = 1.0
# Inference takes about a second on a graph this large.
_MANY_NODES = 5000
# Running a larger model would take many times the memory and the time of rewriting it.
_MOST_BYTES_TO_RUN = 1 << 30
# The optimizer's time can grow with the square of the nodes.
_MOST_NODES_TO_RUN = 20_000
_PATIENCE_SECONDS = 600
# For the dimensions that stay free: a batch, a sequence and a cache, or else all ones.
_SIZES_TO_TRY = ((2, 16, 7), (1,))


class Rewrite(NamedTuple):
    source: ModelFile
    target: Path
    min_size: int
    checksum: bool
    verify: bool
    options: Options


class _Differs(Exception):
    """The result does not do what the source does. The message says how."""


class _CannotRun(Exception):
    """The source gives no answers to hold the result to. The message says why."""


def rewrite_model(job: Rewrite, say: Say) -> bool:
    """Return whether the result was written."""
    source, target, layout = Path(job.source.path), job.target, shipping_layout(job.min_size)
    fixes_shapes = bool(job.source.dims or job.source.shapes)
    with Stamp(source).held() as stamp:
        model, _ = read_sound_model(source)
        require_fit(target, model, source.parent)
        try:
            if fixes_shapes:
                _fix_shapes(model, job, say)
        except _Differs as difference:
            say("With these shapes fixed, the model no longer does what it did:")
            tell(say, *(f"    {line}" for line in str(difference).splitlines()))
            say("FAILED: nothing was written. `check` with these sizes looks for the cause.")
            return False
        data, unused = publish(model, stamp, target, layout, _with_progress, job.checksum)
    say(f"wrote {target} ({size_text(target.stat().st_size)})")
    if data:
        places = [is_external(held.tensor) for held in held_tensors(model)]
        share = f"{sum(places):,} of {len(places):,} tensors"
        say(f"wrote {data} ({size_text(data.stat().st_size)}, {share})")
    else:
        say(f"no data file: no tensor that may be external has --min-size, {job.min_size} bytes")
    if unused:
        say(f"no longer used by it, and left in place: {listed(map(str, unused))}")
    if refusal := next(refusals(model, target), None):
        say(f"warning: {refusal.message}")
    tell(say, *_still_dynamic(model, fixes_shapes))
    return True


def _fix_shapes(model: onnx.ModelProto, job: Rewrite, say: Say) -> None:
    given, folder = job.source, Path(job.source.path).parent
    if len(model.graph.node) >= _MANY_NODES:
        print(f"inferring the shapes of {len(model.graph.node):,} nodes", file=sys.stderr)
    shapes, dims = dict(given.shapes), dict(given.dims)
    warnings, unproven, contradiction = fix_and_propagate(model, folder, shapes, dims)
    if unproven:
        warnings.append(
            f"sizes that do not follow from the inputs were dropped: {listed(unproven)}"
        )
    refusal = InputError(
        f"These shapes contradict the model: {contradiction}. "
        "Choose other sizes with --dim or --shape."
    )
    if contradiction and not job.verify:
        raise refusal
    tell(say, *(f"warning: {each}" for each in warnings if not contradiction))
    if not job.verify:
        return
    with open_runtime(None) as runtime, scratch_folder("rewrite") as scratch:
        try:
            _run_both(model, job, runtime, scratch, say)
        except _CannotRun as obstacle:
            # Inference can be wrong, but only a run may overrule it.
            if contradiction:
                raise refusal from None
            say(f"warning: no outputs were compared, because {obstacle}")
            say(_load_graph(model, job, runtime, scratch))
    if contradiction:
        say(f"warning: only the inputs are fixed, as shape inference wrongly says: {contradiction}")


def _run_both(
    model: onnx.ModelProto, job: Rewrite, runtime: Runtime, scratch: Path, say: Say
) -> None:
    """Run the source and the fixed `model` on the same inputs, and raise if they differ."""
    source = Path(job.source.path)
    if sum(byte_size(held.tensor) for held in held_tensors(model)) > _MOST_BYTES_TO_RUN:
        raise _CannotRun("the weights are over 1 GiB")
    if sum(len(body.node) for body in bodies(model)) > _MOST_NODES_TO_RUN:
        raise _CannotRun(f"the model has over {_MOST_NODES_TO_RUN:,} nodes")

    def staged(copy: onnx.ModelProto, name: str) -> str:
        # Random operators give their mean, so that the values after them can be compared.
        silence(copy)
        write_external(copy, source.parent, scratch / name, shipping_layout(job.min_size))
        return str(scratch / name)

    given = replace(job.source, path=staged(read_model(source), "source/model.onnx"))
    sizes = _hold_to_kernels(model.graph, job._replace(source=given), runtime, say)
    steps = (Substitute(staged(deepcopy(model), "result/model.onnx")), Reload(sizes=(sizes,)))
    # The optimizer may fail on the source itself, which is no reason to refuse the result.
    for level in ("all", "basic", "off"):
        case = Case(given, steps, replace(job.options, level=level))
        with run_case(case, Runtimes(runtime, runtime)) as record:
            failures = (each.failure.message for each in record.at_failures())
            fault = record.unsupported or next(failures, "")
            if not record.steps_begun:
                continue
            if not record.is_complete:
                raise _Differs(fault)
            tell(say, *(f"warning: {each}" for each in record.behaviour.warnings))
            if level != "all":
                say("warning: the source fails with the whole optimizer on; `check` says why")
            say(f"verified: the same outputs from {runtime}, at optimizer level {level}")
            return
    raise _CannotRun(f"the source does not run here: {headline(fault)}")


def _hold_to_kernels(fixed: onnx.GraphProto, job: Rewrite, runtime: Runtime, say: Say) -> Sizes:
    """Free each shape in `fixed` that a run of the source refutes, and return that run's sizes."""
    makers = {name: node for node in fixed.node for name in node.output}
    values = [v for v in (*fixed.value_info, *fixed.output) if v.name in makers and has_rank(v)]
    sizes, shapes = _measure_shapes({value.name for value in values}, job, runtime)
    refuted = []
    for value in values:
        if not fits(value, shape := shapes[value.name]):
            node = makers[value.name]
            about = f"{node.op_type} {node.name or value.name!r} gives {shape}"
            refuted.append(f"{about}, where inference or the model says {shape_text(value)}")
            value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * len(shape)))
    if refuted:
        say(f"warning: the node {refuted[0]}; such shapes are left dynamic")
    return sizes


def _measure_shapes(
    names: Collection[str], job: Rewrite, runtime: Runtime
) -> tuple[Sizes, dict[str, list[int]]]:
    """Return the first sizes that the source runs at, and the shapes that these values have."""
    source = job.source
    probe, path = read_model(Path(source.path)), Path(source.path).with_name("probe.onnx")
    probes = add_shape_outputs(probe.graph, names)
    path.write_bytes(probe.SerializeToString())
    faults = []
    for sizes in _SIZES_TO_TRY:
        try:
            outputs = _open(path, job, runtime, derive_inputs(probe, source, sizes, Case.seed))
        except InputError as error:
            # The remedies that follow the first sentence are options of `check`.
            faults.append(f"no inputs can be derived: {str(error).partition('. ')[0]}")
        except (WorkerFault, Unsupported) as fault:
            faults.append(f"the source does not run on derived inputs: {headline(str(fault))}")
        else:
            return sizes, {name: outputs[each].tolist() for name, each in probes.items()}
    raise _CannotRun(faults[0])


def _load_graph(model: onnx.ModelProto, job: Rewrite, runtime: Runtime, scratch: Path) -> str:
    """Have ORT load the fixed `model` without its weights, and return what that showed."""
    source = Path(job.source.path)

    def fault_of(copy: onnx.ModelProto) -> str:
        write_without_weights(copy, source.parent, path := scratch / "graph.onnx")
        try:
            _open(path, job, runtime, None)
        except (WorkerFault, Unsupported) as fault:
            return headline(str(fault))
        return ""

    if not (fault := fault_of(deepcopy(model))):
        return f"checked only that {runtime} loads the graph without its weights"
    if old_fault := fault_of(read_model(source)):
        return f"warning: nothing was checked, as the source's graph does not load: {old_fault}"
    raise _Differs(f"ORT does not load it: {fault}")


def _open(path: Path, job: Rewrite, runtime: Runtime, feed: Feed | None) -> Any:
    """Load a model with nothing optimized or pre-packed, and return its outputs if it is fed."""
    options = replace(job.options, level="off", prepacking=False, memory_reuse=False)
    opening = opening_script(runtime.provider, options, options_script(options))
    running = "result = None if feed is None else run(session, feed)"
    script = "\n".join([PRELUDE, *opening, running, CLOSE])
    return runtime.worker.call(script, _PATIENCE_SECONDS, reset=True, given=str(path), feed=feed)


def _with_progress(parts: Iterable[bytes], what: str, size: int) -> Iterator[bytes]:
    """Report progress in plain lines, which a CI log shows as well as a terminal does."""
    done, reported = 0, time.monotonic()
    for part in parts:
        yield part
        done += len(part)
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            print(f"{what}: {done / max(size, 1):.0%} of {size_text(size)}", file=sys.stderr)
            reported = time.monotonic()


def _still_dynamic(model: onnx.ModelProto, was_inferred: bool) -> list[str]:
    graph, lines = model.graph, []
    for role, values in (("inputs", fed_inputs(model)), ("outputs", graph.output)):
        if dynamic := [f"{v.name} {shape_text(v)}" for v in values if not is_static(v)]:
            lines.append(f"{role} still dynamic: {listed(dynamic)}")
    if was_inferred and (left := list(unresolved(graph))):
        (name, node), made = left[0], sum(bool(n) for each in graph.node for n in each.output)
        lines.append(
            f"{len(left):,} of {made:,} values have no known fixed shape; the first is {name} "
            f"({node.op_type}), so inference stops at the node {node.name or name!r}"
        )
    return lines or ["all shapes are fixed" if was_inferred else "inputs and outputs are fixed"]
