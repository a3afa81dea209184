"""Small changes to a graph. They go by the operators' schemas, and know no pattern."""

from ort_roundtrip.generate.mutations import (  # noqa: F401 (registers the mutations)
    attributes,
    constants,
    neighbours,
    operands,
    session,
    shapes,
    types,
    wiring,
)
