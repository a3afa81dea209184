"""Go through the mutants of the patterns: each single mutation once, and then several at a time.

Most faults need one particular mutation of one particular pattern, and independent draws would
repeat some many times before they met the rest. So this keeps a list, which a strategy cannot.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import ort_roundtrip.graphs.mutations  # noqa: F401 (registers the mutations)
from ort_roundtrip.graphs.mutations.registry import MUTATIONS, Change, Parent, Setting
from ort_roundtrip.graphs.mutations.session import at_opset
from ort_roundtrip.graphs.mutations.shapes import SQUARED, equal_sizes, resized
from ort_roundtrip.graphs.patterns import Pattern, patterns
from ort_roundtrip.graphs.schemas import Schema
from ort_roundtrip.graphs.sketch import Sketch, sketch_of
from ort_roundtrip.graphs.sketch_text import checked, text_of

_MOST_MUTATIONS = 3
# How often a mutant is mutated again while its pattern still has single mutations left.
_SHARE_OF_PAIRS = 0.15
_SHARE_RERUN = 0.05
# How often a mutant gets equal dimensions though it is valid without.
_SHARE_SQUARED = 0.1
# The share of its turns that a pattern gets if it fires nothing here, or fails as it is.
_SHARE_IF_IDLE = 0.2
_TRIES = 20


class Variant(NamedTuple):
    """A pattern after some mutations, each given as its kind and what it changed."""

    pattern: str
    mutations: tuple[str, ...]
    parent: Parent
    text: str
    # It has passed before, and is drawn again to meet other storage, shapes and options.
    has_run: bool = False
    is_static: bool = False

    @property
    def config(self) -> Mapping[str, str]:
        return self.parent.sketch.config


@dataclass
class _Line:
    """A pattern and its descendants."""

    root: Variant
    # What it fires as it is: with static shapes, and without.
    fired: dict[bool, frozenset[str]] = field(default_factory=dict)
    # It passes as it is, and is rewritten if it is meant to be.
    is_live: bool = False
    singles: Iterator[tuple[str, Change]] | None = None
    # Near misses: mutants that still fire a pass, and so are worth mutating again.
    corpus: list[Variant] = field(default_factory=list)
    merits: list[float] = field(default_factory=list)

    @property
    def passes(self) -> frozenset[str]:
        return frozenset().union(*self.fired.values())

    @property
    def has_rewrite(self) -> bool:
        """Not if it is for the memory planner, say."""
        pattern = patterns()[self.root.pattern]
        return bool(pattern.passes or pattern.rules)

    @property
    def best_shapes(self) -> list[bool]:
        """Some passes need static shapes, and folding forestalls others."""
        meant = set(patterns()[self.root.pattern].passes)
        hits = {is_static: len(passes & meant) for is_static, passes in self.fired.items()}
        best = [is_static for is_static in hits if hits[is_static] == max(hits.values())]
        return [False, True, *best * 8]


class Sweep:
    def __init__(
        self,
        rng: Random,
        chosen: Iterable[Pattern],
        newest_opset: int,
        contrib: Mapping[str, Schema],
    ) -> None:
        others: list[tuple[str, Sketch]] = []
        self._rng, self._setting = rng, Setting(rng, newest_opset, contrib, others)
        self._seen: set[int] = set()
        for name, pattern in patterns().items():
            sketch = sketch_of(pattern)
            others.append((name, at_opset(sketch, min(sketch.opset, newest_opset))))
        sketches = dict(others)
        roots = (self._variant(each.name, (), sketches[each.name]) for each in chosen)
        self._lines = {root.pattern: _Line(root) for root in roots if root}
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
        is_pair = line.corpus and self._rng.random() < _SHARE_OF_PAIRS
        single = None if is_pair else self._single(line)
        return single or self._descendant(line) or line.root._replace(has_run=True)

    def passes_of(self, variant: Variant) -> frozenset[str]:
        """Those that its pattern fires."""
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
            line.corpus.append(variant)
            line.merits.append((1 + 3 * keeps + 4 * brings + 4 * is_news) / len(variant.mutations))

    def _single(self, line: _Line) -> Variant | None:
        line.singles = line.singles or iter(self._in_order(line.root.parent))
        children = (self._child(line.root, kind, change) for kind, change in line.singles)
        return next(filter(None, children), None)

    def _in_order(self, parent: Parent) -> list[tuple[str, Change]]:
        """The kinds of mutation take turns, and each visits every site before it returns."""
        ranked = []
        for kind, (propose, share) in MUTATIONS.items():
            changes = list(propose(parent))
            self._rng.shuffle(changes)
            visits: Counter[str] = Counter()
            by_visit: list[tuple[int, int, Change]] = []
            for change in changes:
                visits[change.site] += 1
                by_visit.append((visits[change.site], len(by_visit), change))
            for place, (_, _, change) in enumerate(sorted(by_visit)):
                ranked.append(((place + self._rng.random()) / share, kind, change))
        return [(kind, change) for _, kind, change in sorted(ranked, key=lambda each: each[0])]

    def _elder(self, line: _Line) -> Variant:
        return self._rng.choices([line.root, *line.corpus], [1, *line.merits])[0]

    def _descendant(self, line: _Line) -> Variant | None:
        for _ in range(_TRIES):
            elder = self._elder(line)
            (kind,) = self._rng.choices(list(MUTATIONS), [m.share for m in MUTATIONS.values()])
            changes = list(MUTATIONS[kind].propose(elder.parent))
            if changes and (child := self._child(elder, kind, self._rng.choice(changes))):
                return child
        return None

    def _child(self, elder: Variant, kind: str, change: Change) -> Variant | None:
        """A change that does not fit the sizes is tried again with all of them equal."""
        mutations = (*elder.mutations, f"{kind}: {change.site} {change.choice}".strip())
        plain = [(mutations, change.sketch)]
        square = resized(change.sketch, equal_sizes(elder.parent))
        squared = [((*mutations, SQUARED), square)] if square != change.sketch else []
        tries = squared + plain if self._rng.random() < _SHARE_SQUARED else plain + squared
        for labels, sketch in tries:
            if variant := self._variant(elder.pattern, labels, sketch):
                identity = hash((variant.text, *variant.config.items()))
                is_new = identity not in self._seen
                self._seen.add(identity)
                return variant if is_new and sketch != elder.parent.sketch else None
        return None

    def _variant(self, pattern: str, mutations: tuple[str, ...], sketch: Sketch) -> Variant | None:
        sketch = sketch.pruned()
        infos = checked(sketch) if sketch.opset <= self._setting.newest_opset else None
        if infos is None:
            return None
        parent = Parent(sketch, infos, self._setting)
        return Variant(pattern, mutations, parent, text_of(sketch, infos))
