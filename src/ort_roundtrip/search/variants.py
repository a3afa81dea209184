"""Make the valid mutants of a pattern, each one once."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from random import Random
from typing import NamedTuple

import ort_roundtrip.generate.mutations  # noqa: F401 (registers the mutations)
from ort_roundtrip.generate.mutations.registry import MUTATIONS, Change, Parent, Setting
from ort_roundtrip.generate.mutations.session import at_opset
from ort_roundtrip.generate.mutations.shapes import SQUARED, equal_sizes, resized
from ort_roundtrip.generate.patterns import patterns, shipped_patterns
from ort_roundtrip.generate.schemas import Schema
from ort_roundtrip.generate.sketch import Sketch, sketch_of
from ort_roundtrip.generate.sketch_text import checked, text_of

# How often a mutant gets equal dimensions though it is valid without.
_SHARE_SQUARED = 0.1


class Variant(NamedTuple):
    """A pattern after some mutations, each given as its kind and what it changed."""

    pattern: str
    mutations: tuple[str, ...]
    parent: Parent
    text: str
    # It has passed before, and is drawn again to meet other storage, shapes and options.
    has_run: bool = False
    is_static: bool = False
    # Only its opset or its types differ from the pattern's.
    is_base: bool = False

    @property
    def config(self) -> Mapping[str, str]:
        return self.parent.sketch.config


def _label(kind: str, change: Change) -> str:
    return f"{kind}: {change.site} {change.choice}".strip()


@cache
def _sketch(name: str, newest_opset: int) -> Sketch:
    written = sketch_of(patterns()[name])
    return at_opset(written, min(written.opset, newest_opset))


class Mutator:
    def __init__(self, rng: Random, newest_opset: int, contrib: Mapping[str, Schema]) -> None:
        # With the user's own patterns among these, the gate's other mutants would change.
        followers = [(name, _sketch(name, newest_opset)) for name in shipped_patterns()]
        self._rng, self._setting = rng, Setting(rng, newest_opset, contrib, followers)
        self._seen: set[int] = set()

    def root(self, pattern: str) -> Variant | None:
        """The pattern as it is. None if it needs a newer opset."""
        return self._variant(pattern, (), _sketch(pattern, self._setting.newest_opset))

    def singles(self, root: Variant) -> Iterator[Variant]:
        for kind, change in self._in_order(root.parent):
            if child := self._child(root, kind, change):
                yield child

    def bases(self, root: Variant) -> Iterator[Variant]:
        """Yield the pattern at each opset, in each type, and in each type at each newer opset."""
        yield from self._moved(root, "opset")
        retyped = list(self._moved(root, "retype"))
        yield from retyped
        for variant in retyped:
            yield from self._moved(variant, "opset", variant.parent.sketch.opset + 1)

    def on_base(self, variant: Variant, base: Variant) -> Variant:
        """Give a mutant the opset and the types of a base, as far as it stays valid."""
        for label in base.mutations:
            kind = label.partition(":")[0]
            changes = MUTATIONS[kind].propose(variant.parent) if kind in MUTATIONS else ()
            same = next((each for each in changes if _label(kind, each) == label), None)
            variant = (same and self._child(variant, kind, same)) or variant
        return variant

    def _moved(self, elder: Variant, kind: str, lowest_opset: int = 0) -> Iterator[Variant]:
        for change in MUTATIONS[kind].propose(elder.parent):
            is_of_whole_graph = change.site.startswith(("opset", "every "))
            if is_of_whole_graph and change.sketch.opset >= lowest_opset:
                yield from filter(None, [self._child(elder, kind, change)])

    def any_child(self, elder: Variant) -> Variant | None:
        (kind,) = self._rng.choices(list(MUTATIONS), [each.share for each in MUTATIONS.values()])
        changes = list(MUTATIONS[kind].propose(elder.parent))
        return self._child(elder, kind, self._rng.choice(changes)) if changes else None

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

    def _child(self, elder: Variant, kind: str, change: Change) -> Variant | None:
        """A change that does not fit the sizes is tried again with all of them equal."""
        mutations = (*elder.mutations, _label(kind, change))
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
