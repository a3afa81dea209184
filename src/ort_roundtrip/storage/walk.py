"""Find every graph and every tensor in a model, by what ONNX's schema says of its fields."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import onnx
from google.protobuf.descriptor import Descriptor

Body = onnx.GraphProto | onnx.FunctionProto
Owner = Literal["main", "subgraph", "function", "training"]
# "default" is the value that a function gives to an attribute which its caller leaves out.
Place = Literal["initializer", "attribute", "default", "sparse-values", "sparse-indices"]

_SPARSE: dict[str, Place] = {"values": "sparse-values", "indices": "sparse-indices"}
_ENDS = ("TensorProto", "GraphProto", "FunctionProto")


class Held(NamedTuple):
    # The name that nodes know it by. For an attribute, the first output of its node.
    name: str
    tensor: onnx.TensorProto
    place: Place
    owner: Owner


class _Found(NamedTuple):
    """A search finds a tensor or a body, with its field and its part of the outer body."""

    message: Any
    field: str
    part: Any


def bodies(model: onnx.ModelProto) -> Iterator[Body]:
    """Yield the main graph, the local functions and all their subgraphs, but no training graph."""
    return (body for body, owner, _ in _walk(model, "GraphProto") if owner != "training")


def held_tensors(model: onnx.ModelProto) -> Iterator[Held]:
    for _, owner, tensors in _walk(model, "TensorProto"):
        # This order decides the offsets in the data files of stored cases.
        tensors.sort(key=lambda f: (f.field in _SPARSE, isinstance(f.part, onnx.NodeProto)))
        yield from (_held(found, owner) for found in tensors)


def _walk(model: onnx.ModelProto, goal: str) -> Iterator[tuple[Body, Owner, list[_Found]]]:
    """Yield each body and, if tensors are the goal, its tensors outside its subgraphs."""
    owners: dict[str, Owner] = {"graph": "main", "functions": "function"}
    for top in _search(model, goal, None, []):
        pending = [(top.message, owners.get(top.field, "training"))]
        while pending:
            body, owner = pending.pop()
            tensors = []
            for found in _search(body, goal, None, []):
                if isinstance(found.message, onnx.TensorProto):
                    tensors.append(found)
                else:
                    pending.append((found.message, "subgraph" if owner == "main" else owner))
            yield body, owner, tensors


def _search(message: Any, goal: str, part: Any, found: list[_Found]) -> list[_Found]:
    for field, is_single, is_end in _fields_toward(goal, message.DESCRIPTOR):
        if is_single:
            children = (getattr(message, field),) if message.HasField(field) else ()
        else:
            children = getattr(message, field)
        # protobuf is much faster at telling that a list is empty than at going through it.
        for child in children or ():
            if is_end:
                found.append(_Found(child, field, part or child))
            else:
                _search(child, goal, part or child, found)
    return found


@cache
def _fields_toward(goal: str, kind: Descriptor) -> list[tuple[str, bool, bool]]:
    """Return each field that can lead to `goal`, whether it is single, and whether it is an end."""

    def leads_on(inner: Descriptor | None, seen: frozenset[Descriptor]) -> bool:
        if inner is None or inner in seen:
            return False
        onward = (leads_on(field.message_type, seen | {inner}) for field in inner.fields)
        return inner.name == goal or any(onward)

    fields = [field for field in kind.fields if leads_on(field.message_type, frozenset())]
    return [(f.name, f.has_presence, f.message_type.name in _ENDS) for f in fields]


def _held(found: _Found, owner: Owner) -> Held:
    tensor, field, part = found
    place: Place
    if isinstance(part, onnx.NodeProto):
        name, place = part.output[0] if part.output else part.name, "attribute"
    elif isinstance(part, onnx.AttributeProto):
        name, place = f"@{part.name}", "default"
    else:
        name, place = getattr(part, "values", tensor).name, "initializer"
    return Held(name, tensor, _SPARSE.get(field, place), owner)
