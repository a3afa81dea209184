"""Assemble a recipe's blocks into a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import onnx
from onnx import helper

import ort_roundtrip.generate.blocks  # noqa: F401 (registers the blocks)
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.owners import build_within
from ort_roundtrip.generate.scope import COLUMNS, Dim, Draft, NeedsOpset, Result, Scope
from ort_roundtrip.generate.site import Site
from ort_roundtrip.values.arrays import Array
from ort_roundtrip.values.models import Recipe

# Local functions came with IR version 8.
_OLDEST_IR = 8
_LARGEST_AS_ROWS = 5000


@dataclass(frozen=True)
class Generated:
    recipe: Recipe
    seed: int
    model: onnx.ModelProto
    # The scale of each output whose last bits may depend on the order of operations.
    scales: dict[str, float]
    constant_feeds: dict[str, Array]

    def feeds(self, sizes: Sequence[int]) -> dict[str, Array]:
        """Inputs in which the free row counts take `sizes` in turn."""
        rng, next_size = np.random.default_rng([self.seed, *sizes]), cycle(sizes)
        counts = {"static": self.recipe.static_rows}
        feeds = {}
        for index, rows in enumerate(self.recipe.inputs):
            if rows == "unnamed" or rows not in counts:
                counts[rows] = next(next_size)
            feeds[f"x{index}"] = rng.integers(-3, 4, (counts[rows], COLUMNS)).astype(np.float32)
        return feeds | self.constant_feeds


def generate(recipe: Recipe, seed: int, newest_opset: int | None = None) -> Generated:
    if not recipe.blocks or not recipe.inputs:
        raise InputError("A recipe needs at least one block and one input.")
    opset = min(recipe.opset, newest_opset or recipe.opset, onnx.defs.onnx_opset_version())
    while True:
        try:
            return _generate_at(recipe, seed, opset)
        except NeedsOpset as needed:
            opset = needed.opset


def _generate_at(recipe: Recipe, seed: int, opset: int) -> Generated:
    draft = Draft(opset, recipe.named_nodes, np.random.default_rng(seed))
    main = Scope(draft)
    source = _joined_inputs(recipe, main)
    results: list[Result] = []
    previous: Result | None = None
    for block in recipe.blocks:
        x = (block.chained and previous and _as_input(previous, main)) or source
        built = build_within(Site(block, main, x.name, x.shape[0]), block.owners)
        results += built
        # A weight that becomes rows would multiply the size of the next block's result.
        has_many_rows = built[0].shape[:1] == (None,) and block.size > _LARGEST_AS_ROWS
        previous = None if has_many_rows else built[0]
    results += draft.exposed
    imports = draft.opset_imports()
    model = helper.make_model(
        main.graph("generated", draft.inputs, results),
        opset_imports=imports,
        functions=draft.functions,
        ir_version=max(_OLDEST_IR, helper.find_min_ir_version_for(imports, ignore_unknown=True)),
    )
    scales = {result.name: result.scale for result in results if result.scale}
    return Generated(recipe, seed, model, scales, draft.feeds)


def _joined_inputs(recipe: Recipe, main: Scope) -> Result:
    """Declare the inputs, and join them into the one matrix that the blocks read."""
    styles: dict[str, Dim] = {"static": recipe.static_rows, "unnamed": None}
    widths: dict[str, Dim] = {"static": COLUMNS, "named": "width", "unnamed": None}
    columns = widths[recipe.columns]
    joined: Result | None = None
    for index, style in enumerate(recipe.inputs):
        rows = styles.get(style, style)
        matrix = Result(f"x{index}", "float32", (rows, columns))
        info = matrix.info()
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.denotation = f"DATA_{dim.dim_param.upper()}"
        main.draft.inputs.append(info)
        if joined is None:
            joined = matrix
        elif rows is not None and rows == joined.shape[0]:
            joined = matrix._replace(name=main.op("Max", joined.name, matrix.name))
        else:
            stacked = main.op("Concat", joined.name, matrix.name, axis=0)
            joined = Result(stacked, "float32", (None, columns))
    assert joined is not None
    return joined


def _as_input(result: Result, main: Scope) -> Result | None:
    """Require an exact result, since Sign would blow up a difference in the last bit."""
    if not result.scale and result.dtype == "float32" and result.shape[1:] == (COLUMNS,):
        return result._replace(name=main.op("Sign", result.name))
    return None
