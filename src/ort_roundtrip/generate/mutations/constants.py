"""Mutations of a constant's values and of its shape."""

from collections.abc import Iterator
from math import prod

from onnx import TensorProto

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.mutations.types import LIMITS, is_quantized
from ort_roundtrip.generate.sketch import Leaf, Shape, Sketch, is_float

_LONGEST_LIST = 8
_MOST_ELEMENTS = 4096


def _constants(parent: Parent) -> Iterator[tuple[str, Leaf]]:
    return ((name, s) for name, s in parent.sketch.sources.items() if s.role == "constant")


def _for_one_use(sketch: Sketch, at: int, slot: int, source: Leaf) -> Sketch:
    name = sketch.fresh(sketch.nodes[at].inputs[slot])
    return sketch.with_sources({name: source}).with_input(at, slot, name)


@mutation(share=20)
def value(parent: Parent) -> Iterator[Change]:
    """Change a constant for all its readers, and for each alone so that two no longer agree."""
    sketch = parent.sketch
    for name, source in _constants(parent):
        uses = list(sketch.uses(name))
        # A contrib operator may trust a count or an index.
        is_checked = all(parent.is_standard(sketch.nodes[at]) for at, _ in uses)
        if not (is_checked or is_float(source.type) or is_quantized(source.type)):
            continue
        others = [(label, other) for label, other in _other_values(source) if other != source]
        for label, other in others:
            yield Change(f"{name} {label}", "", sketch.with_sources({name: other}))
        for at, slot in uses if len(uses) > 1 else ():
            for label, other in parent.rng.sample(others, min(len(others), 3)):
                site = f"{name} of {sketch.nodes[at].outputs[0]}"
                yield Change(site, label, _for_one_use(sketch, at, slot, other))


def _other_values(source: Leaf) -> Iterator[tuple[str, Leaf]]:
    def of(*values: float) -> Leaf:
        return source._replace(values=values, span=None)

    now, count = source.values, prod(source.shape)
    if is_float(source.type):
        yield from (("zero", of(0)), ("one", of(1)))
        for label, factor in (
            ("negative", -1),
            ("nearly", 1.004),
            ("large", 16),
            ("small", 1 / 16),
        ):
            if now:
                yield label, of(*(factor * each for each in now))
            elif source.span and label != "nearly":
                low, high = sorted(factor * end for end in source.span)
                yield label, source._replace(span=(low, high))
        if now and count > 1 and len(set(now)) == 1:
            yield "uneven", of(now[0], 2 * now[0] or 1, now[0] / 2)
        if now and not any(now):
            yield from (("positive", of(1.5)), ("below zero", of(-1.5)), ("nearly", of(0.01)))
    elif is_quantized(source.type) and (now or count <= _LONGEST_LIST):
        low, high = LIMITS[source.type]
        yield from (("zero", of(0)), ("lowest", of(low)), ("highest", of(high)))
        yield "off centre", of(*((low + high + 1) // 2 + step for step in (3, -2, 1)))
    elif source.type == TensorProto.BOOL and now:
        yield "flipped", of(*(not each for each in now))
    elif now and count <= _LONGEST_LIST and source.type != TensorProto.STRING:
        yield "reversed", of(*reversed(now))
        for at, each in enumerate(now):
            # The ends of a Slice may be the largest integer.
            for other in dict.fromkeys([0, -1, each - 1, each + 1] if abs(each) < 1 << 30 else [1]):
                yield f"[{at}]={other}", of(*now[:at], other, *now[at + 1 :])
        if count > 1:
            yield "shorter", source._replace(shape=(count - 1,), values=now[1:])


@mutation(share=12)
def broadcast(parent: Parent) -> Iterator[Change]:
    """Another rank, or a narrower or wider shape, where the operator broadcasts."""
    sketch = parent.sketch
    for name, source in _constants(parent):
        for at, slot in sketch.uses(name):
            node = sketch.nodes[at]
            result = parent.shape(node.outputs[0])
            if node.op == "Gather" and slot and prod(source.shape) == 1:
                shapes: list[Shape] = [(), (1,), (1, 1)]
            elif parent.broadcasts(node) and node.op not in ("MatMul", "Expand") and result:
                shapes = _broadcast_shapes(result)
            else:
                continue
            for shape in shapes:
                # Only its last operand does, and ONNX does not check it.
                is_allowed = node.op != "Gemm" or (slot == 2 and _fits(shape, result or ()))
                if shape != source.shape and is_allowed and prod(shape) <= _MOST_ELEMENTS:
                    changed = _for_one_use(sketch, at, slot, source._replace(shape=shape))
                    rank = "higher" if len(shape) > len(result or ()) else prod(shape) > 1
                    yield Change(f"{name} of {node.outputs[0]} {rank}", list(shape), changed)


def _broadcast_shapes(result: Shape) -> list[Shape]:
    rank = len(result)
    along = [(size if size > 1 else 3,) + (1,) * (rank - 1 - at) for at, size in enumerate(result)]
    padded = [(1,) * (rank - len(shape)) + shape for shape in along]
    wider = [(1,) * (rank + 1), (2,) + (1,) * rank, (1,) * rank + result[-1:]]
    return list(dict.fromkeys([(), (1,), (1,) * rank, *along, *padded, result, *wider]))


def _fits(shape: Shape, result: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(result), strict=False)
    return len(shape) <= len(result) and all(size in (1, full) for size, full in pairs)


@mutation(share=4)
def per_axis(parent: Parent) -> Iterator[Change]:
    """Give each index of an axis its own scale and zero point."""
    sketch = parent.sketch
    for at, node in enumerate(sketch.nodes):
        schema = parent.schema(node)
        parameters = [sketch.sources.get(name) for name in node.inputs[1:]]
        if "axis" not in schema.attributes or not schema.input(1).name.endswith("_scale"):
            continue
        if not all(each and each.role == "constant" and not each.shape for each in parameters):
            continue
        for axis, size in enumerate(parent.shape(node.inputs[0]) or ()):
            changed = sketch.with_nodes(at, node._replace(attributes={"axis": axis}))
            for slot, source in enumerate(filter(None, parameters), 1):
                values = source.values
                if slot == 1:
                    values = (*values, *(each / 2 for each in values))
                vector = source._replace(shape=(size,), values=values)
                changed = _for_one_use(changed, at, slot, vector)
            yield Change(f"{node.outputs[0]} {node.kind}", axis, changed)
