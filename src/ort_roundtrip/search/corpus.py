"""The patterns as they are written, as cases."""

from ort_roundtrip.graphs.patterns import Pattern
from ort_roundtrip.graphs.sketch import sketch_of
from ort_roundtrip.graphs.sketch_text import checked, text_of
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant


def pattern_case(pattern: Pattern, shapes: str = "declared") -> Case:
    sketch = sketch_of(pattern)
    text = text_of(sketch, checked(sketch) or {})
    options = Options(config=tuple(pattern.config.items()))
    return Case(Mutant(text, shapes, pattern=pattern.name), (), options)
