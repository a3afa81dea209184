"""Run mutants of the patterns: a fixed list in the gate, and a sweep in a search."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice
from random import Random
from typing import NamedTuple

from ort_roundtrip.checks.screen import Screened, Screener, screen
from ort_roundtrip.generate.as_written import firing_case, suits_static_shapes
from ort_roundtrip.generate.mutant import fits_its_owner
from ort_roundtrip.generate.operators.forms import DOMAINS
from ort_roundtrip.generate.patterns import OWN_PATTERNS, patterns
from ort_roundtrip.runtime.catalog import catalog_of
from ort_roundtrip.search.backend import Guide
from ort_roundtrip.search.draw import (
    Pick,
    draw_fix_shapes,
    draw_options,
    draw_ort_save,
    draw_steps,
    vary,
)
from ort_roundtrip.search.focus import Focus, focus_of_run
from ort_roundtrip.search.lineage import Lineages
from ort_roundtrip.search.variants import Mutator, Variant
from ort_roundtrip.triage.causes import FailureGroup
from ort_roundtrip.triage.run import Run
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.coverage import features_of_reach
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import FixShapes, Reload, Step

_LARGEST_BATCH = 25
# The sweep mutates only a few mutants again, so it needs the passes of only some.
_SHARE_HEARD = 0.3
# The share of the gate's mutants that have the shapes which suit their pattern less.
_SHARE_OF_OTHER_SHAPES = 0.2
# Steps cost more than all the rest of a case, and most faults of the optimizer need none.
_FIRST_ROUTES = (*["none"] * 78, "fixed", "saved")
_LATER_ROUTES = ("none", "none", "fixed", "fixed", "saved", "stored", "stored")


class _Batch(NamedTuple):
    variants: list[Variant]
    cases: list[Case]
    screened: Future[dict[Case, Screened]]


class Mutants:
    """A search's mutants, of the patterns that the run's focus chooses."""

    def __init__(self, run: Run, rng: Random, guide: Guide) -> None:
        self._run, self._rng, self._guide, self._focus = run, rng, guide, focus_of_run(run)
        self._sweep = Lineages(rng, self._focus.patterns, _mutators(run)(rng))
        self.screener = Screener(run.runtimes)
        self._next: _Batch | None = None

    @property
    def batch_size(self) -> int:
        """The size is 0 if each of the patterns needs a newer opset than the runtime takes."""
        return min(len(self._sweep), _LARGEST_BATCH)

    def try_a_batch(self) -> Iterator[tuple[Case, Finding]]:
        """Yield the cases to follow up. The next batch is screened in the meantime."""
        (variants, cases, screened), self._next = self._next or self._begin(), self._begin()
        for variant, case in zip(variants, cases, strict=True):
            outcome, passes, is_news = self._run.attempt_screened(case, screened.result().get(case))
            self._sweep.learn(variant, passes if outcome.status == "passed" else None, is_news)
            if outcome.finding and self._run.needs_follow_up(outcome.finding):
                yield case, outcome.finding

    def _begin(self) -> _Batch:
        variants = [self._sweep.draw() for _ in range(self.batch_size)]
        cases = list(map(self._case_of, variants))
        is_a_root = any(not (each.mutations or each.has_run) for each in variants)
        listens = is_a_root or self._rng.random() < _SHARE_HEARD
        return _Batch(variants, cases, self.screener.begin(cases, listens))

    def _case_of(self, variant: Variant) -> Case:
        # So that the draws favour the storage and the options that these passes have not met.
        expected = features_of_reach(self._sweep.passes_of(variant))
        return draw_mutant_case(self._guide.begin(self._rng, expected), variant, self._focus)


def check_near_misses(run: Run, chosen: Iterable[str], count: int) -> list[FailureGroup]:
    """Check each pattern and its first `count` mutants, for the gate.

    Without a baseline they are the same on every seed. Others would meet old faults that nobody
    has listed yet, and turn a merge red for what it did not change.
    """
    groups: list[FailureGroup] = []
    mutator_with, salt = _mutators(run), f"/{run.settings.seed}" * run.runtimes.are_two
    for name in chosen:
        groups += _check_as_written(run, name)
        cases = list(
            islice(_near_misses(run, name, mutator_with(Random(name + salt)), salt), count)
        )
        groups += run.check_all(cases, screen(cases, run.runtimes, listens=False))
    return groups


def _check_as_written(run: Run, name: str) -> list[FailureGroup]:
    """A user's new fusion must fire. That the baseline lacks it too is no excuse."""
    case = firing_case(patterns()[name], run.runtimes.runtime.version)
    finding = run.triage.outcome(case).finding if name in OWN_PATTERNS else None
    if finding and finding.symptom == "larger" and not finding.known:
        return list(filter(None, [run.check(case, is_strict=True).group]))
    return run.check_all([case], {})


def _near_misses(run: Run, pattern: str, mutator: Mutator, salt: str) -> Iterator[Case]:
    guide = Guide(excluded=run.lacking)
    if (root := mutator.root(pattern)) is None:
        return
    for variant in mutator.singles(root):
        # Each has draws of its own, so that a new route or option leaves the next one as it was.
        draws = Random(repr((pattern, variant.mutations)) + salt)
        is_other = draws.random() < _SHARE_OF_OTHER_SHAPES
        shaped = variant._replace(is_static=suits_static_shapes(root.parent.sketch) != is_other)
        yield draw_mutant_case(guide.begin(draws), shaped, focus_of_run(run))


def _mutators(run: Run) -> Callable[[Random], Mutator]:
    schemas = catalog_of(run.runtimes.runtime).schemas.items()
    contrib = {op: each[-1] for op, each in schemas if op.rpartition(".")[0] == DOMAINS["ms"]}
    return lambda rng: Mutator(rng, run.runtimes.newest_opset, contrib)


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
