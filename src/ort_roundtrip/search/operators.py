"""Put single operators through the round trip: the gate's share of each table's forms."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from random import Random
from typing import TypeVar

from ort_roundtrip.checks.screen import SCREENED_RELOADS, SCREENED_STEPS, screen
from ort_roundtrip.generate.operators.draw import Choose, draw_operator, forms_by_table, richness
from ort_roundtrip.generate.operators.forms import Form
from ort_roundtrip.runtime.catalog import kernel_name, operators_in
from ort_roundtrip.triage.causes import FailureGroup
from ort_roundtrip.triage.run import Run
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant

T = TypeVar("T")
_BATCH = 100
# How many cases a form gets for each of its choices, in the gate's usual profile.
_DRAWS_PER_CHOICE, _USUAL_EXAMPLES = 1.0, 60
# A baseline doubles the time that may be taken, and adds one session to three.
_MORE_WITH_A_BASELINE = 1.7
_MORE_IN_FOCUS = 10
_STEPS = (0, 0, 0, 1, 1, 2)
_RELOADS = (*[0] * 11, 1)


class Decks:
    """Deals each axis's choices in a shuffled order, so that all come up before any returns."""

    def __init__(self, rng: Random) -> None:
        self._rng, self._left = rng, dict[Hashable, list[int]]()

    def __call__(self, axis: Hashable, choices: Sequence[T]) -> T:
        left = self._left.setdefault((axis, len(choices)), [])
        if not left:
            left += range(len(choices))
            self._rng.shuffle(left)
        return choices[left.pop()]


def operator_case(model: Mutant, choose: Choose) -> Case:
    """Give a model of one operator its steps."""
    op = model.pattern
    steps = SCREENED_STEPS[choose((op, "steps"), _STEPS)]
    reload = SCREENED_RELOADS[1 if op == "Identity" else choose((op, "reload"), _RELOADS)]
    # A constant then reaches its kernel at run time, or a pass that expects it to be gone.
    has_constant_node = "mutant () " in model.text or "= Cast" in model.text
    is_unfolded = has_constant_node and choose((op, "folding"), (False, False, True))
    options = Options(disabled=("ConstantFolding",) * is_unfolded)
    return Case(model, (*steps, reload), options, choose((op, "seed"), range(10)))


def forms_in_focus(run: Run, table: str) -> list[Form]:
    forms = forms_by_table(operators_in(run.runtimes.each))[table]
    words = {word.lower() for word in run.settings.focus}
    if not words or "operators" in words:
        return forms
    return [f for f in forms if any(kernel_name(op).lower() in words for op in f.operators)]


def cases_of(run: Run, forms: Iterable[Form], examples: int) -> Iterator[Case]:
    """Draw the cases. Without a baseline they are the same on every seed, as the mutants are."""
    operators, are_two = operators_in(run.runtimes.each), run.runtimes.are_two
    share = _DRAWS_PER_CHOICE * examples / _USUAL_EXAMPLES * _MORE_WITH_A_BASELINE**are_two
    share *= _MORE_IN_FOCUS if are_two and {*run.settings.focus} - {"operators"} else 1
    for op, own in groupby(forms, lambda form: form.calls[0].op):
        choose = Decks(Random(f"{op}/{run.settings.seed * are_two}"))
        for form in own:
            count = math.ceil(share * richness(operators, form))
            models = (draw_operator(operators, form, choose) for _ in range(count))
            yield from (operator_case(model, choose) for model in models if model)


def check_operators(run: Run, forms: Sequence[Form], examples: int) -> list[FailureGroup]:
    """Check cases of the forms, and note which kernels' values were compared."""
    groups, cases = list[FailureGroup](), cases_of(run, forms, examples)
    kernels = operators_in(run.runtimes.each).candidate.kernels.keys()
    reach = run.report.reach
    reach.operators |= kernels & {op for form in forms for op in form.operators}
    while batch := list(dict.fromkeys(islice(cases, _BATCH))):
        screened = screen(batch, run.runtimes, listens=False)
        groups += run.check_all(batch, screened)
        for seen in (each for each in screened.values() if each.status == "passed"):
            nodes = seen.source.model.graph.node
            reach.compared |= kernels & {f"{n.domain}.{n.op_type}".lstrip(".") for n in nodes}
    return groups
