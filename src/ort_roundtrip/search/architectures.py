"""Draw whole models, and take them through the steps and routes that a recipe takes."""

from dataclasses import replace
from itertools import cycle

from ort_roundtrip.engine.steps.fix_shapes import TAKES_NO_ZERO
from ort_roundtrip.generate.architectures import FAMILIES
from ort_roundtrip.search import draw
from ort_roundtrip.search.draw import Pick, vary
from ort_roundtrip.search.routes import ROUTES, draw_route_name
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.steps import FixShapes, Reload, Step


def draw_architecture(pick: Pick, family: str | None = None) -> Architecture:
    names = [name for name, each in FAMILIES.items() for _ in each.precisions]
    name = family or draw.one_of(pick, Architecture.tag, "family", names)
    precision = draw.one_of(pick, Architecture.tag, "precision", FAMILIES[name].precisions)
    return vary(pick, Architecture(name, precision), "layers", "width", *FAMILIES[name].axes)


def draw_architecture_case(pick: Pick) -> Case:
    model = draw_architecture(pick)
    case = Case(model, (), draw.draw_options(pick), pick(None, range(1000)))
    if pick(None, (False, True)):
        case = ROUTES[draw_route_name(pick)].draw(pick, case)
    else:
        case = replace(case, steps=draw.draw_steps(pick))
    runs = pick(None, FAMILIES[model.family].runs)
    # A decoder's first fix is for its prompt, and its second for a token.
    fixes = cycle(runs[pick(None, (0, 0, 1)) :])
    is_fixed = any(isinstance(step, FixShapes) for step in case.steps)
    shares_cache = model.attention == "group-query" and not model.merged and not is_fixed

    def sized(step: Step) -> Step:
        if isinstance(step, FixShapes):
            taken = (sizes for sizes in fixes if 0 not in sizes or step.route not in TAKES_NO_ZERO)
            return replace(step, sizes=next(taken))
        if not isinstance(step, Reload):
            return step
        if shares_cache and step.run in ("plain", "io-binding") and pick(None, (False, True)):
            return replace(step, sizes=runs, run="shared-cache")
        return replace(step, sizes=runs)

    return replace(case, steps=tuple(map(sized, case.steps)))
