"""A case: everything that decides one round trip, apart from the runtime."""

from dataclasses import dataclass

from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.base import Value, axis
from ort_roundtrip.values.models import ModelFile, Mutant, Recipe
from ort_roundtrip.values.steps import Step

Model = Recipe | Mutant | Architecture | ModelFile


@dataclass(frozen=True, repr=False)
class Options(Value):
    """Session options. The baseline gets the same ones."""

    tag = "options"

    level: str = axis("all", "all", "off", "basic", "extended", "layout")
    prepacking: bool = axis(True, True, True, False)
    # Further session config entries, by their full keys.
    config: tuple[tuple[str, str], ...] = ()
    provider_options: tuple[tuple[str, str], ...] = ()
    # Overrides: "name" or "denotation", then which one, then the size.
    free_dimensions: tuple[tuple[str, str, int], ...] = ()
    # Threads within an operator, and for the parallel executor if it is used. At 0, ORT chooses.
    threads: int = 1
    parallel_threads: int | None = None
    # Passes and rules of the optimizer to turn off.
    disabled: tuple[str, ...] = ()
    # Whether the memory planner may give one buffer to several values in turn.
    memory_reuse: bool = True
    # The paths of custom-operator libraries.
    custom_ops: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Case(Value):
    tag = "case"

    model: Model
    steps: tuple[Step, ...] = ()
    options: Options = Options()
    seed: int = 0
    # Changes to the model, such as "dense" or "cut TopK", that take it past a known bug.
    edits: tuple[str, ...] = ()
