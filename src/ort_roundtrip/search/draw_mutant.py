"""Draw what surrounds a mutant: its shapes, its holders, its session and its steps."""

from dataclasses import replace

from ort_roundtrip.graphs.mutant import fits_its_owner
from ort_roundtrip.search.draw import (
    Pick,
    draw_fix_shapes,
    draw_options,
    draw_ort_save,
    draw_steps,
    vary,
)
from ort_roundtrip.search.focus import Focus
from ort_roundtrip.search.variants import Variant
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.steps import FixShapes, Reload, Step

# Steps cost more than all the rest of a case, and most faults of the optimizer need none.
_FIRST_ROUTES = (*["none"] * 78, "fixed", "saved")
_LATER_ROUTES = ("none", "none", "fixed", "fixed", "saved", "stored", "stored")


def draw_mutant_case(pick: Pick, variant: Variant, focus: Focus) -> Case:
    """A mutant's first run has nothing that could keep a pass from firing."""
    shapes = "static" if variant.is_static else "declared"
    mutant = Mutant(variant.text, shapes, pattern=variant.pattern, mutations=variant.mutations)
    options = Options()
    if variant.has_run:
        mutant = vary(pick, mutant, "holder", "named_nodes")
        owned = vary(pick, mutant, "owner", "captured")
        mutant = owned if owned.owner != "main" and fits_its_owner(owned) else mutant
        options = draw_options(pick)
    route = pick(None, _LATER_ROUTES if variant.has_run else _FIRST_ROUTES)
    steps: tuple[Step, ...] = ()
    if route == "fixed" or focus.fixes_shapes:
        mutant = replace(mutant, shapes=pick(None, ("declared", "named", "unnamed")))
        steps = (draw_fix_shapes(pick) if variant.has_run else FixShapes(), Reload())
    elif route == "saved":
        steps = (draw_ort_save(pick), Reload())
    elif route == "stored":
        mutant, steps = vary(pick, mutant, "shapes"), draw_steps(pick)
    config = {key: pick(None, values) for key, values in focus.config.items()} | {**variant.config}
    options = replace(options, config=tuple(sorted(config.items())))
    return Case(mutant, steps, options, pick(None, range(1000)))
