"""The cases of a pattern as it is written, with no mutation."""

from dataclasses import replace

from packaging.version import Version

from ort_roundtrip.generate.patterns import Pattern
from ort_roundtrip.generate.sketch import Sketch, sketch_of
from ort_roundtrip.generate.sketch_text import checked, text_of
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant


def pattern_case(pattern: Pattern, version: Version, shapes: str = "declared") -> Case:
    """A pattern is valid by construction from the first release that rewrites it."""
    release, sketch = Version(version.base_version), sketch_of(pattern)
    is_valid = all(release in bound for bound in pattern.releases if bound.operator != "<")
    mutant = Mutant(
        text_of(sketch, checked(sketch) or {}), shapes, pattern=pattern.name, is_valid=is_valid
    )
    return Case(mutant, (), Options(config=tuple(pattern.config.items())))


def suits_static_shapes(sketch: Sketch) -> bool:
    """Many passes need static shapes, but folding forestalls those that begin at a Shape."""
    return all(node.op != "Shape" for node in sketch.nodes)


def firing_case(pattern: Pattern, version: Version) -> Case:
    """Return the case in which the pattern must fire its passes, if this release has them."""
    usual = "static" if suits_static_shapes(sketch_of(pattern)) else "declared"
    case = pattern_case(pattern, version, pattern.shapes or usual)
    # That option turns a pass on only where the processor lacks VNNI.
    is_certain = "session.x64quantprecision" not in pattern.config
    if not is_certain or Version(version.base_version) not in pattern.releases:
        return case
    assert isinstance(case.model, Mutant)
    return replace(case, model=replace(case.model, fires=(*pattern.passes, *pattern.rules)))
