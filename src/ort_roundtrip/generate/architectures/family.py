"""The registry of families."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ort_roundtrip.errors import InputError
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Feed, Sizes

# Given a generator of random numbers and the sizes, a feeder returns the inputs.
Feeder = Callable[..., Feed]
Builder = TypeVar("Builder", bound=Callable[..., Feeder])


class Family(NamedTuple):
    # Given a Net and the Architecture, it adds the graph and returns its feeder.
    build: Callable[..., Feeder]
    # The fields of an Architecture that it reads, besides the depth and the width.
    axes: Sequence[str]
    # The series of sizes on which a session is run. The first is the usual one.
    runs: Sequence[tuple[Sizes, ...]]
    precisions: Sequence[str]


FAMILIES: dict[str, Family] = {}


def family(
    *axes: str,
    runs: Sequence[tuple[Sizes, ...]],
    precisions: Sequence[str] = Architecture.axes()["precision"],
) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        FAMILIES[build.__name__] = Family(build, axes, runs, precisions)
        return build

    return register


def family_of(model: Architecture) -> Family:
    if (found := FAMILIES.get(model.family)) is None:
        raise InputError(f"There is no family {model.family!r}; use one of {', '.join(FAMILIES)}.")
    known = ("family", "precision", "layers", "width", *found.axes)
    if foreign := [name for name in model.non_default() if name not in known]:
        raise InputError(f"The {model.family} family has no {foreign[0]}; it has {known[1:]}.")
    if model.precision not in found.precisions:
        offered = ", ".join(found.precisions)
        raise InputError(f"The {model.family} family is not made in {model.precision}: {offered}.")
    if model.layers < 1 or model.width < 1 or model.width % 16:
        raise InputError(f"{model} needs at least one layer, and a width that is a multiple of 16.")
    return found
