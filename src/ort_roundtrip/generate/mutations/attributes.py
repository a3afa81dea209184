"""Mutations of a node's attributes, and of its operator."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations
from random import Random
from typing import Any

import onnx
from onnx import TensorProto

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.mutations.session import at_opset
from ort_roundtrip.generate.schemas import Attribute, onnx_schema
from ort_roundtrip.generate.sketch import Node, Sketch, Verbatim

# A schema lists the words that an attribute takes only in its prose.
_WORDS = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    "coordinate_transformation_mode": (
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    ),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "mode": ("constant", "reflect", "edge", "wrap", "nearest", "linear", "cubic", "DCR", "CRD"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "reduction": ("none", "add", "mul", "max", "min"),
}  # fmt: skip
_COUNTS = {"accuracy_level": (0, 1, 4), "group": (1, 2), "p": (1, 2, 3), "num_outputs": (2, 3)}
_TYPES = tuple(
    TensorProto.DataType.Value(name)
    for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT32", "INT64", "INT8", "UINT8", "BOOL")
)
_PER_AXIS = {"strides": (1, 2, 3), "dilations": (1, 2), "kernel_shape": (1, 2, 3)}
# These would make the result random, or leave its order or its precision open.
_LEFT_ALONE = ("training_mode", "seed", "sorted", "stash_type", "precision", "momentum")
# These give random numbers, or no tensor.
_NO_SIBLINGS = ("Bernoulli", "Multinomial", "Random", "Optional", "Sequence")
_MOST_PERMUTATIONS, _JOINT_DRAWS, _SIBLINGS = 6, 12, 4


def _domain(parent: Parent, node: Node, name: str, attribute: Attribute) -> Sequence[Any]:
    now = node.attributes.get(name, attribute.default)
    if name in _LEFT_ALONE or isinstance(now, Verbatim) or not any(node.inputs[:1]):
        return ()
    if name.endswith("dtype"):
        return [parent.infos[node.outputs[0]].type]
    rank = len(parent.infos[node.inputs[0]].shape or ())
    return attribute_domain(name, attribute, rank, parent.schema(node).doc, parent.rng, node.op)


def attribute_domain(
    name: str, attribute: Attribute, rank: int, doc: str, rng: Random, op: str
) -> Sequence[Any]:
    """Return values worth trying, the ones that do nothing included, for an input of that rank."""
    spatial = max(rank - 2, 0)
    if name in _LEFT_ALONE or name.endswith("dtype"):
        return ()
    if attribute.type == "FLOAT":
        return (1e-3, 0.5) if name == "epsilon" else (0.0, 1.0, 2.0, -0.5)
    if attribute.type == "STRING":
        return [word for word in _WORDS.get(name, ()) if word in doc]
    if name in ("axis", "start", "end"):
        return (*range(rank), -1, -rank)
    if name == "axes":
        return [*([axis] for axis in range(rank)), [-1], [-2, -1], [-1, -2], [*range(rank)]]
    if name == "perm":
        identity, *others = map(list, permutations(range(min(rank, 5))))
        return [identity, *rng.sample(others, min(len(others), _MOST_PERMUTATIONS))]
    if name == "to":
        return _TYPES
    if name == "pads":
        return [[0] * 2 * spatial, [1] * 2 * spatial, [0] * spatial + [1] * spatial,
                [rng.randint(0, 2) for _ in range(2 * spatial)]]  # fmt: skip
    # A convolution's kernel_shape must be its weight's, which ONNX does not check.
    if name in _PER_AXIS and not (name == "kernel_shape" and "Conv" in op):
        sizes = _PER_AXIS[name]
        return [*([size] * spatial for size in sizes), rng.choices(sizes, k=spatial)]
    is_flag = attribute.type == "INT" and attribute.default in (0, 1) and "size" not in name
    return _COUNTS.get(name, (0, 1) if is_flag else ())


def _choices(parent: Parent, node: Node) -> dict[str, list[Any]]:
    """List values for each attribute of the operator's newest version. None leaves it out."""
    newest = parent.schema(node, parent.setting.newest_opset).attributes
    choices = {}
    for name, attribute in {**newest, **parent.schema(node).attributes}.items():
        if domain := [value for value in _domain(parent, node, name, attribute) if value != []]:
            values = [None, attribute.default, *domain]
            choices[name] = [value for at, value in enumerate(values) if value not in values[:at]]
    return choices


def _set(parent: Parent, sketch: Sketch, at: int, values: dict[str, Any]) -> Sketch:
    node = sketch.nodes[at]
    given = {name for name, value in values.items() if value is not None}
    for opset in range(sketch.opset, parent.setting.newest_opset + 1):
        if given <= parent.schema(node, opset).attributes.keys():
            sketch = sketch if opset == sketch.opset else at_opset(sketch, opset)
            break
    merged = {**sketch.nodes[at].attributes, **values}
    if merged.get("auto_pad") not in (None, "NOTSET"):
        # The two exclude each other.
        del merged["pads" if "auto_pad" in given and "pads" in merged else "auto_pad"]
        merged |= {name: values[name] for name in given & {"auto_pad"}}
    kept = {name: value for name, value in merged.items() if value is not None}
    return sketch.with_nodes(at, sketch.nodes[at]._replace(attributes=kept))


@mutation(share=20)
def attribute(parent: Parent) -> Iterator[Change]:
    """Set each value on one node, and on all nodes of that operator at once."""
    sketch = parent.sketch
    for at, node in enumerate(sketch.nodes):
        alike = [index for index, other in enumerate(sketch.nodes) if other.op == node.op]
        for name, values in _choices(parent, node).items():
            for value in (value for value in values if value != node.attributes.get(name)):
                changed = _set(parent, sketch, at, {name: value})
                yield Change(f"{node.outputs[0]} {node.kind}.{name}", value, changed)
                if len(alike) > 1 and at == alike[0]:
                    for other in alike[1:]:
                        changed = _set(parent, changed, other, {name: value})
                    yield Change(f"every {node.kind}.{name}", value, changed)


@mutation(share=8)
def attributes(parent: Parent) -> Iterator[Change]:
    """Several of one node's at once, as some matter only together."""
    for at, node in enumerate(parent.sketch.nodes):
        choices = _choices(parent, node)
        is_rich = len(choices) > 2 and "QuantizeLinear" not in node.op.replace("Deq", "Q")
        for draw in range(_JOINT_DRAWS if is_rich else 0):
            values = {
                name: parent.rng.choice(each[1:])
                for name, each in choices.items()
                if parent.rng.random() < (0.15 if name == "auto_pad" else 0.7)
            }
            site = f"{node.outputs[0]} {node.kind} {draw // 2}"
            yield Change(site, values, _set(parent, parent.sketch, at, values))


@cache
def _families(opset: int) -> dict[str, list[str]]:
    """Map each operator to the others with as many inputs and the same attributes."""
    families = defaultdict(list)
    names = {each.name for each in onnx.defs.get_all_schemas() if not each.domain}
    for name in sorted(n for n in names if not any(word in n for word in _NO_SIBLINGS)):
        schema = onnx_schema(name, opset)
        variables = {operand.variable for operand in (*schema.inputs, *schema.outputs[:1])}
        traits = {"kernel_shape", "keepdims", "axis"} & schema.attributes.keys()
        if schema.since and len(schema.inputs) <= 2:
            families[len(schema.inputs), len(variables), *sorted(traits)].append(name)
    return {name: family for family in families.values() for name in family}


@mutation(share=3)
def operator(parent: Parent) -> Iterator[Change]:
    """Another that takes the same operands."""
    sketch = parent.sketch
    for at, node in enumerate(sketch.nodes):
        family = [op for op in _families(sketch.opset).get(node.op, ()) if op != node.op]
        for op in parent.rng.sample(family, min(len(family), _SIBLINGS)):
            known = onnx_schema(op, sketch.opset).attributes
            kept = {name: value for name, value in node.attributes.items() if name in known}
            changed = sketch.with_nodes(at, node._replace(op=op, attributes=kept))
            yield Change(f"{node.outputs[0]} {node.kind}", op, changed)
