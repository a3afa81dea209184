"""What the gate takes of the patterns."""

from dataclasses import replace

from ort_roundtrip.graphs.patterns import Pattern, patterns
from ort_roundtrip.graphs.sketch import sketch_of
from ort_roundtrip.graphs.sketch_text import checked, text_of
from ort_roundtrip.search.focus import Focus
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant

# Squared, so that the quick profile takes one of each pattern, and the thorough one all.
_EXAMPLES_SQUARED_PER_MUTANT = 100
_MUTANTS_IN_FOCUS_PER_EXAMPLE = 50


def corpus(focus: Focus, seed: int) -> dict[str, Case]:
    """What the gate takes: all patterns in focus, or else the fewest that fire every rewrite."""
    names = focus.patterns if focus.words else _covering()
    return {name: replace(pattern_case(patterns()[name]), seed=seed) for name in names}


def families(focus: Focus) -> dict[str, list[str]]:
    """The patterns in focus, by the first word of their names."""
    found: dict[str, list[str]] = {}
    for name in focus.patterns:
        found.setdefault(name.partition("_")[0], []).append(name)
    return found


def mutants_per_pattern(focus: Focus, examples: int) -> int:
    """A narrow focus leaves time for more of them. `examples` is the profile's count."""
    if not focus.words:
        return examples**2 // _EXAMPLES_SQUARED_PER_MUTANT
    return examples * _MUTANTS_IN_FOCUS_PER_EXAMPLE // len(focus.patterns)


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
