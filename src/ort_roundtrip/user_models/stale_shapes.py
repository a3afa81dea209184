"""Find out whether a model fails only because it declares shapes that its values do not have."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial

import onnx

from ort_roundtrip.checks.regions.sides import OBSTACLES, run_plainly
from ort_roundtrip.checks.run import gets_past, run_case
from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.shapes.dimensions import dims_of, fed_inputs, has_rank, is_free, shape_text
from ort_roundtrip.shapes.graph import Graph
from ort_roundtrip.storage.surgery import add_shape_outputs
from ort_roundtrip.text import listed


def require_true_shapes(failed: Record) -> None:
    """Refuse the model if a run refutes shapes that it declares, and it is right without those."""
    if failed.compares_two_files and failed.steps_begun:
        return
    model, is_cured = deepcopy(failed.source.model), False
    with suppress(*OBSTACLES):
        if stale := list(_drop_refuted(model, failed)):
            source = replace(failed.source, model=model, path=None)
            with run_case(failed.case, failed.runtimes, source, stages=len(failed.steps)) as again:
                is_cured = gets_past(again, failed)
    if is_cured:
        raise InputError(
            f"The model declares shapes that its values do not have: {listed(stale)}. ORT relies "
            f"on them, and then fails:\n{failed.failure.message.splitlines()[0]}\nWithout them it "
            "is right. Export it again, or fix its sizes with `ort-roundtrip rewrite`, which drops "
            "such shapes."
        )


def _drop_refuted(model: onnx.ModelProto, record: Record) -> Iterator[str]:
    """Drop each declared size that one of the record's inputs refutes, and describe it."""
    declared = [*fed_inputs(model), *model.graph.value_info, *model.graph.output]
    claims = list(filter(has_rank, declared))
    made = {name for node in model.graph.node for name in node.output}
    probe = deepcopy(model)
    probes = add_shape_outputs(probe.graph, made & {value.name for value in claims})
    graph = Graph(probe, [record.untouched.folder], partial(run_plainly, record, record.runtime))
    for feed in record.feeds.values():
        got = graph.compute_in_turns(probes.values(), graph.by_input(feed))
        shapes = {name: list(array.shape) for name, array in feed.items()}
        shapes |= {name: got[each].tolist() for name, each in probes.items()}
        # ORT takes two dimensions of one name to have one size.
        named: dict[str, int] = {}
        for value in (value for value in claims if value.name in shapes):
            before, shape = shape_text(value), shapes[value.name]
            if len(dims_of(value)) != len(shape):
                value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * len(shape)))
            for dim, size in zip(dims_of(value), shape, strict=True):
                if dim.dim_param:
                    is_true = named.setdefault(dim.dim_param, size) == size
                else:
                    is_true = is_free(dim) or dim.dim_value == size
                if not is_true:
                    dim.ClearField("value")
            if shape_text(value) != before:
                yield f"{value.name!r} is {shape}, not {before}"
