"""Mutations of element types."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations

from onnx import TensorProto as T

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.mutations.session import at_opset
from ort_roundtrip.generate.patterns import Range
from ort_roundtrip.generate.sketch import Leaf, Sketch, is_float, type_name

LIMITS: dict[int, tuple[int, int]] = {
    T.UINT8: (0, 255),
    T.INT8: (-128, 127),
    T.UINT16: (0, 65_535),
    T.INT16: (-32_768, 32_767),
    T.UINT4: (0, 15),
    T.INT4: (-8, 7),
}
# Without VNNI, ORT's uint8 x int8 kernels saturate on weights of over 7 bits, as its docs warn.
WEIGHT_SPANS: dict[int, Range] = {T.INT8: (-64, 63)}
_FIRST_OPSET: dict[int, int] = {T.UINT16: 21, T.INT16: 21, T.UINT4: 21, T.INT4: 21}
_FLOATS = (T.FLOAT, T.FLOAT16, T.DOUBLE, T.INT32, T.INT64)
_OTHERS: dict[int, tuple[int, ...]] = {
    **dict.fromkeys(LIMITS, tuple(LIMITS)),
    **dict.fromkeys(_FLOATS[:3], _FLOATS),
    T.INT32: (T.INT64,),
    T.INT64: (T.INT32,),
}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
# DequantizeLinear takes other scales than float32 from here on.
_NARROW_SCALES = 19


def is_quantized(code: int) -> bool:
    return code in LIMITS


@mutation(share=12)
def retype(parent: Parent) -> Iterator[Change]:
    """Retype each group of values that must share a type, and then all groups of one type."""
    groups = _type_groups(parent)
    for code in sorted({parent.infos[group[0]].type for group in groups} & _OTHERS.keys()):
        alike = [group for group in groups if parent.infos[group[0]].type == code]
        alike = [[n for n in group if parent.infos[n].type == code] for group in alike]
        whole = [name for group in alike for name in group]
        for other in (other for other in _OTHERS[code] if other != code):
            changed = _retyped(parent, whole, other)
            yield Change(f"every {type_name(code)} to {type_name(other)}", "", changed)
            for group in alike if len(alike) > 1 else ():
                yield Change(group[0], type_name(other), _retyped(parent, group, other))
    yield from _exchanges(parent)


def _exchanges(parent: Parent) -> Iterator[Change]:
    """Two types trade places, so that whatever led from one to the other leads back."""
    named: dict[int, list[str]] = {}
    for name, info in parent.infos.items():
        named.setdefault(info.type, []).append(name)
    for one, other in combinations(sorted(named.keys() & _OTHERS.keys()), 2):
        if one in _OTHERS[other] and other in _OTHERS[one]:
            half = replace(parent, sketch=_retyped(parent, named[one], other))
            site = f"{type_name(one)} and {type_name(other)}"
            yield Change(site, "exchanged", _retyped(half, named[other], one))


def _type_groups(parent: Parent) -> list[list[str]]:
    group_of = {name: [name] for name in parent.infos}
    for node in parent.sketch.nodes:
        schema = parent.schema(node)
        first: dict[str, str] = {}
        for names, operand_at in ((node.inputs, schema.input), (node.outputs, schema.output)):
            for slot, name in enumerate(names):
                variable = operand_at(slot).variable
                if name and variable and not variable.startswith("tensor("):
                    kept, merged = group_of[first.setdefault(variable, name)], group_of[name]
                    if kept is not merged:
                        kept += merged
                        group_of.update(dict.fromkeys(merged, kept))
    return list({id(group): group for group in group_of.values()}.values())


def _retyped(parent: Parent, names: Collection[str], code: int) -> Sketch:
    sketch = parent.sketch
    sources = {name: _converted(s, code) for name, s in sketch.sources.items() if name in names}
    if not is_float(code) and any(node.op in ("Div", "Mod") for node in sketch.nodes):
        # An integer divided by zero is undefined, and ends the process.
        drawn = [n for n in sources if is_float(sketch.sources[n].type) and not sources[n].values]
        sources |= {name: sources[name]._replace(span=(1, 8)) for name in drawn}
    nodes = tuple(
        node._replace(
            attributes={k: code if k in _TYPE_ATTRIBUTES else v for k, v in node.attributes.items()}
        )
        if node.outputs[0] in names
        else node
        for node in sketch.nodes
    )
    changed = replace(sketch.with_sources(sources), nodes=nodes)
    has_scales = is_float(code) and any(node.op == "DequantizeLinear" for node in nodes)
    needed = _NARROW_SCALES if has_scales else _FIRST_OPSET.get(code, 0)
    return at_opset(changed, needed) if sketch.opset < needed else changed


def _converted(source: Leaf, code: int) -> Leaf:
    def convert(value: float) -> float:
        if is_quantized(code):
            # As far from the middle of the type as it was, so that a zero point stays one.
            (old_low, old_high), (low, high) = LIMITS[source.type], LIMITS[code]
            return min(max(low, value + (low + high) // 2 - (old_low + old_high) // 2), high)
        if is_float(code):
            return value
        return round(min(max(value, -(1 << 31)), (1 << 31) - 1)) or int(value != 0)

    span = source.span and (convert(source.span[0]), convert(source.span[1]))
    return source._replace(type=code, values=tuple(map(convert, source.values)), span=span)
