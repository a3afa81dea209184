"""A pytest regression suite for ONNX Runtime's storage, shapes, optimizer, kernels and speed.

The names in `__all__` and the fixtures `roundtrip` and `stopwatch` are the public API.
Every module is private.

PYTEST_DONT_REWRITE, because `ort-roundtrip run` has imported this before pytest starts.
"""

from typing import TYPE_CHECKING, Any

from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Block, ModelFile, Mutant, Recipe
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.values.steps import (
    Compile,
    Dump,
    Externalize,
    FixShapes,
    Move,
    OrtSave,
    Reload,
    Tool,
)

if TYPE_CHECKING:
    from ort_roundtrip.strategies import (
        architecture_cases,
        architectures,
        cases,
        compilations,
        layouts,
        models,
        moves,
        operators,
        ort_saves,
        reloads,
        rewrites,
        routes,
        session_options,
    )

__all__ = [
    "Architecture",
    "Block",
    "Case",
    "Compile",
    "Dump",
    "Externalize",
    "Finding",
    "FixShapes",
    "ModelFile",
    "Move",
    "Mutant",
    "Options",
    "OrtSave",
    "Outcome",
    "Recipe",
    "Reload",
    "Tool",
    "architecture_cases",
    "architectures",
    "cases",
    "compilations",
    "layouts",
    "models",
    "moves",
    "operators",
    "ort_saves",
    "reloads",
    "rewrites",
    "routes",
    "session_options",
]


def __getattr__(name: str) -> Any:
    # pytest imports this package in every project, and the strategies bring in numpy and onnx.
    if name in __all__:
        from ort_roundtrip import strategies

        return getattr(strategies, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
