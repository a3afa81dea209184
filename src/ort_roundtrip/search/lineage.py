"""Go through the mutants of the patterns: each opset and type, each single mutation, then several.

Most faults need one particular mutation of one particular pattern, and independent draws would
repeat some many times before they met the rest. So this keeps a list, which a strategy cannot.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from random import Random

from ort_roundtrip.generate.patterns import patterns
from ort_roundtrip.search.variants import Mutator, Variant

_MOST_MUTATIONS = 3
# How often a mutant is mutated again while its pattern still has single mutations left.
_SHARE_OF_PAIRS = 0.15
_SHARE_RERUN = 0.05
# How often a single mutation is made at another opset or in another type than the pattern's own.
_SHARE_ON_A_BASE = 0.3
# The share of its turns that a pattern gets if it fires nothing here, or fails as it is.
_SHARE_IF_IDLE = 0.2
_TRIES = 20


@dataclass
class _Line:
    """A pattern and its descendants."""

    root: Variant
    untried_bases: Iterator[Variant]
    singles: Iterator[Variant]
    # The pattern at the other opsets, and in the other types, that still fire its passes.
    bases: list[Variant] = field(default_factory=list)
    # What it fires as it is: with static shapes, and without.
    fired: dict[bool, frozenset[str]] = field(default_factory=dict)
    # It passes as it is, and is rewritten if it is meant to be.
    is_live: bool = False
    # Near misses: mutants that still fire a pass, and so are worth mutating again.
    corpus: list[Variant] = field(default_factory=list)
    merits: list[float] = field(default_factory=list)

    @property
    def passes(self) -> frozenset[str]:
        return frozenset().union(*self.fired.values())

    @property
    def has_rewrite(self) -> bool:
        """Whether the pattern aims at a pass, and not at the memory planner, say."""
        pattern = patterns()[self.root.pattern]
        return bool(pattern.passes or pattern.rules)

    @property
    def best_shapes(self) -> list[bool]:
        """Some passes need static shapes, and folding forestalls others."""
        meant = set(patterns()[self.root.pattern].passes)
        hits = {is_static: len(passes & meant) for is_static, passes in self.fired.items()}
        best = [is_static for is_static in hits if hits[is_static] == max(hits.values())]
        return [False, True, *best * 8]


class Lineages:
    def __init__(self, rng: Random, chosen: Iterable[str], mutator: Mutator) -> None:
        self._rng, self._mutator = rng, mutator
        roots = filter(None, map(mutator.root, chosen))
        self._lines = {
            root.pattern: _Line(root, mutator.bases(root), mutator.singles(root)) for root in roots
        }
        self._turns: list[_Line] = []

    def __len__(self) -> int:
        return len(self._lines)

    def draw(self) -> Variant:
        """The patterns take turns. Tell `learn` how the result fared."""
        while True:
            if not self._turns:
                self._turns = self._rng.sample(list(self._lines.values()), len(self._lines))
            line = self._turns.pop()
            if untried := {False, True} - line.fired.keys():
                return line.root._replace(is_static=min(untried))
            if line.is_live or self._rng.random() < _SHARE_IF_IDLE:
                return self._next_of(line)._replace(is_static=self._rng.choice(line.best_shapes))

    def _next_of(self, line: _Line) -> Variant:
        if self._rng.random() < _SHARE_RERUN:
            return self._rng.choice([line.root, self._elder(line)])._replace(has_run=True)
        if base := next(line.untried_bases, None):
            return base._replace(is_base=True)
        is_pair = line.corpus and self._rng.random() < _SHARE_OF_PAIRS
        single = None if is_pair else next(line.singles, None)
        if single and line.bases and self._rng.random() < _SHARE_ON_A_BASE:
            return self._mutator.on_base(single, self._rng.choice(line.bases))
        return single or self._descendant(line) or line.root._replace(has_run=True)

    def passes_of(self, variant: Variant) -> frozenset[str]:
        """Return the passes that the variant's pattern fires."""
        return self._lines[variant.pattern].passes

    def learn(self, variant: Variant, passes: frozenset[str] | None, is_news: bool) -> None:
        """`passes` is None unless its case passed. News is a pass or kernel with a new choice."""
        line = self._lines[variant.pattern]
        if not variant.mutations:
            if variant.is_static not in line.fired:
                line.fired[variant.is_static] = passes or frozenset()
                line.is_live |= passes is not None and bool(passes or not line.has_rewrite)
        elif passes is None or (line.has_rewrite and not passes):
            return
        elif not variant.has_run and len(variant.mutations) < _MOST_MUTATIONS:
            # Most of all, one that keeps the pattern's rewrite and brings in another.
            keeps, brings = passes >= line.fired[variant.is_static], bool(passes - line.passes)
            if variant.is_base and keeps:
                line.bases.append(variant)
            line.corpus.append(variant)
            line.merits.append((1 + 3 * keeps + 4 * brings + 4 * is_news) / len(variant.mutations))

    def _elder(self, line: _Line) -> Variant:
        return self._rng.choices([line.root, *line.corpus], [1, *line.merits])[0]

    def _descendant(self, line: _Line) -> Variant | None:
        tries = (self._mutator.any_child(self._elder(line)) for _ in range(_TRIES))
        return next(filter(None, tries), None)
