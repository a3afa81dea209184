"""Mutations of how the nodes are joined."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onnx import TensorProto as T

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.mutations.session import at_opset
from ort_roundtrip.generate.sketch import Info, Leaf, Node, Shape, Sketch, Verbatim, is_float
from ort_roundtrip.generate.sketch_text import ranked

# An operator, the constants that follow its first input, and its attributes.
Link = tuple[str, tuple[Leaf, ...], dict[str, Any]]
_LINKS_OPSET = 13
_COMPUTED = (T.FLOAT, T.DOUBLE, T.INT32, T.INT64)


def _ints(*values: int) -> Leaf:
    return Leaf(T.INT64, (len(values),), values)


def _no_ops(code: int, shape: Shape | None) -> Iterator[list[Link]]:
    yield [("Identity", (), {})]
    yield [("Cast", (), {"to": code})]
    if is_float(code):
        yield [("Dropout", (), {})]
        yield [("Add", (Leaf(code, (), (0,)),), {})]
        yield [("Mul", (Leaf(code, (), (1,)),), {})]
        yield [("Cast", (), {"to": T.DOUBLE}), ("Cast", (), {"to": code})]
    if shape:
        yield [("Reshape", (_ints(*[0] * len(shape)),), {})]
        yield [("Expand", (_ints(1),), {})]
        yield [("Slice", (_ints(0), _ints((1 << 63) - 1)), {})]
        yield [("Transpose", (), {"perm": list(range(len(shape)))})]


def _neighbours(code: int, shape: Shape | None) -> Iterator[list[Link]]:
    """Nodes that passes like to absorb, or to move through others."""

    def scalar(value: float) -> Leaf:
        return Leaf(code, (), (value,))

    if shape and len(shape) > 1:
        turn = [*range(1, len(shape)), 0]
        back = [len(shape) - 1, *range(len(shape) - 1)]
        yield [("Transpose", (), {"perm": turn})]
        yield [
            ("Transpose", (), {"perm": turn}),
            ("Abs", (), {}),
            ("Transpose", (), {"perm": back}),
        ]
    if is_float(code):
        yield [("Relu", (), {})]
        yield [("Neg", (), {})]
        yield [("Clip", (scalar(-1), scalar(2)), {})]
        yield [("Mul", (scalar(-0.5),), {})]
        yield [("Add", (Leaf(code, shape[-1:] if shape else ()),), {})]
        yield [("Cast", (), {"to": T.FLOAT16}), ("Cast", (), {"to": code})]
        yield [("Cast", (), {"to": T.INT32}), ("Cast", (), {"to": code})]
    for zero in (Leaf(T.UINT8, (), (128,)), Leaf(T.INT8, (), (0,))) if code == T.FLOAT else ():
        yield [(op, (scalar(0.125), zero), {}) for op in ("QuantizeLinear", "DequantizeLinear")]


def _linked(sketch: Sketch, at: int, name: str, links: list[Link]) -> tuple[Sketch, str]:
    """Put a chain of nodes on the value, before the node `at`. Return the chain's result too."""
    held: dict[Leaf, str] = {}
    for offset, (op, constants, attributes) in enumerate(links):
        for constant in (each for each in constants if each not in held):
            held[constant] = sketch.fresh("operand")
            sketch = sketch.with_sources({held[constant]: constant})
        inputs, name = (name, *(held[each] for each in constants)), sketch.fresh(op.lower())
        before, after = sketch.nodes[: at + offset], sketch.nodes[at + offset :]
        sketch = replace(sketch, nodes=(*before, Node(op, inputs, (name,), attributes), *after))
    return sketch, name


def _spliced(parent: Parent, chains: Any, constants_too: bool) -> Iterator[Change]:
    """Put each chain before all the readers of each value."""
    sketch = parent.sketch
    for name, info in parent.infos.items():
        source, uses = sketch.sources.get(name), list(sketch.uses(name))
        is_constant = source is not None and source.role != "input"
        if not info.type or (is_constant and not (constants_too and is_float(info.type))):
            continue
        # The order of the nodes decides which of two rewrites comes first.
        made = next((at + 1 for at, node in enumerate(sketch.nodes) if name in node.outputs), 0)
        places = {made: " early", uses[0][0] if uses else len(sketch.nodes): ""}
        options = list(chains(info.type, parent.shape(name)))
        for links in parent.rng.sample(options, 1) if is_constant else options:
            base = sketch
            if sketch.opset < _LINKS_OPSET - 2 and any(constants for _, constants, _ in links):
                base = at_opset(sketch, _LINKS_OPSET)
            for place, when in places.items():
                changed, result = _linked(base, place, name, links)
                for at, slot in uses:
                    changed = changed.with_input(at + len(links), slot, result)
                outputs = tuple(result if each == name else each for each in sketch.outputs)
                label = "+".join(op for op, _, _ in links) + when
                yield Change(f"after {name}", label, replace(changed, outputs=outputs))


@mutation(share=8)
def no_op(parent: Parent) -> Iterator[Change]:
    """Another rewrite removes it, and the two meet."""
    return _spliced(parent, _no_ops, constants_too=True)


@mutation(share=6)
def insert(parent: Parent) -> Iterator[Change]:
    return _spliced(parent, _neighbours, constants_too=False)


@mutation(share=8)
def share(parent: Parent) -> Iterator[Change]:
    """A value is needed elsewhere too: as an output, by another node, or by a subgraph."""
    sketch = parent.sketch
    for name, info in parent.infos.items():
        source = sketch.sources.get(name)
        if not name or name in sketch.outputs or (source and source.role != "constant"):
            continue
        if not source:
            yield Change(f"{name} as", "output", replace(sketch, outputs=(*sketch.outputs, name)))
        if not source or source.shape:
            op = "Neg" if info.type and is_float(info.type) else "Identity"
            changed, result = _linked(sketch, len(sketch.nodes), name, [(op, (), {})])
            yield Change(f"{name} with", op, replace(changed, outputs=(*sketch.outputs, result)))
        if not source and info.type and info.shape is not None:
            yield Change(f"{name} with", "a subgraph", _captured(sketch, name, info))


def _captured(sketch: Sketch, name: str, info: Info) -> Sketch:
    """Add an If whose branches capture the value, which is then no input of any node."""
    condition, result = sketch.fresh("condition"), sketch.fresh("chosen")
    branches = {
        f"{side}_branch": Verbatim(
            f"{side}_branch: graph = {side}_{result} () => ({ranked(f'{result}_{side}', info)}) "
            f"{{ {result}_{side} = Identity({name}) }}"
        )
        for side in ("then", "else")
    }
    return replace(
        sketch.with_sources({condition: Leaf(T.BOOL, (), role="input")}),
        nodes=(*sketch.nodes, Node("If", (condition,), (result,), branches)),
        outputs=(*sketch.outputs, result),
    )


@mutation(share=4)
def compute(parent: Parent) -> Iterator[Change]:
    """A node computes what was a constant or an input, in a way that no pass removes."""
    sketch = parent.sketch
    for name, source in sketch.sources.items():
        if source.type in _COMPUTED and (uses := list(sketch.uses(name))):
            role: Any = "overridable" if source.values else "input"
            base = sketch.with_sources({name: source._replace(role=role)})
            changed, result = _linked(base, 0, name, [("Max", (), {})])
            for at, slot in uses:
                changed = changed.with_input(at + 1, slot, result)
            yield Change(name, "", changed)


def without_node(sketch: Sketch, at: int, slot: int) -> Sketch:
    """Remove a node, and give its readers one of its inputs instead."""
    node = sketch.nodes[at]
    names = {node.outputs[0]: node.inputs[slot]}
    outputs = tuple(dict.fromkeys(names.get(name, name) for name in sketch.outputs))
    nodes = tuple(other.renamed(names) for other in sketch.with_nodes(at).nodes)
    return replace(sketch, nodes=nodes, outputs=outputs)


@mutation(share=6)
def remove(parent: Parent) -> Iterator[Change]:
    """A node goes, or all that follow it."""
    sketch = parent.sketch
    for at, node in enumerate(sketch.nodes):
        if any(node.inputs[:1]):
            yield Change(f"{node.outputs[0]} {node.kind}", "", without_node(sketch, at, 0))
        if 0 < at < len(sketch.nodes) - 2:
            yield Change("all after", node.outputs[0], replace(sketch, outputs=node.outputs[:1]))
