"""How far rounding alone can move a mutant's outputs, measured with the optimizer off.

No rule per type holds for any graph: a cancellation or a quantizer turns a last bit into a large
error. So each inner value is nudged by as much as it may be off, and the outputs show the effect.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import onnx

from ort_roundtrip.engine.source import Feed
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.graphs.mutant import build_mutant
from ort_roundtrip.graphs.rounding import Flow, Nudge, Values, nudged, with_all_outputs
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.models import Mutant

# Runs a script in a worker, with some values in scope.
Ask = Callable[..., Any]

_RANDOM_PAIRS = 4
# A few draws are a small sample. Below 2, a result that moves by one step may not move by two.
_MARGIN = 1.5
_RUN = """\
def run_plainly(model, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_mem_reuse = 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.tobytes(), options, ['CPUExecutionProvider'])
    kinds = ('float', 'float16', 'double', 'bool', 'int8', 'int16', 'int32', 'int64')
    plain = [f'tensor({sign}{kind})' for kind in kinds for sign in ('', 'u')]
    names = [value.name for value in session.get_outputs() if value.type in plain]
    return [dict(zip(names, session.run(names, feed))) if names else {} for feed in feeds]

result = run_plainly(plain_model, plain_feeds)
"""


class Leeway(NamedTuple):
    # For each output in turn, the largest difference that rounding explains.
    allowed: tuple[float, ...] = ()
    # Why nothing that the mutant does can be called wrong, or at least none of its values.
    undefined: str | None = None
    inexact: str | None = None


def leeway_of(
    mutant: Mutant, seed: int, config: Mapping[str, str], feeds: Iterable[Feed], ask: Ask
) -> Leeway:
    # Outside any body, where its inner values can be seen. It computes the same there.
    model = build_mutant(Mutant(mutant.text, shapes="unnamed"), seed).model
    inputs = {value.name for value in model.graph.input}
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    allowed = np.zeros(len(model.graph.output))
    for whole_feed in feeds:
        feed = {name: array for name, array in whole_feed.items() if name in inputs}
        if not _takes(model, feed):
            return Leeway(undefined="is not valid at the sizes that it was given")
        try:
            values = constants | feed | _run(ask, with_all_outputs(model), [feed])[0]
            flow = Flow(model.graph, values, config)
            if reason := next(flow.undefined(), None):
                return Leeway(undefined=reason)
            if reason := next(flow.lossy(), None):
                return Leeway(inexact=reason)
            moves = _moves(model, list(flow.nudges()), values, feed, ask)
        except WorkerFault:
            return Leeway(inexact="does not run once its inner values are looked at")
        allowed = np.maximum(allowed, _MARGIN * np.array(moves))
    if not np.isfinite(allowed).all():
        return Leeway(inexact="is within rounding of NaN, infinity or another shape")
    return Leeway(tuple(map(float, allowed)))


def _takes(model: onnx.ModelProto, feed: Feed) -> bool:
    """A kernel may let sizes pass that ONNX forbids, as Concat does for an empty operand."""
    sized = deepcopy(model)
    for value in (value for value in sized.graph.input if value.name in feed):
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True):
            dim.dim_value = size
    try:
        onnx.shape_inference.infer_shapes(sized, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def _run(ask: Ask, model: onnx.ModelProto, feeds: list[Feed]) -> list[dict[str, Array]]:
    given = np.frombuffer(model.SerializeToString(), np.uint8)
    return list(ask(_RUN, plain_model=given, plain_feeds=feeds))


def _moves(
    model: onnx.ModelProto, nudges: list[Nudge], values: Values, feed: Feed, ask: Ask
) -> list[float]:
    """The most that each output moves."""
    rng, likes = np.random.default_rng(0), [values[nudge.value] for nudge in nudges]
    signs = [[np.ones(like.shape) for like in likes]]
    signs += [[rng.choice((-1, 1), like.shape) for like in likes] for _ in range(_RANDOM_PAIRS)]
    feeds = [
        feed
        | {
            f"nudge_{number}": np.asarray(side * sign * nudge.size, like.dtype)
            for number, (nudge, like, sign) in enumerate(zip(nudges, likes, drawn, strict=True))
        }
        for drawn in signs
        for side in (1, -1)
    ]
    runs = _run(ask, nudged(model, nudges, values), feeds) if nudges else []
    return [
        float(np.max([_gap(values[out.name], run[out.name]) for run in runs], initial=0))
        if out.name in values
        else 0.0
        for out in model.graph.output
    ]


def _gap(one: Array, other: Array) -> float:
    if one.shape != other.shape:
        return np.inf
    return float(np.abs(one.astype(np.float64) - other).max(initial=0))
