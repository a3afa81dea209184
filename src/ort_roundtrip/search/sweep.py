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
from ort_roundtrip.graphs.mutations.shapes import equal_sizes, resized
from ort_roundtrip.graphs.patterns import Pattern, patterns
from ort_roundtrip.graphs.schemas import Schema
from ort_roundtrip.graphs.sketch import Sketch, sketch_of
from ort_roundtrip.graphs.sketch_text import checked, text_of

_MOST_MUTATIONS = 3
# How often a mutant is mutated again while its pattern still has single mutations left.
_SHARE_OF_PAIRS = 0.15
_SHARE_RERUN = 0.08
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

    @property
    def config(self) -> Mapping[str, str]:
        return self.parent.sketch.config


@dataclass
class _Line:
    """A pattern and its descendants."""

    root: Variant
    # None until the pattern has run as it is.
    passes: frozenset[str] | None = None
    is_idle: bool = False
    singles: Iterator[tuple[str, Change]] | None = None
    # Near misses: mutants that still fire a pass, and so are worth mutating again.
    corpus: list[Variant] = field(default_factory=list)
    merits: list[float] = field(default_factory=list)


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

    def __bool__(self) -> bool:
        return bool(self._lines)

    def draw(self) -> Variant:
        """The patterns take turns. Tell `learn` how the result fared."""
        while True:
            if not self._turns:
                self._turns = self._rng.sample(list(self._lines.values()), len(self._lines))
            line = self._turns.pop()
            if line.passes is None:
                return line.root
            if line.is_idle and self._rng.random() > _SHARE_IF_IDLE:
                continue
            if self._rng.random() < _SHARE_RERUN:
                elder = self._elder(line) if self._rng.random() < 0.5 else line.root
                return elder._replace(has_run=True)
            is_pair = line.corpus and self._rng.random() < _SHARE_OF_PAIRS
            single = None if is_pair else self._single(line)
            return single or self._descendant(line) or line.root._replace(has_run=True)

    def learn(self, variant: Variant, passes: frozenset[str], has_passed: bool, news: int) -> None:
        """`news` counts the pairs of a pass or a kernel and a choice that no earlier case made."""
        line = self._lines[variant.pattern]
        if line.passes is None:
            line.passes, line.is_idle = passes, not (passes and has_passed)
        elif (
            has_passed
            and passes
            and not variant.has_run
            and len(variant.mutations) < _MOST_MUTATIONS
        ):
            # Most of all, one that keeps the pattern's rewrite and brings in another.
            merit = (
                1 + 3 * (passes >= line.passes) + 4 * bool(passes - line.passes) + 4 * bool(news)
            )
            line.corpus.append(variant)
            line.merits.append(merit / len(variant.mutations) ** 2)

    def _single(self, line: _Line) -> Variant | None:
        line.singles = line.singles or iter(self._in_order(line.root.parent))
        children = (self._child(line.root, kind, change) for kind, change in line.singles)
        return next(filter(None, children), None)

    def _in_order(self, parent: Parent) -> list[tuple[str, Change]]:
        """Every site comes once before any comes again, and the kinds of mutation take turns."""
        ranked = []
        for kind, mutate in MUTATIONS.items():
            changes = list(mutate(parent))
            self._rng.shuffle(changes)
            visits: Counter[str] = Counter()
            by_visit: list[tuple[int, int, Change]] = []
            for change in changes:
                visits[change.site] += 1
                by_visit.append((visits[change.site], len(by_visit), change))
            for place, (visit, _, change) in enumerate(sorted(by_visit)):
                ranked.append((visit + place / 10 + self._rng.random(), kind, change))
        return [(kind, change) for _, kind, change in sorted(ranked, key=lambda each: each[0])]

    def _elder(self, line: _Line) -> Variant:
        return self._rng.choices([line.root, *line.corpus], [1, *line.merits])[0]

    def _descendant(self, line: _Line) -> Variant | None:
        for _ in range(_TRIES):
            elder = self._elder(line)
            kind = self._rng.choice(list(MUTATIONS))
            changes = list(MUTATIONS[kind](elder.parent))
            if changes and (child := self._child(elder, kind, self._rng.choice(changes))):
                return child
        return None

    def _child(self, elder: Variant, kind: str, change: Change) -> Variant | None:
        """A change that does not fit the sizes is tried again with all of them equal."""
        mutations = (*elder.mutations, f"{kind}: {change.site} {change.choice}".strip())
        plain = [(mutations, change.sketch)]
        square = resized(change.sketch, equal_sizes(elder.parent))
        squared = [((*mutations, "size: all equal"), square)] if square != change.sketch else []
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
