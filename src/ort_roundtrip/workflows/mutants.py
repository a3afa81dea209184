"""Run mutants of the patterns: a fixed list in the gate, and a sweep in a search."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from ort_roundtrip.engine.screen import Screened, Screener, screen
from ort_roundtrip.graphs.schemas import contrib_schema
from ort_roundtrip.runtime.catalog import contrib_schemas
from ort_roundtrip.runtime.releases import newest_opset
from ort_roundtrip.search.backend import Guide
from ort_roundtrip.search.draw_mutant import draw_mutant_case
from ort_roundtrip.search.reach import features_of_reach
from ort_roundtrip.search.sweep import Sweep
from ort_roundtrip.search.variants import Mutator, Variant
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.workflows.investigation import Lead
from ort_roundtrip.workflows.run import Run

_LARGEST_BATCH = 25
# The sweep mutates only a few mutants again, so it needs the passes of only some.
_SHARE_HEARD = 0.3
# The share of the gate's mutants that have the shapes which suit their pattern less.
_SHARE_OF_OTHER_SHAPES = 0.2


class _Batch(NamedTuple):
    variants: list[Variant]
    cases: list[Case]
    screened: Future[dict[Case, Screened]]


class Mutants:
    """Of the patterns that the run's focus chooses."""

    def __init__(self, run: Run, rng: Random, guide: Guide) -> None:
        self._run, self._rng, self._guide = run, rng, guide
        self._sweep = Sweep(rng, run.focus.patterns, _mutators(run)(rng))
        self.screener = Screener(run.runtimes)
        self._next: _Batch | None = None

    @property
    def batch_size(self) -> int:
        """0 if each of the patterns needs a newer opset than the runtime takes."""
        return min(len(self._sweep), _LARGEST_BATCH)

    def try_a_batch(self) -> Iterator[tuple[Case, Finding]]:
        """Give those that fail. The next batch is screened in the meantime."""
        (variants, cases, screened), self._next = self._next or self._begin(), self._begin()
        attempts = self._run.attempt_mutants(cases, screened.result())
        for variant, case, (outcome, passes, is_news) in zip(
            variants, cases, attempts, strict=True
        ):
            self._sweep.learn(variant, passes if outcome.status == "passed" else None, is_news)
            if outcome.finding and outcome.finding.fails:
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
        return draw_mutant_case(self._guide.begin(self._rng, expected), variant, self._run.focus)


def check_near_misses(run: Run, chosen: Iterable[str], count: int) -> list[Lead]:
    """The first `count` mutants of each pattern, for the gate. One lead for each new cause.

    They depend on neither the seed nor what ORT does. Others would meet old faults that nobody has
    listed yet, and turn a merge red for what it did not change.
    """
    leads: dict[str, Lead] = {}
    mutator_with = _mutators(run)
    for pattern in chosen:
        listed = _near_misses(run, pattern, mutator_with(Random(pattern)))
        cases = list(islice(listed, 1 + count))
        for batch, listens in ((cases[:1], True), (cases[1:], False)):
            attempts = run.attempt_mutants(batch, screen(batch, run.runtimes, listens))
            for case, attempt in zip(batch, attempts, strict=True):
                if (finding := attempt.outcome.finding) and finding.fails:
                    lead = run.investigator.investigate(case, finding, "generated")
                    leads.setdefault(lead.row["cause"], lead)
    return list(leads.values())


def _near_misses(run: Run, pattern: str, mutator: Mutator) -> Iterator[Case]:
    """The pattern itself comes first."""
    guide = Guide(excluded=run.lacking)
    if (root := mutator.root(pattern)) is None:
        return
    # Many passes need static shapes, but folding forestalls those that begin at a Shape.
    suits_static = all(node.op != "Shape" for node in root.parent.sketch.nodes)
    for variant in chain([root], mutator.singles(root)):
        # Each has draws of its own, so that a new route or option leaves the next one as it was.
        draws = Random(repr((pattern, variant.mutations)))
        is_other = variant is not root and draws.random() < _SHARE_OF_OTHER_SHAPES
        shaped = variant._replace(is_static=suits_static != is_other)
        yield draw_mutant_case(guide.begin(draws), shaped, run.focus)


def _mutators(run: Run) -> Callable[[Random], Mutator]:
    runtimes = run.runtimes
    newest = min(newest_opset(each.version) for each in (runtimes.runtime, runtimes.baseline))
    described = contrib_schemas(runtimes.runtime)
    contrib = {name: contrib_schema(*parts) for name, parts in described.items()}
    return lambda rng: Mutator(rng, newest, contrib)
