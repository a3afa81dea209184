"""Draw the parts of a case. Each axis is drawn on its own, so any combination can appear.

The choices come from a `Pick`: Hypothesis's, which `backend.py` gives a lean.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import ort_roundtrip.generate.blocks  # noqa: F401 (registers the blocks)
from ort_roundtrip.engine.run import is_well_formed
from ort_roundtrip.engine.sessions import IN_PLACE, LOADS
from ort_roundtrip.engine.steps.fix_shapes import INPUTS_ONLY, REWRITES, TAKES_NO_ZERO
from ort_roundtrip.engine.steps.move import FOLDER_LAYOUTS
from ort_roundtrip.generate.features import feature
from ort_roundtrip.generate.owners import OWNERS
from ort_roundtrip.generate.registry import BLOCKS
from ort_roundtrip.values.base import Value
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Block, Recipe
from ort_roundtrip.values.steps import (
    Compile,
    Externalize,
    FixShapes,
    Move,
    OrtSave,
    Reload,
    Step,
)

T = TypeVar("T")
V = TypeVar("V", bound=Value)

SHAPES = {
    "static": ("static",),
    "dynamic": ("batch", "batch", "sequence", "unnamed"),
    "any": ("batch", "batch", "batch", "static", "sequence", "unnamed"),
}


class Pick(Protocol):
    def __call__(self, features: Sequence[str] | None, choices: Sequence[T]) -> T:
        """Return one of `choices`, which `features` names unless it is None."""


def one_of(pick: Pick, tag: str, name: str, choices: Sequence[T]) -> T:
    return pick([feature(tag, name, choice) for choice in choices], choices)


def vary(pick: Pick, value: V, *names: str) -> V:
    axes = value.axes()
    return replace(value, **{name: one_of(pick, value.tag, name, axes[name]) for name in names})


def _how_many(pick: Pick, what: str, counts: Sequence[int]) -> int:
    return pick([f"{what}={count}" for count in counts], counts)


def _load(pick: Pick) -> str:
    """Draw a load route. routes.py draws the ones that use the weights in place."""
    return one_of(pick, "", "load", ["path", "path", *(n for n in LOADS if n not in IN_PLACE)])


def draw_block(pick: Pick, kinds: Sequence[str] | None = None) -> Block:
    names = [name for name in kinds or BLOCKS for _ in range(BLOCKS[name].share)]
    name = one_of(pick, "block", "kind", names)
    kind = BLOCKS[name]
    options = [(key, one_of(pick, "block", key, choices)) for key, choices in kind.options.items()]
    depth = _how_many(pick, "depth", (0, 0, 0, 0, 1, 1, 1, 2))
    block = Block(
        name,
        dtype=one_of(pick, "block", "dtype", kind.dtypes),
        owners=tuple(one_of(pick, "block", "owners", ["if", *OWNERS]) for _ in range(depth)),
        options=tuple((key, value) for key, value in options if value != kind.options[key][0]),
    )
    return vary(
        pick,
        block,
        "holder",
        "encoding",
        "role",
        *(["size"] if kind.sized else []),
        *(["captured"] if block.owners else []),
        *(["condition"] if {"if", "loop"} & set(block.owners) else []),
        *(["twin_names"] if "if" in block.owners else []),
    )


def draw_recipe(pick: Pick, shapes: str = "any", kinds: Sequence[str] | None = None) -> Recipe:
    blocks = [draw_block(pick, kinds)]
    for _ in range(_how_many(pick, "blocks", (1, 1, 2, 2, 3, 4)) - 1):
        blocks.append(vary(pick, draw_block(pick, kinds), "chained"))
    inputs = [one_of(pick, "recipe", "inputs", SHAPES[shapes])]
    for _ in range(pick(None, (0, 0, 0, 1, 2))):
        others = SHAPES["static" if shapes == "static" else "any"]
        inputs.append(one_of(pick, "recipe", "inputs", others))
    return vary(
        pick,
        Recipe(tuple(blocks), tuple(inputs)),
        "opset",
        "named_nodes",
        *(["columns"] if shapes != "static" else []),
        *(["static_rows"] if "static" in inputs else []),
    )


def draw_options(pick: Pick) -> Options:
    return vary(pick, Options(), "level", "prepacking")


def draw_externalize(pick: Pick, writer: str | None = None) -> Externalize:
    step = Externalize(writer) if writer else vary(pick, Externalize(), "writer")
    step = vary(pick, step, "threshold", "data_file", "file_per_tensor", "attributes")
    if step.writer == "onnx":
        return step
    return vary(pick, step, "alignment", "sparse", "terse" if step.file_per_tensor else "reverse")


def draw_ort_save(pick: Pick, format: str | None = None) -> OrtSave:
    step = OrtSave(format) if format else vary(pick, OrtSave(), "format")
    step = replace(step, load=_load(pick))
    if step.format == "onnx":
        step = vary(pick, step, "data_file")
    return vary(pick, step, "min_size", "prepacks") if step.data_file else step


def draw_compile(pick: Pick) -> Compile:
    step = vary(pick, Compile(load=_load(pick)), "target", "weights")
    return vary(pick, step, "min_size") if step.weights.endswith("file") else step


def draw_fix_shapes(pick: Pick, route: str | None = None) -> FixShapes:
    routes = ["ours", *(name for name in REWRITES if name != INPUTS_ONLY)]
    route = route or one_of(pick, "fix-shapes", "route", routes)
    sizes = [s for s in FixShapes.axes()["sizes"] if 0 not in s or route not in TAKES_NO_ZERO]
    return FixShapes(route, one_of(pick, "fix-shapes", "sizes", sizes))


def draw_move(pick: Pick) -> Move:
    return vary(pick, Move(one_of(pick, "move", "layout", list(FOLDER_LAYOUTS))), "folder")


def draw_reload(pick: Pick) -> Reload:
    return vary(pick, Reload(_load(pick)), "sizes")


_STEP_DRAWS: dict[str, Any] = {
    Externalize.tag: draw_externalize,
    FixShapes.tag: draw_fix_shapes,
    OrtSave.tag: draw_ort_save,
    Compile.tag: draw_compile,
    Move.tag: draw_move,
    Reload.tag: draw_reload,
}
_FIRST_STEPS = ("externalize", "externalize", "externalize", "fix-shapes", "save", "compile")
_LATER_STEPS = ("fix-shapes", "save", "save", "compile", "move", "move", "externalize", "again")


def draw_steps(pick: Pick) -> tuple[Step, ...]:
    steps: tuple[Step, ...] = ()
    for _ in range(_how_many(pick, "steps", (1, 2, 2, 2, 3, 3, 4))):
        tags: tuple[str, ...] = _LATER_STEPS if steps else _FIRST_STEPS
        # Only "again" repeats a kind of step at once, so that a theme cannot fill a case with one.
        tags = tuple(tag for tag in tags if not steps or tag != steps[-1].tag)
        tag = pick([f"step={tag}" for tag in tags], tags)
        step = steps[-1] if tag == "again" else _STEP_DRAWS[tag](pick)
        # A rewrite starts again from the dynamic model, so check the last one's result first.
        reruns = isinstance(step, FixShapes) and any(isinstance(s, FixShapes) for s in steps)
        longer = (*steps, Reload(), step) if reruns else (*steps, step)
        if is_well_formed(longer):
            steps = longer
    return (*steps, draw_reload(pick))


def draw_case(pick: Pick) -> Case:
    return Case(draw_recipe(pick), draw_steps(pick), draw_options(pick), pick(None, range(1000)))
