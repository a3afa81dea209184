"""What the schemas say of each operator, and which kernels a runtime has for it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto

from ort_roundtrip.generate.sketch import attribute_value

# These only move, choose or count, so they add no error of their own.
EXACT_OPERATORS = {
    "Abs", "Cast", "Ceil", "Clip", "Concat", "Constant", "ConstantOfShape", "DepthToSpace",
    "Dropout", "Expand", "Flatten", "Floor", "Gather", "GatherElements", "GatherND",
    "GlobalMaxPool", "Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "Range", "ReduceMax",
    "ReduceMin", "Relu", "Reshape", "Round", "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze",
    "Tile", "TopK", "Transpose", "Unsqueeze", "Where",
}  # fmt: skip


class Operand(NamedTuple):
    name: str
    # Operands with the same type variable have the same element type.
    variable: str
    is_optional: bool


class Attribute(NamedTuple):
    # As in AttributeProto, such as "INTS".
    type: str
    default: Any
    is_required: bool = False


class Schema(NamedTuple):
    """One version of an operator."""

    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    attributes: Mapping[str, Attribute]
    # The opset that brought this version.
    since: int = 0
    fewest_inputs: int = 0
    most_inputs: int = 0
    fewest_outputs: int = 0
    # What each type variable may be, such as "tensor(float)".
    types: Mapping[str, Sequence[str]] = {}
    # All its prose. ORT's wheels have none.
    doc: str = ""

    def input(self, slot: int) -> Operand:
        """Return the input at a slot. The last one stands for the rest of a variadic operator's."""
        return self.inputs[min(slot, len(self.inputs) - 1)]

    def output(self, slot: int) -> Operand:
        return self.outputs[min(slot, len(self.outputs) - 1)]


_ANY = (Operand("operand", "", False),)
UNKNOWN = Schema(_ANY, _ANY, {})


class Kernel(NamedTuple):
    first: int
    last: int
    types: dict[str, list[str]]


class Catalog(NamedTuple):
    """A catalog is keyed by an operator's name, after its domain unless that is ONNX's own."""

    # The oldest version first.
    schemas: dict[str, list[Schema]]
    kernels: dict[str, list[Kernel]]


def described(schema: Any) -> list[Any]:
    """Return a schema of onnx's or of ORT's as plain data. A worker runs this function's source."""

    def operands(listed: Any) -> Any:
        variables = [getattr(each, "type_str", None) or each.typeStr for each in listed]
        return [(p.name, v, p.option.name == "Optional") for p, v in zip(listed, variables)]  # noqa: B905

    return [
        f"{schema.domain}.{schema.name}".lstrip("."),
        operands(schema.inputs),
        operands(schema.outputs),
        [
            (k, v.type.name, v._default_value.hex(), v.required)
            for k, v in schema.attributes.items()
        ],
        *(schema.since_version, schema.min_input, schema.max_input, schema.min_output),
        {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints},
    ]


def _schema(name: str, inputs: Any, outputs: Any, attributes: Any, *rest: Any) -> Schema:
    def attribute(kind: str, hexadecimal: str, is_required: bool) -> Attribute:
        default = AttributeProto.FromString(bytes.fromhex(hexadecimal))
        return Attribute(kind, attribute_value(default) if default.type else None, is_required)

    return Schema(
        tuple(Operand(*each) for each in inputs),
        tuple(Operand(*each) for each in outputs),
        {key: attribute(*about) for key, *about in attributes},
        *rest,
    )


def catalog_from(schemas: Iterable[list[Any]], kernels: Iterable[list[Any]] = ()) -> Catalog:
    catalog = Catalog({}, {})
    for each in sorted(schemas, key=lambda each: (each[0], each[4])):
        catalog.schemas.setdefault(each[0], []).append(_schema(*each))
    for name, *about in kernels:
        catalog.kernels.setdefault(name, []).append(Kernel(*about))
    return catalog


@cache
def onnx_catalog() -> Catalog:
    schemas = onnx.defs.get_all_schemas_with_history()
    return catalog_from(described(each) for each in schemas if not each.deprecated)


@cache
def onnx_schema(op: str, opset: int) -> Schema:
    if not onnx.defs.has(op, opset):
        return UNKNOWN
    found: Any = onnx.defs.get_schema(op, opset)
    parts = (each.description for each in (*found.inputs, *found.attributes.values()))
    return _schema(*described(found), " ".join([found.doc or "", *parts]))
