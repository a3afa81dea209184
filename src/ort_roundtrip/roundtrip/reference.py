"""A second opinion on a generated model, from `onnx.reference`."""

import warnings

import numpy as np

from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.roundtrip.subject import Feed
from ort_roundtrip.roundtrip.trip import Trip
from ort_roundtrip.values.models import Recipe

_LARGEST_WEIGHT = 20_000


def reference_outputs(trip: Trip, feed: Feed) -> dict[str, Array]:
    """The outputs that it can give, which may be none."""
    if not isinstance(trip.case.model, Recipe) or not _can_judge(trip.case.model):
        return {}
    from onnx.reference import ReferenceEvaluator  # Slow to import, and not always needed.

    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(trip.subject.model)
            values = evaluator.run(None, dict(feed))
    except Exception:  # It lacks operators and types, and says so in many ways.
        return {}
    outputs = zip(evaluator.output_names, values, strict=True)
    return {n: a for n, a in outputs if isinstance(a, np.ndarray) and a.dtype.isbuiltin == 1}


def _can_judge(recipe: Recipe) -> bool:
    """It is slow on large weights, and stacks the outputs of a Loop or Scan on the wrong axis."""
    return all(
        block.size <= _LARGEST_WEIGHT and not {"loop", "scan"} & set(block.owners)
        for block in recipe.blocks
    )
