"""What the schemas say of each operator: ONNX's own, and the contrib ones that a runtime has."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto

from ort_roundtrip.generate.sketch import attribute_value


class Operand(NamedTuple):
    name: str
    # Operands with the same type variable have the same element type.
    variable: str
    is_optional: bool


class Attribute(NamedTuple):
    # As in AttributeProto, such as "INTS".
    type: str
    default: Any


class Schema(NamedTuple):
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    attributes: Mapping[str, Attribute]
    # All its prose. ORT's wheels have none for a contrib operator.
    doc: str = ""
    # The opset that brought this version.
    since: int = 0

    def input(self, slot: int) -> Operand:
        """The last one stands for all the rest of a variadic operator's."""
        return self.inputs[min(slot, len(self.inputs) - 1)]

    def output(self, slot: int) -> Operand:
        return self.outputs[min(slot, len(self.outputs) - 1)]


_ANY = (Operand("operand", "", False),)
UNKNOWN = Schema(_ANY, _ANY, {})


@cache
def onnx_schema(op: str, opset: int) -> Schema:
    if not onnx.defs.has(op, opset):
        return UNKNOWN
    found: Any = onnx.defs.get_schema(op, opset)
    inputs, outputs = (
        tuple(Operand(p.name, p.type_str, p.option.name == "Optional") for p in operands)
        for operands in (found.inputs, found.outputs)
    )
    attributes = {
        name: _attribute(each.type.name, each.default_value)
        for name, each in found.attributes.items()
    }
    described = [*found.inputs, *found.attributes.values()]
    doc = " ".join([found.doc or "", *(each.description for each in described)])
    return Schema(inputs, outputs, attributes, doc, found.since_version)


def contrib_schema(
    inputs: Iterable[list[Any]], outputs: Iterable[list[Any]], attributes: Iterable[list[str]]
) -> Schema:
    """Read a runtime's plain description, which has each default as a proto in hexadecimal."""
    return Schema(
        tuple(Operand(*each) for each in inputs),
        tuple(Operand(*each) for each in outputs),
        {
            name: _attribute(kind, AttributeProto.FromString(bytes.fromhex(default)))
            for name, kind, default in attributes
        },
    )


def _attribute(kind: str, default: AttributeProto) -> Attribute:
    return Attribute(kind, attribute_value(default) if default.type else None)


class Signature(NamedTuple):
    """A signature is one version of an operator, as a runtime's schema has it."""

    since: int
    # The type variable or the type of each input. The last one may stand for many.
    inputs: list[str]
    fewest_inputs: int
    most_inputs: int
    fewest_outputs: int
    # Whether each is required.
    attributes: dict[str, bool]
    types: dict[str, list[str]]


class Kernel(NamedTuple):
    first: int
    last: int
    types: dict[str, list[str]]


class Catalog(NamedTuple):
    """A catalog is keyed by an operator's name, after its domain unless that is ONNX's own."""

    signatures: dict[str, list[Signature]]
    kernels: dict[str, list[Kernel]]
