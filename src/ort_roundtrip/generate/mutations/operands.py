"""Mutations of what a node reads and gives."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from onnx import TensorProto

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.mutations.types import WEIGHT_SPANS, is_quantized
from ort_roundtrip.generate.sketch import Leaf, Node, Shape, can_be_fed, is_float


@mutation(share=10)
def swap(parent: Parent) -> Iterator[Change]:
    """Two operands change places, or one takes both."""
    sketch = parent.sketch
    for at, node in enumerate(sketch.nodes):
        schema = parent.schema(node)
        if not (parent.broadcasts(node) or node.op == "Concat"):
            continue
        for (i, first), (j, second) in combinations(enumerate(node.inputs[:3]), 2):
            if first and second and schema.input(i).variable == schema.input(j).variable:
                twice = sketch.with_input(at, j, first)
                site = f"{node.outputs[0]} {node.kind}"
                yield Change(site, f"{first} and {second}", twice.with_input(at, i, second))
                yield Change(f"{site} twice", first, twice)


@mutation(share=8)
def role(parent: Parent) -> Iterator[Change]:
    """A constant becomes an input or can be overridden, and an input becomes a constant."""
    for name, source in parent.sketch.sources.items():
        for changed in _other_roles(source):
            yield Change(name, changed.role, parent.sketch.with_sources({name: changed}))


def _other_roles(source: Leaf) -> Iterator[Leaf]:
    if not can_be_fed(source.type):
        return
    if source.role != "constant":
        yield source._replace(role="constant", free=(), span=None if source.values else source.span)
    elif not source.values:
        yield source._replace(role="input", span=source.span or WEIGHT_SPANS.get(source.type))
    elif is_float(source.type):
        fed = 1.5 * source.values[0] or 1
        yield source._replace(role="overridable", span=(fed, fed))
    elif is_quantized(source.type):
        fed = source.values[0] + (-3 if source.values[0] > 3 else 3)
        yield source._replace(role="overridable", span=(fed, fed))
    else:
        yield source._replace(role="overridable")


@mutation(share=10)
def leave_out(parent: Parent) -> Iterator[Change]:
    """An optional input, at one node and at all that read it; an optional output."""
    sketch = parent.sketch
    for name in dict.fromkeys(name for node in sketch.nodes for name in node.inputs if name):
        uses = [
            (at, slot)
            for at, slot in sketch.uses(name)
            if parent.schema(sketch.nodes[at]).input(slot).is_optional
        ]
        everywhere = sketch
        for at, slot in uses:
            everywhere = everywhere.with_input(at, slot, "")
            where = sketch.nodes[at].outputs[0]
            yield Change(f"{name} of {where}", "", sketch.with_input(at, slot, ""))
        if len(uses) > 1:
            yield Change(name, "everywhere", everywhere)
    for at, node in enumerate(sketch.nodes):
        last = len(node.outputs) - 1
        if last and parent.schema(node).output(last).is_optional:
            changed = sketch.with_nodes(at, node._replace(outputs=node.outputs[:last]))
            outputs = tuple(name for name in sketch.outputs if name != node.outputs[last])
            yield Change(node.outputs[last], "", replace(changed, outputs=outputs))


@mutation(share=10)
def fill_in(parent: Parent) -> Iterator[Change]:
    """An optional input or output that was left out."""
    sketch = parent.sketch
    for at, node in enumerate(sketch.nodes):
        schema, site = parent.schema(node), f"{node.outputs[0]} {node.kind}"
        if not parent.is_standard(node):
            continue
        pairs = [
            *zip(schema.outputs, node.outputs, strict=False),
            *zip(schema.inputs, node.inputs, strict=False),
        ]
        types = {operand.variable: parent.infos[name].type for operand, name in pairs if name}
        for slot, operand in enumerate(schema.inputs):
            code, shape = types.get(operand.variable), _fitting_shape(parent, node, slot)
            is_absent = operand.is_optional and not any(node.inputs[slot : slot + 1])
            if is_absent and code and code != TensorProto.INT64 and shape is not None:
                name = sketch.fresh(operand.name.lower())
                for values in ((0,), (3, 1, 2)):
                    changed = sketch.with_sources({name: Leaf(code, shape, values)})
                    yield Change(
                        f"{site}.{operand.name}", values[0], changed.with_input(at, slot, name)
                    )
        # More outputs would put BatchNormalization into training.
        for operand in schema.outputs[len(node.outputs) :][: node.op != "BatchNormalization"]:
            name = sketch.fresh(operand.name.lower())
            changed = sketch.with_nodes(at, node._replace(outputs=(*node.outputs, name)))
            yield Change(site, operand.name, replace(changed, outputs=(*sketch.outputs, name)))


def _fitting_shape(parent: Parent, node: Node, slot: int) -> Shape | None:
    name = parent.schema(node).input(slot).name
    if name.endswith("zero_point") and "Integer" not in node.op:
        return parent.shape(node.inputs[slot - 1])
    if name in ("B", "C") and (result := parent.shape(node.outputs[0])):
        return parent.shape(node.inputs[1]) if "Norm" in node.op else result[1:2]
    return () if name in ("min", "max", "constant_value") or "zero_point" in name else None
