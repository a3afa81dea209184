"""The patterns as they are written, as cases."""

from dataclasses import replace

from ort_roundtrip.graphs.patterns import Pattern, patterns
from ort_roundtrip.graphs.sketch import sketch_of
from ort_roundtrip.graphs.sketch_text import checked, text_of
from ort_roundtrip.search.focus import Focus
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant


def corpus(focus: Focus, seed: int) -> dict[str, Case]:
    """What the gate takes: all patterns in focus, or else the fewest that fire every rewrite."""
    names = focus.patterns or _covering()
    return {name: replace(pattern_case(patterns()[name]), seed=seed) for name in names}


def _covering() -> list[str]:
    """For each pass and rule, the first pattern that names it."""
    first = {
        rewrite: name
        for name, pattern in reversed([*patterns().items()])
        for rewrite in (*pattern.passes, *pattern.rules)
    }
    return sorted(set(first.values()))


def pattern_case(pattern: Pattern, shapes: str = "declared") -> Case:
    sketch = sketch_of(pattern)
    text = text_of(sketch, checked(sketch) or {})
    options = Options(config=tuple(pattern.config.items()))
    return Case(Mutant(text, shapes, pattern=pattern.name), (), options)
