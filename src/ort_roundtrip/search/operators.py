"""Put single operators through the round trip, in the gate and in a search."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, count, cycle, groupby, islice
from random import Random
from typing import TypeVar

from ort_roundtrip.checks.screen import SCREENED_RELOADS, SCREENED_STEPS, screen
from ort_roundtrip.generate.operators.draw import Choose, draw_operator, forms_by_table, richness
from ort_roundtrip.generate.operators.forms import Form
from ort_roundtrip.generate.operators.typed import Operators
from ort_roundtrip.runtime.catalog import kernel_name, operators_in
from ort_roundtrip.triage.causes import FailureGroup
from ort_roundtrip.triage.run import Run
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Finding

T = TypeVar("T")
# A search looks at the clock only between its batches.
OPERATOR_BATCH, SEARCH_BATCH = 100, 10
# With so many examples in the profile, a form gets one case for each of its choices.
USUAL_EXAMPLES = 60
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
    """Draw the gate's cases.

    Without a baseline they are the same on every seed, and never more than the usual profile has,
    because the file of expected failures was made from those.
    """
    share, salt = min(examples / USUAL_EXAMPLES, 1), 0
    if run.runtimes.are_two:
        share, salt = examples / USUAL_EXAMPLES * _MORE_WITH_A_BASELINE, run.settings.seed
        share *= _MORE_IN_FOCUS if {*run.settings.focus} - {"operators"} else 1
    operators = operators_in(run.runtimes.each)
    for op, own in _by_operator(forms):
        yield from _draw_cases(operators, own, Random(f"{op}/{salt}"), share)


def _by_operator(forms: Iterable[Form]) -> list[tuple[str, list[Form]]]:
    return [(op, list(own)) for op, own in groupby(forms, lambda form: form.calls[0].op)]


def _draw_cases(
    operators: Operators, forms: Sequence[Form], rng: Random, share: float
) -> Iterator[Case]:
    """Draw one operator's cases. Its forms take turns, so a small share begins a larger one."""
    counts = {form: richness(operators, form) for form in forms}
    turns = [(turn / counts[form], form) for form in forms for turn in range(counts[form])]
    turns.sort(key=lambda each: each[0])
    decks = Decks(rng)
    draws: list[tuple[Form, Choose]] = [(f, _large) for f in forms[: math.ceil(share * len(forms))]]
    draws += [(form, decks) for _, form in islice(cycle(turns), math.ceil(share * len(turns)))]
    for form, choose in draws:
        if model := draw_operator(operators, form, choose):
            yield operator_case(model, choose)


def _large(axis: Hashable, choices: Sequence[T]) -> T:
    """Choose the plainest case of a form that is large enough for threads to share."""
    return next((each for each in choices if each == "large"), choices[0])


class OperatorSearch:
    """A search's single operators: round after round of the gate's share, in a random order."""

    def __init__(self, run: Run, rng: Random) -> None:
        self._run, self._operators = run, operators_in(run.runtimes.each)
        everything = forms_by_table(self._operators)
        in_focus = [form for table in everything for form in forms_in_focus(run, table)]
        groups = _by_operator(in_focus or chain(*everything.values()))
        self._cases = (
            case
            for _ in count()
            for _, own in rng.sample(groups, len(groups))
            for case in _draw_cases(self._operators, own, rng, 1)
        )

    def try_a_batch(self) -> Iterator[tuple[Case, Finding]]:
        """Yield the cases to follow up."""
        batch = list(islice(self._cases, SEARCH_BATCH))
        screened = screen(batch, self._run.runtimes, listens=False)
        for case in batch:
            finding = self._run.attempt_screened(case, screened.get(case)).outcome.finding
            if finding and self._run.needs_follow_up(finding):
                yield case, finding


def check_operators(run: Run, forms: Sequence[Form], examples: int) -> list[FailureGroup]:
    """Check cases of the forms, and note which kernels' values were compared."""
    groups, cases = list[FailureGroup](), cases_of(run, forms, examples)
    kernels = operators_in(run.runtimes.each).candidate.kernels.keys()
    reach = run.report.reach
    reach.operators |= kernels & {op for form in forms for op in form.operators}
    while batch := list(dict.fromkeys(islice(cases, OPERATOR_BATCH))):
        screened = screen(batch, run.runtimes, listens=False)
        groups += run.check_all(batch, screened)
        for seen in (each for each in screened.values() if each.status == "passed"):
            nodes = seen.source.model.graph.node
            reach.compared |= kernels & {f"{n.domain}.{n.op_type}".lstrip(".") for n in nodes}
    return groups
