"""A second opinion on a generated model, from `onnx.reference`."""

import warnings

import numpy as np
import onnx

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Feed
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.models import Recipe

# It is too slow on more.
_LARGEST_WEIGHT = 20_000


def reference_outputs(record: Record, feed: Feed) -> dict[str, Array]:
    """The outputs that it can give, which may be none."""
    if not isinstance(record.case.model, Recipe) or not _can_judge(
        record.case.model, record.source.model
    ):
        return {}
    from onnx.reference import ReferenceEvaluator  # Slow to import, and not always needed.

    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(record.source.model)
            values = evaluator.run(None, dict(feed))
    except Exception:  # It lacks operators and types, and says so in many ways.
        return {}
    outputs = zip(evaluator.output_names, values, strict=True)
    return {n: a for n, a in outputs if isinstance(a, np.ndarray) and a.dtype.isbuiltin == 1}


def _can_judge(recipe: Recipe, model: onnx.ModelProto) -> bool:
    # It stacks the outputs of a Loop or a Scan on the wrong axis, and before opset 14 it runs
    # BatchNormalization as in training.
    is_old = model.opset_import[0].version < 14
    wrong_in = {"Loop", "Scan", *(["BatchNormalization"] if is_old else [])}
    return all(block.size <= _LARGEST_WEIGHT for block in recipe.blocks) and not any(
        node.op_type in wrong_in for body in bodies(model) for node in body.node
    )
