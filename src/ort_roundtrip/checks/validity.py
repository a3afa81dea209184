"""Tell whether a graph that is not valid by construction has a meaning at all."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from ort_roundtrip.checks.flow import Flow
from ort_roundtrip.checks.reference import has_wrong_shapes
from ort_roundtrip.checks.regions.sides import run_plainly
from ort_roundtrip.checks.rounding import Estimate
from ort_roundtrip.engine.record import Record
from ort_roundtrip.runtime.providers import PROVIDERS
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.shapes.dimensions import dims_of, has_rank
from ort_roundtrip.values.arrays import Feed, Sizes

INVALID = "the graph does not run with the optimizer off"


def small_graph_flow(record: Record, sizes: Sizes, runtime: Runtime) -> tuple[Estimate, Flow]:
    """Run the graph outside any body, where its inner values can be seen."""
    model = record.oracle.unwrapped()
    inputs = {value.name for value in model.graph.input}
    feed = {name: array for name, array in record.feeds[sizes].items() if name in inputs}
    on_cpu = replace(runtime, provider=PROVIDERS["cpu"])
    estimate = Estimate(model, feed, partial(run_plainly, record, on_cpu))
    return estimate, Flow(model.graph, estimate.values, dict(record.case.options.config))


def why_undefined(record: Record) -> str:
    """Return why ONNX leaves open what the record's graph does, or "" if it does not."""
    if record.oracle.is_valid or record.oracle.rounding != "estimate":
        return ""
    if not _has_declared_ranks(record):
        return INVALID
    for sizes, feed in record.feeds.items():
        if not _takes(record.oracle.unwrapped(), feed):
            return "the graph is not valid at the sizes that it was given"
        # A fault of this run says nothing of the graph, and so excuses nothing.
        with suppress(WorkerFault):
            for reason in small_graph_flow(record, sizes, record.runtime)[1].undefined():
                return f"the graph {reason}"
    return ""


def had_no_answer(record: Record) -> bool:
    """Return whether a graph only seemed to run: it has no meaning, or came out misshapen."""
    if record.oracle.is_valid or record.oracle.rounding != "estimate":
        return False
    runs, model = record.steps[0].outputs, record.source.model
    return bool(why_undefined(record)) or any(
        has_wrong_shapes(model, record.feeds[sizes], outputs) for sizes, outputs in runs
    )


def _has_declared_ranks(record: Record) -> bool:
    """After a contrib operator, the rank that an output declares is only our guess."""
    outputs = (value for value in record.source.model.graph.output if has_rank(value))
    declared = {value.name: len(dims_of(value)) for value in outputs}
    runs = record.steps[0].outputs
    return all(np.ndim(got[name]) == rank for _, got in runs for name, rank in declared.items())


def _takes(model: onnx.ModelProto, feed: Feed) -> bool:
    """A kernel may let sizes pass that ONNX forbids, as Concat does for an empty operand."""
    sized = deepcopy(model)
    for value in (value for value in sized.graph.input if value.name in feed):
        for dim, size in zip(dims_of(value), feed[value.name].shape, strict=True):
            dim.dim_value = size
    try:
        onnx.shape_inference.infer_shapes(sized, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True
