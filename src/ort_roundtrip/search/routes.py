"""Draw the routes that deployments take. Each such case has one, so that a failure points at it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ort_roundtrip.engine import serving
from ort_roundtrip.engine.sessions import (
    BORROWING_KEY,
    BYTES_KEY,
    IN_PLACE,
    INITIALIZERS_KEY,
    MAPPING_KEY,
)
from ort_roundtrip.engine.steps.save import RUNTIME_OPTIMIZATION_KEYS
from ort_roundtrip.generate.architectures import family_of
from ort_roundtrip.search import draw
from ort_roundtrip.search.draw import Pick, vary
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Block, Recipe
from ort_roundtrip.values.steps import Externalize, OrtSave, Reload, Step, Tool

# The keys that every session of a case gets, the baseline's too, with their values.
CASE_KEYS = {
    "optimization.constant_folding_max_output_size_in_bytes": ("128", "4096"),
    "session.disable_aot_function_inlining": ("1",),
    "session.disable_qdq_constant_folding": ("1",),
    "session.graph_optimizations_loop_level": ("0", "2"),
    "session.prepack.enable_parallel": ("1",),
    "session.strict_shape_type_inference": ("1",),
    "session.use_device_allocator_for_initializers": ("1",),
}
# Without these, a key would change nothing.
_NEEDS = {"session.disable_qdq_constant_folding": (("session.disable_quant_qdq", "1"),)}
# In a search, one case in so many takes a route, unless a focus says otherwise.
_ONE_IN = 12
# Of the other blocks, the tools refuse about half.
_TAKEN_BY_TOOLS = ("matmul", "gemm", "conv", "elementwise", "gather", "normalization")
_CHANGING_SHAPES = (((1,), (17, 3), (2, 5), (1,)), ((3, 5), (3, 5), (17, 1)), ((2,), (0,), (4, 0)))


class Route(NamedTuple):
    # A choice that its cases have, by which a release or a provider that lacks it rules it out.
    feature: str
    # Gives a case, which has only a model so far, its steps.
    draw: Callable[[Pick, Case], Case]
    # The session option keys that it sets.
    keys: tuple[str, ...] = ()
    share: int = 1


def _stored(pick: Pick) -> tuple[Step, ...]:
    """Draw the steps before a route that works with any format."""
    way = pick(None, ("external", "external", "external", "inline", "fixed", "saved"))
    if way == "saved":
        return (draw.draw_ort_save(pick),)
    if way == "inline":
        return ()
    layout = draw.draw_externalize(pick)
    return (layout, draw.draw_fix_shapes(pick)) if way == "fixed" else (layout,)


def _served(pick: Pick, **choices: str) -> Reload:
    """A reload over changing shapes. Threads and memory meet every route now and then."""
    sizes = pick([f"reload.sizes={each}" for each in _CHANGING_SHAPES], _CHANGING_SHAPES)
    step = Reload(sizes=sizes)
    step = vary(pick, step, "threads", "memory") if pick(None, (False, False, True)) else step
    return replace(step, **choices)  # type: ignore[arg-type]


def _reloading(pick: Pick, case: Case, **choices: str) -> Case:
    return replace(case, steps=(*_stored(pick), _served(pick, **choices)))


def _varying(axis: str, pick: Pick, case: Case) -> Case:
    return _reloading(pick, case, **{axis: pick(None, Reload.axes()[axis][1:])})


def _from_ort_format(load: str, pick: Pick, case: Case) -> Case:
    return replace(case, steps=(OrtSave("ort"), _served(pick, load=load)))


def _runtime_optimizations(pick: Pick, case: Case) -> Case:
    steps = (OrtSave("ort", runtime_optimizations=True), _served(pick))
    # They are those of the extended level and above.
    return replace(case, steps=steps, options=replace(case.options, level="all"))


def _from_memory(load: str, pick: Pick, case: Case) -> Case:
    layout, then = draw.draw_externalize(pick), pick(None, ("plain", "two-sessions", "save"))
    if then == "save":
        save = replace(draw.draw_ort_save(pick), load=load)
        return replace(case, steps=(layout, save, Reload()))
    return replace(case, steps=(layout, _served(pick, load=load, run=then)))


def _shared(pick: Pick, case: Case) -> Case:
    return _reloading(pick, case, load="shared-initializers", run="two-sessions")


def _adapter(pick: Pick, case: Case) -> Case:
    """An adapter can replace only a weight that is an input of the main graph too."""
    if isinstance(model := case.model, Recipe):
        block = draw.draw_block(pick, ("matmul", "gemm", "conv", "elementwise"))
        blocks = (replace(block, holder="overridden", owners=()), *model.blocks[1:])
        model = replace(model, blocks=blocks)
    elif isinstance(model, Architecture) and "lora" in family_of(model).axes:
        model = replace(model, lora=True)
    return _reloading(pick, replace(case, model=model), run="adapter")


def _through_tool(name: str, pick: Pick, case: Case) -> Case:
    if isinstance(case.model, Recipe) and pick(None, (True, True, False)):
        recipe = draw.draw_recipe(pick, kinds=_TAKEN_BY_TOOLS)
        case = replace(case, model=replace(recipe, blocks=tuple(map(_for_tools, recipe.blocks))))
    # The tools read the files with onnx.load, whose limits the shape fixers meet already.
    layout = vary(pick, Externalize(), "writer", "threshold", "file_per_tensor", "attributes")
    fixes = (draw.draw_fix_shapes(pick, "ours"),) * pick(None, (0, 0, 1))
    return replace(case, steps=(layout, *fixes, Tool(name), vary(pick, Reload(), "sizes")))


def _for_tools(block: Block) -> Block:
    """Fit a block to ORT's Python tools, which know neither sparse tensors nor functions."""
    holder = Block.holder if "sparse" in block.holder else block.holder
    return replace(block, holder=holder, owners=tuple(o for o in block.owners if o != "function"))


def _with_key(key: str, pick: Pick, case: Case) -> Case:
    config = ((key, pick(None, CASE_KEYS[key])), *_NEEDS.get(key, ()))
    return _reloading(pick, replace(case, options=replace(case.options, config=config)))


def _run(name: str, *keys: str, share: int = 2) -> Route:
    return Route(f"reload.run={name}", partial(_reloading, run=name), keys, share)


def _load(name: str, how: Callable[[str, Pick, Case], Case], *keys: str, share: int = 2) -> Route:
    return Route(f"load={name}", partial(how, name), keys, share)


ROUTES = {
    "ort-bytes": _load("ort-bytes", _from_ort_format, BYTES_KEY, INITIALIZERS_KEY, share=3),
    "ort-mapped": _load("ort-mapped", _from_ort_format, MAPPING_KEY, INITIALIZERS_KEY),
    "runtime-optimizations": Route(
        "save.runtime_optimizations=True", _runtime_optimizations, RUNTIME_OPTIMIZATION_KEYS, 2
    ),
    "borrowed-files": _load("borrowed-files", _from_memory, BORROWING_KEY),
    "borrowed-arrays": _load("borrowed-arrays", _from_memory, BORROWING_KEY),
    "shared-initializers": Route("load=shared-initializers", _shared, share=3),
    "adapter": Route("reload.run=adapter", _adapter, share=2),
    "io-binding": _run("io-binding", share=3),
    "concurrent": _run("concurrent"),
    "kept-outputs": _run("kept-outputs"),
    "context": _run("context", *serving.CONTEXT_KEYS, share=1),
    "threads": Route("route=threads", partial(_varying, "threads"), share=2),
    "memory": Route("route=memory", partial(_varying, "memory"), (serving.SHARED_ARENA_KEY,), 2),
    "max-shapes": Route(
        "reload.max_shapes=largest", partial(_varying, "max_shapes"), (serving.MAX_SHAPES_KEY,), 2
    ),
    **{
        name: Route(f"tool.name={name}", partial(_through_tool, name))
        for name in Tool.axes()["name"]
    },
    **{
        key: Route(f"options.config={key}={values[0]}", partial(_with_key, key), (key,))
        for key, values in CASE_KEYS.items()
    },
}
# The keys that the ordinary steps set, with the choices that lead to each.
_SAVED = ("step=save", "save.format=onnx", "save.data_file=model.data")
STEP_KEYS = {
    "session.disable_prepacking": ("options.prepacking=False",),
    "session.model_external_initializers_file_folder_path": ("load=bytes",),
    "session.optimized_model_external_initializers_file_name": _SAVED,
    "session.optimized_model_external_initializers_min_size_in_bytes": _SAVED,
    "session.save_external_prepacked_constant_initializers": (*_SAVED, "save.prepacks=True"),
}
# Those on which the weights take a way of their own.
OF_STORAGE = (*IN_PLACE, "runtime-optimizations", "adapter", *Tool.axes()["name"])
_NAMES = [name for name, route in ROUTES.items() for _ in range(route.share)]


def focus_words() -> dict[str, set[str]]:
    """Map each --ort-focus word that aims at routes to the features that it makes likelier."""
    words = {key: set(features) for key, features in STEP_KEYS.items()}
    for name, route in ROUTES.items():
        for word in ("routes", name, *route.keys):
            words.setdefault(word, set()).add(route.feature)
    return words


def draw_route_name(pick: Pick) -> str:
    return pick([ROUTES[name].feature for name in _NAMES], _NAMES)


def draw_route_case(pick: Pick) -> Case:
    return _taking(pick, draw_route_name(pick))


def draw_any_case(pick: Pick) -> Case:
    none = len(_NAMES) * (_ONE_IN - 1)
    features = [*(ROUTES[name].feature for name in _NAMES), *["route=none"] * none]
    name = pick(features, [*_NAMES, *[""] * none])
    return _taking(pick, name) if name else draw.draw_case(pick)


def _taking(pick: Pick, name: str) -> Case:
    case = Case(draw.draw_recipe(pick), (), draw.draw_options(pick), pick(None, range(1000)))
    return ROUTES[name].draw(pick, case)
