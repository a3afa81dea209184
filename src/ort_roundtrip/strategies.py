"""Hypothesis strategies for models, steps and whole cases."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

from hypothesis import strategies as st

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.architectures import family_of
from ort_roundtrip.generate.operators.draw import draw_operator, forms_by_table
from ort_roundtrip.generate.operators.typed import Operators
from ort_roundtrip.generate.registry import BLOCKS
from ort_roundtrip.generate.schemas import onnx_catalog
from ort_roundtrip.runtime.catalog import kernel_name
from ort_roundtrip.runtime.providers import PROVIDERS, Provider
from ort_roundtrip.runtime.releases import RELEASES, newest_opset
from ort_roundtrip.search import draw
from ort_roundtrip.search.architectures import draw_architecture, draw_architecture_case
from ort_roundtrip.search.backend import Drawn
from ort_roundtrip.search.routes import draw_route_case
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant, Recipe
from ort_roundtrip.values.steps import Compile, Externalize, FixShapes, Move, OrtSave, Reload

T = TypeVar("T")

# What the provider under test cannot do. Drawing it would only use up examples.
_not_drawn = set(PROVIDERS["cpu"].limits)


def draw_for(provider: Provider) -> None:
    _not_drawn.clear()
    _not_drawn.update(provider.limits)


def _drawing(function: Callable[..., T], *arguments: Any) -> st.SearchStrategy[T]:
    return Drawn(function, *arguments, avoided=_not_drawn)


def models(
    *, shapes: Literal["any", "static", "dynamic"] = "any", blocks: Sequence[str] | None = None
) -> st.SearchStrategy[Recipe]:
    """Recipes for valid models. `blocks` limits the kinds of block that they are made of."""
    if shapes not in draw.SHAPES:
        raise InputError(f"shapes is {shapes!r}; use one of {', '.join(draw.SHAPES)}.")
    if unknown := [name for name in blocks or () if name not in BLOCKS]:
        raise InputError(f"There is no block {unknown[0]!r}; use one of {', '.join(BLOCKS)}.")
    return _drawing(draw.draw_recipe, shapes, blocks)


def architectures(*, family: str | None = None) -> st.SearchStrategy[Architecture]:
    """Whole models: decoders, encoders, convolutional networks and classical pipelines."""
    if family is not None:
        family_of(Architecture(family))
    return _drawing(draw_architecture, family)


def architecture_cases() -> st.SearchStrategy[Case]:
    """Any whole model, through any sequence of steps or on any route."""
    return _drawing(draw_architecture_case)


def layouts(*, writer: Literal["ours", "onnx"] | None = None) -> st.SearchStrategy[Externalize]:
    """Ways to save with external data, without ORT."""
    return _drawing(draw.draw_externalize, writer)


def ort_saves(*, format: Literal["onnx", "ort"] | None = None) -> st.SearchStrategy[OrtSave]:
    """Ways for a session to save its optimized model."""
    return _drawing(draw.draw_ort_save, format)


def compilations() -> st.SearchStrategy[Compile]:
    """Ways to save through ModelCompiler."""
    return _drawing(draw.draw_compile)


def rewrites(*, route: str | None = None) -> st.SearchStrategy[FixShapes]:
    """Ways to fix shapes, and sizes to fix them to."""
    return _drawing(draw.draw_fix_shapes, route)


def moves() -> st.SearchStrategy[Move]:
    """Folder layouts and names."""
    return _drawing(draw.draw_move)


def reloads() -> st.SearchStrategy[Reload]:
    """Ways to load a model, and input sizes to run it on."""
    return _drawing(draw.draw_reload)


def session_options() -> st.SearchStrategy[Options]:
    return _drawing(draw.draw_options)


def cases() -> st.SearchStrategy[Case]:
    """Any model, through any sequence of steps."""
    return _drawing(draw.draw_case)


def routes() -> st.SearchStrategy[Case]:
    """Any model, on one of the routes that deployments take."""
    return _drawing(draw_route_case)


def operators(*names: str) -> st.SearchStrategy[Mutant]:
    """Models of one of ONNX's operators, or of one of those named. A few are not valid."""
    standard = Operators(onnx_catalog(), onnx_catalog(), newest_opset(RELEASES[0]))
    forms = [form for forms in forms_by_table(standard).values() for form in forms]
    if unknown := {*names} - {kernel_name(form.calls[0].op) for form in forms}:
        raise InputError(
            f"ONNX has no operator {min(unknown)!r} that every supported release takes."
        )
    chosen = [form for form in forms if not names or kernel_name(form.calls[0].op) in names]

    def draw_one(pick: draw.Pick) -> Mutant | None:
        return draw_operator(standard, pick(None, chosen), lambda _, each: pick(None, each))

    return cast(st.SearchStrategy[Mutant], _drawing(draw_one).filter(bool))
