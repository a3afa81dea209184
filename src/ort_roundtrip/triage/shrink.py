"""Make a failing case as small as it can be within a time limit.

This works on the case itself, not on the draws that led to it, so it serves the gate, the
search and a user's own model alike.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from itertools import islice
from typing import Any, TypeVar

from ort_roundtrip.engine.run import is_well_formed
from ort_roundtrip.generate.registry import BLOCKS, EVERY
from ort_roundtrip.generate.simplify import simpler_texts
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.base import Value
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Block, Mutant, Recipe
from ort_roundtrip.values.steps import Externalize, FixShapes, Reload, Step, Substitute

V = TypeVar("V", bound=Value)


def shrink(case: Case, still_fails: Callable[[Case], bool], seconds: float) -> Case:
    deadline, tried = time.monotonic() + seconds, {case}

    def is_better(candidate: Case) -> bool:
        if candidate in tried or not is_well_formed(candidate.steps):
            return False
        tried.add(candidate)
        return time.monotonic() < deadline and still_fails(candidate)

    while True:
        before = case
        for simplify in _PASSES:
            # After a success the pass goes on from where it was: what it tried before has failed.
            position = 0
            while True:
                candidates = enumerate(islice(simplify(case), position, None), position)
                better = next((each for each in candidates if is_better(each[1])), None)
                if better is None:
                    break
                position, case = better
        if case == before:
            return case


def _fewer_blocks(case: Case) -> Iterator[Case]:
    if isinstance(recipe := case.model, Recipe) and len(recipe.blocks) > 1:
        for blocks in (*((block,) for block in recipe.blocks), *_without_one(recipe.blocks)):
            yield replace(case, model=replace(recipe, blocks=blocks))


def _plainer_architecture(case: Case) -> Iterator[Case]:
    if isinstance(model := case.model, Architecture):
        shallower = (replace(model, layers=count) for count in range(1, model.layers))
        for plainer in (*shallower, *_with_defaults(model, keep=("family",))):
            yield replace(case, model=plainer)


def _fewer_steps(case: Case) -> Iterator[Case]:
    """The last step goes only with all the others, as it is the reload that compares outputs."""
    *earlier, last = case.steps or (Reload(),)
    if case.steps:
        yield replace(case, steps=())
    if earlier:
        yield replace(case, steps=(last,))
    yield from (replace(case, steps=(*steps, last)) for steps in _without_one(tuple(earlier)))


def _plain_model(case: Case) -> Iterator[Case]:
    if isinstance(case.model, Recipe):
        yield replace(case, model=Recipe(), options=Options(), seed=0)


def _plainer_model(case: Case) -> Iterator[Case]:
    if isinstance(case.model, Recipe):
        yield from (replace(case, model=recipe) for recipe in _simpler_recipes(case.model))


def _plainer_mutant(case: Case) -> Iterator[Case]:
    if isinstance(mutant := case.model, Mutant):
        # A pass need not fire in any other setting.
        kept = (
            "text",
            "pattern",
            "mutations",
            "is_valid",
            "fires",
            *["shapes"] * bool(mutant.fires),
        )
        for plainer in _with_defaults(mutant, keep=kept):
            yield replace(case, model=plainer)
        if any(isinstance(step, FixShapes) for step in case.steps):
            steps = tuple(step for step in case.steps if not isinstance(step, FixShapes))
            yield replace(case, model=replace(mutant, shapes="static"), steps=steps)


def _smaller_graph(case: Case) -> Iterator[Case]:
    if isinstance(mutant := case.model, Mutant):
        for text in simpler_texts(mutant.text):
            yield replace(case, model=replace(mutant, text=text, fires=()))


def _plainer_steps(case: Case) -> Iterator[Case]:
    for index, step in enumerate(case.steps):
        for simpler in _simpler_steps(step):
            yield replace(case, steps=_with(case.steps, index, simpler))
            # Saving twice in the same way stays so only if both saves change.
            yield replace(case, steps=tuple(simpler if s == step else s for s in case.steps))


def _plainer_options(case: Case) -> Iterator[Case]:
    if getattr(case.model, "fires", ()):
        return
    yield from (replace(case, options=options) for options in _with_defaults(case.options))
    for config in _without_one(case.options.config):
        yield replace(case, options=replace(case.options, config=config))
    yield replace(case, seed=0)


# The largest cuts come first, because they make each later try cheaper.
_PASSES = (
    _plain_model,
    _fewer_blocks,
    _plainer_architecture,
    _fewer_steps,
    _plainer_model,
    _plainer_mutant,
    _smaller_graph,
    _plainer_steps,
    _plainer_options,
)


def _simpler_steps(step: Step) -> Iterator[Step]:
    if isinstance(step, Substitute):
        return
    yield from _with_defaults(step)
    if isinstance(step, Reload) and len(step.sizes) > 1:
        yield from (replace(step, sizes=sizes) for sizes in _without_one(step.sizes))
    if not isinstance(step, Reload | Externalize | FixShapes):
        # Where a save fails only because it loads, or only serves to make a data file.
        yield Reload(getattr(step, "load", "path"))
        yield Externalize(threshold=getattr(step, "min_size", Externalize.threshold))


def _simpler_recipes(recipe: Recipe) -> Iterator[Recipe]:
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
    yield Block(block.kind, dtype=block.dtype, options=block.options)
    yield Block(owners=block.owners, condition=block.condition)
    yield replace(block, kind=Block.kind, dtype=Block.dtype, options=())
    if block.kind != Block.kind and block.dtype in BLOCKS["passthrough"].dtypes:
        yield replace(block, kind="passthrough", options=())
    for index, (name, chosen) in enumerate(block.options):
        for one in dict.fromkeys(BLOCKS[block.kind].options[name]) if chosen == EVERY else ():
            yield replace(block, options=_with(block.options, index, (name, one)))
    yield replace(block, dtype=plainest)
    yield from _with_defaults(block, keep=("kind", "dtype"))
    yield from (replace(block, owners=owners) for owners in _without_one(block.owners))
    yield from (replace(block, options=options) for options in _without_one(block.options))
    if block.holder.endswith("-constant") or block.holder == "overridden":
        yield replace(block, holder="overridable" if block.holder == "overridden" else "sparse")


def _with_defaults(value: V, keep: tuple[str, ...] = ()) -> Iterator[V]:
    """Yield the value with all fields back at their defaults, then with each one alone."""
    changed = value.non_default().keys() - keep
    defaults: dict[str, Any] = {f.name: f.default for f in fields(value) if f.name in changed}
    if defaults:
        yield replace(value, **defaults)
    yield from (replace(value, **{name: default}) for name, default in defaults.items())


def _without_one(items: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    return (items[:index] + items[index + 1 :] for index in range(len(items)))


def _with(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
