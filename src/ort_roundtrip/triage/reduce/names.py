"""Copy a model field by field, from a list of what may be made public.

A field that is not listed is left out, so one that ONNX adds later cannot leak.
"""

from collections.abc import Collection
from typing import Any

import onnx
from onnx import numpy_helper

from ort_roundtrip.storage.surgery import keep
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.triage.reduce.reproducer import Fails, Reproducer
from ort_roundtrip.values.arrays import is_part

# The fields that are copied, by message. Each text among them is a name, and is replaced.
# A tensor or an attribute also keeps its value, which is for anonymize.py to replace.
_FIELDS = {
    "ModelProto": "ir_version opset_import graph functions",
    "OperatorSetIdProto": "domain version",
    "GraphProto": "name input output node value_info initializer sparse_initializer",
    "FunctionProto": "name domain overload input output node value_info opset_import "
    "attribute attribute_proto",
    "NodeProto": "name domain overload input output op_type attribute",
    "AttributeProto": "name ref_attr_name type",
    "TensorProto": "name",
    "SparseTensorProto": "values indices dims",
    "ValueInfoProto": "name type",
    "TypeProto": "tensor_type sparse_tensor_type sequence_type map_type optional_type",
    "TensorShapeProto": "dim",
    "Dimension": "dim_value dim_param denotation",
    **dict.fromkeys(("Tensor", "SparseTensor"), "elem_type shape"),
    **dict.fromkeys(("Sequence", "Optional"), "elem_type"),
    "Map": "key_type value_type",
}
# The field that holds an attribute's value, by the number of its type.
_VALUE_FIELDS = (
    *("", "f", "i", "s", "t", "g", "floats", "ints", "strings", "tensors", "graphs"),
    *("sparse_tensor", "sparse_tensors", "tp", "type_protos"),
)
# These name operators, their domains and their attributes, so ONNX's and ORT's own words stay.
_OF_SCHEMAS = (
    *("domain", "op_type", "AttributeProto.name", "ref_attr_name"),
    *("FunctionProto.name", "FunctionProto.attribute"),
)


def with_plain_names(
    given: Reproducer, public: Collection[str], fails: Fails
) -> tuple[Reproducer, list[str]]:
    """Return the copy with the fewest names that still fails, and a description of each."""
    if fails((plain := _Copy(given, public, kept=())).reproducer):
        return plain.reproducer, []
    kept = list(plain.names)
    if not fails(_Copy(given, public, kept).reproducer):
        return given, ["every name, doc string and metadata entry of the nodes and weights"]
    for name in plain.names:
        fewer = [each for each in kept if each != name]
        kept = fewer if fails(_Copy(given, public, fewer).reproducer) else kept
    return _Copy(given, public, kept).reproducer, [f"the name {name!r}" for name in kept]


class _Copy:
    def __init__(self, given: Reproducer, public: Collection[str], kept: Collection[str]) -> None:
        self._public, self._kept = public, kept
        self.names: dict[str, str] = {}
        graph = given.model.graph
        for stem, values in (("x", graph.input), ("w", graph.initializer), ("y", graph.output)):
            for value in values:
                self._plain(value.name, stem)
        model = self._message(given.model)
        used = {node.domain for body in bodies(model) for node in body.node}
        keep(model.opset_import, lambda each: each.domain in used or each.domain in public)
        inputs = [value.name for value in graph.input]

        def fed(name: str) -> str:
            whole = name if name in inputs else next(each for each in inputs if is_part(name, each))
            return self._plain(whole) + name.removeprefix(whole)

        self.reproducer = Reproducer(model, {fed(name): a for name, a in given.feed.items()})

    def _plain(self, name: str, stem: str = "v") -> str:
        if not name or name in self._kept:
            return name
        return self.names.setdefault(name, f"{stem}{len(self.names)}")

    def _message(self, message: Any) -> Any:
        kind, allowed = type(message), _FIELDS[message.DESCRIPTOR.name].split()
        if kind is onnx.AttributeProto:
            allowed.append(_VALUE_FIELDS[message.type])
        copy = kind(
            **{
                field.name: self._item(field, value)
                if field.has_presence
                else [self._item(field, item) for item in value]
                for field, value in message.ListFields()
                if field.name in allowed
            }
        )
        if kind is onnx.TensorProto:
            return numpy_helper.from_array(numpy_helper.to_array(message), copy.name)
        return copy

    def _item(self, field: Any, value: Any) -> Any:
        if field.message_type:
            return self._message(value)
        is_of_schema = field.full_name.endswith(_OF_SCHEMAS) and value in self._public
        return value if field.type != field.TYPE_STRING or is_of_schema else self._plain(value)
