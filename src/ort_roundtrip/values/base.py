"""What all values share: axes to draw from, a short repr, and a JSON form."""

from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, TypeVar

from ort_roundtrip.errors import InputError

T = TypeVar("T")
Scalar = str | int | float | bool | None


def axis(simplest: T, *others: T) -> T:
    """A field that the search varies. It defaults, and shrinks, to its first choice.

    Stored cases leave defaults out, so a default is part of the format and never changes.
    Repeating a choice makes it more likely.
    """
    return field(default=simplest, metadata={"choices": (simplest, *others)})


@dataclass(frozen=True, repr=False)
class Value:
    # Names the type in JSON, in ledger triggers and in coverage. For a step it is the stage too.
    tag: ClassVar[str]

    def __post_init__(self) -> None:
        """Reject a misspelt choice here, where it would otherwise act as the default."""
        for name, choices in self.axes().items():
            given = getattr(self, name)
            is_word = all(isinstance(choice, str) for choice in choices)
            if is_word and given not in choices and name not in self.open_axes:
                known = ", ".join(dict.fromkeys(choices))
                raise InputError(f"{type(self).__name__}.{name} is {given!r}; use one of {known}.")

    # Axes whose choices are only examples, such as file names.
    open_axes: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @cache
    def axes(cls) -> dict[str, tuple[Any, ...]]:
        return {f.name: f.metadata["choices"] for f in fields(cls) if "choices" in f.metadata}

    def non_default(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if not self._is_default(f)}

    def _is_default(self, f: Field[Any]) -> bool:
        return f.default is not MISSING and bool(getattr(self, f.name) == f.default)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.non_default().items())
        return f"{type(self).__name__}({shown})"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """Hypothesis would show a failing example with every field, the defaults too."""
        printer.text(repr(self))


def to_json(value: Any) -> Any:
    if isinstance(value, Value):
        return {"type": value.tag} | {k: to_json(v) for k, v in value.non_default().items()}
    return [to_json(item) for item in value] if isinstance(value, tuple) else value
