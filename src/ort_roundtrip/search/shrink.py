"""Make a failing case as small as it can be within a time limit.

This works on the case itself, not on the draws that led to it, so it serves the gate, the
search and a user's own model alike.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from ort_roundtrip.graphs.registry import BLOCKS
from ort_roundtrip.roundtrip.runner import is_well_formed
from ort_roundtrip.values.base import Value
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Block, Recipe
from ort_roundtrip.values.steps import Externalize, FixShapes, Reload, Step

V = TypeVar("V", bound=Value)


def shrink(case: Case, still_fails: Callable[[Case], bool], seconds: float) -> Case:
    deadline, tried = time.monotonic() + seconds, {case}
    while True:
        for candidate in _simpler_cases(case):
            if time.monotonic() > deadline:
                return case
            if candidate not in tried and is_well_formed(candidate.steps):
                tried.add(candidate)
                if still_fails(candidate):
                    case = candidate
                    break
        else:
            return case


def _simpler_cases(case: Case) -> Iterator[Case]:
    """The largest cuts come first, because a crash or a hang makes each success slow."""
    recipes = _simpler_recipes(case.model) if isinstance(case.model, Recipe) else ()
    if isinstance(case.model, Recipe):
        yield replace(case, model=Recipe(), options=Options(), seed=0)
    yield replace(case, steps=())
    yield from (replace(case, steps=steps) for steps in _without_one(case.steps))
    yield from (replace(case, model=recipe) for recipe in recipes)
    for index, step in enumerate(case.steps):
        for simpler in _simpler_steps(step):
            yield replace(case, steps=_with(case.steps, index, simpler))
            # Saving twice in the same way stays so only if both saves change.
            yield replace(case, steps=tuple(simpler if s == step else s for s in case.steps))
    yield from (replace(case, options=options) for options in _with_defaults(case.options))
    yield replace(case, seed=0)


def _simpler_steps(step: Step) -> Iterator[Step]:
    yield from _with_defaults(step)
    if isinstance(step, Reload) and len(step.sizes) > 1:
        yield from (replace(step, sizes=sizes) for sizes in _without_one(step.sizes))
    if not isinstance(step, Reload | Externalize | FixShapes):
        # Where a save fails only because it loads, or only serves to make a data file.
        yield Reload(getattr(step, "load", "path"))
        yield Externalize(threshold=getattr(step, "min_size", Externalize.threshold))


def _simpler_recipes(recipe: Recipe) -> Iterator[Recipe]:
    if len(recipe.blocks) > 1:
        yield from (replace(recipe, blocks=(block,)) for block in recipe.blocks)
        yield from (replace(recipe, blocks=blocks) for blocks in _without_one(recipe.blocks))
    yield Recipe(recipe.blocks)
    for index, block in enumerate(recipe.blocks):
        for simpler in _simpler_blocks(block):
            yield replace(recipe, blocks=_with(recipe.blocks, index, simpler))
    if len(recipe.inputs) > 1:
        yield from (replace(recipe, inputs=inputs) for inputs in _without_one(recipe.inputs))
    yield from _with_defaults(recipe, keep=("blocks",))


def _simpler_blocks(block: Block) -> Iterator[Block]:
    plainest = BLOCKS[block.kind].dtypes[0]
    yield Block(block.kind, dtype=plainest)
    yield replace(block, kind=Block.kind, dtype=Block.dtype, options=())
    if block.kind != Block.kind and block.dtype in BLOCKS["passthrough"].dtypes:
        yield replace(block, kind="passthrough", options=())
    yield replace(block, dtype=plainest)
    yield from _with_defaults(block, keep=("kind", "dtype"))
    yield from (replace(block, owners=owners) for owners in _without_one(block.owners))
    yield from (replace(block, options=options) for options in _without_one(block.options))
    if block.holder.endswith("-constant") or block.holder == "overridden":
        yield replace(block, holder="overridable" if block.holder == "overridden" else "sparse")


def _with_defaults(value: V, keep: tuple[str, ...] = ()) -> Iterator[V]:
    """All fields back at their defaults, then each one alone."""
    changed = value.non_default().keys() - keep
    defaults: dict[str, Any] = {f.name: f.default for f in fields(value) if f.name in changed}
    if defaults:
        yield replace(value, **defaults)
    yield from (replace(value, **{name: default}) for name, default in defaults.items())


def _without_one(items: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    return (items[:index] + items[index + 1 :] for index in range(len(items)))


def _with(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
