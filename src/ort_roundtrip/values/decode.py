"""Plain data, as JSON or TOML gives it, read into typed values."""

import dataclasses
import operator
from collections.abc import Callable
from functools import cache, reduce
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import msgspec

from ort_roundtrip.errors import InputError
from ort_roundtrip.values.base import Value

T = TypeVar("T")


def decoded(
    data: Any, kind: type[T], source: object, restore: Callable[[Any, Any], Any] | None = None
) -> T:
    """`data` as a `kind`, or an InputError that names `source`, the field and the cause.

    `kind` is any type that msgspec reads. A dataclass refuses keys that it does not have, and a
    `Value` is chosen by its "type" key.
    """
    try:
        return cast(T, _restored(msgspec.convert(data, _schema(kind), dec_hook=restore)))
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        field = f", at {place.replace('$.', '').replace('`', '')}" if place else ""
        raise InputError(
            f"{source}{field}: {cause}. Correct it, or upgrade ort-roundtrip if a newer one "
            "wrote it."
        ) from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _schema(kind: Any) -> Any:
    """`kind` with a Struct for each dataclass: msgspec has tags and strict keys only for those."""
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return reduce(operator.or_, map(_struct, _family(kind)))
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_schema, parts))
    if origin in (None, Literal):
        return kind
    return origin[tuple(map(_schema, parts))]


def _family(kind: type) -> list[type]:
    """A value with no tag of its own, such as a step, stands for any of its subclasses."""
    if issubclass(kind, Value) and not hasattr(kind, "tag"):
        return [member for child in kind.__subclasses__() for member in _family(child)]
    return [kind]


@cache
def _struct(kind: Any) -> Any:
    hints = get_type_hints(kind)
    fields = [
        (f.name, _schema(hints[f.name]), msgspec.NODEFAULT if _is_required(f) else msgspec.UNSET)
        for f in dataclasses.fields(kind)
        if f.init
    ]
    return msgspec.defstruct(
        kind.__name__,
        fields,
        namespace={"_stands_for": kind},
        tag=kind.tag if issubclass(kind, Value) else None,
        kw_only=True,
        frozen=True,
        forbid_unknown_fields=True,
    )


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is field.default_factory is dataclasses.MISSING


def _restored(value: Any) -> Any:
    if kind := getattr(value, "_stands_for", None):
        given = msgspec.structs.asdict(value).items()
        return kind(**{name: _restored(each) for name, each in given if each is not msgspec.UNSET})
    if type(value) in (list, tuple, frozenset):
        return type(value)(map(_restored, value))
    if isinstance(value, dict):
        return {key: _restored(each) for key, each in value.items()}
    return value
