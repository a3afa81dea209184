"""Smaller graphs that may still show what a mutant shows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from onnx import TensorProto

from ort_roundtrip.generate.mutations.shapes import resized
from ort_roundtrip.generate.mutations.wiring import without_node
from ort_roundtrip.generate.patterns import parse_pattern
from ort_roundtrip.generate.sketch import Leaf, Sketch, can_be_fed, sketch_of
from ort_roundtrip.generate.sketch_text import Infos, checked, text_of, text_with_open_outputs


def simpler_texts(text: str) -> Iterator[str]:
    """Yield valid, simpler graphs, the largest cuts first."""
    pattern = parse_pattern("of this case", text)
    sketch = sketch_of(pattern)
    if not any(value.type.ListFields() for value in pattern.skeleton().graph.output):
        # ONNX cannot check a contrib operator, so here the runtimes tell what is valid.
        edits = chain(_fewer_outputs(sketch, {}), _plainer_operator(sketch))
        others = (each for each in map(Sketch.pruned, edits) if each != sketch and each.nodes)
        yield from map(text_with_open_outputs, others)
        return
    infos = checked(sketch)
    for edit in (_fewer_outputs, _later_inputs, _fewer_nodes, _plainer) if infos else ():
        for simpler in map(Sketch.pruned, edit(sketch, infos or {})):
            if simpler != sketch and (simpler_infos := checked(simpler)):
                yield text_of(simpler, simpler_infos)


def _fewer_outputs(sketch: Sketch, infos: Infos) -> Iterator[Sketch]:
    for node in sketch.nodes:
        yield replace(sketch, outputs=(*filter(None, node.outputs),)[:1])
    for name in sketch.outputs if len(sketch.outputs) > 1 else ():
        yield replace(sketch, outputs=tuple(other for other in sketch.outputs if other != name))


def _later_inputs(sketch: Sketch, infos: Infos) -> Iterator[Sketch]:
    for at, node in reversed(list(enumerate(sketch.nodes))):
        name = node.outputs[0]
        code, shape = infos[name]
        known = tuple(size for size in shape or () if size is not None)
        is_feedable = code and can_be_fed(code)
        if is_feedable and known == shape and name not in sketch.outputs:
            yield sketch.with_nodes(at).with_sources({name: Leaf(code, known, role="input")})


def _fewer_nodes(sketch: Sketch, infos: Infos) -> Iterator[Sketch]:
    for at, node in enumerate(sketch.nodes):
        for slot, name in enumerate(node.inputs[:2]):
            source = sketch.sources.get(name)
            if name and (source is None or source.role == "input"):
                yield without_node(sketch, at, slot)


def _plainer(sketch: Sketch, infos: Infos) -> Iterator[Sketch]:
    for at, node in enumerate(sketch.nodes):
        # A contrib operator may need one that ONNX cannot check.
        for name in node.attributes if node.op == node.kind else ():
            others = {key: value for key, value in node.attributes.items() if key != name}
            yield sketch.with_nodes(at, node._replace(attributes=others))
    for name, source in sketch.sources.items():
        if source.role == "overridable":
            yield sketch.with_sources({name: source._replace(role="constant", span=None)})


def _plainer_operator(sketch: Sketch) -> Iterator[Sketch]:
    """Take away each attribute, input, unusual type and large size that may not matter."""
    for at, node in enumerate(sketch.nodes):
        for name in node.attributes:
            others = {key: value for key, value in node.attributes.items() if key != name}
            yield sketch.with_nodes(at, node._replace(attributes=others))
        yield from (sketch.with_input(at, slot, "") for slot in range(len(node.inputs) - 1, 0, -1))
    leaves = sketch.sources.items()
    for code in sorted({leaf.type for _, leaf in leaves} - {TensorProto.FLOAT}):
        retyped = {n: f._replace(type=TensorProto.FLOAT) for n, f in leaves if f.type == code}
        yield sketch.with_sources(retyped if code != TensorProto.STRING else {})
    for name, leaf in leaves:
        if leaf.role == "overridable":
            yield sketch.with_sources({name: leaf._replace(role="constant")})
    for size in sorted({size for _, leaf in leaves for size in leaf.shape}, reverse=True):
        smaller = (each for each in dict.fromkeys((1, 2, 3, size // 2)) if 0 < each < size)
        yield from (resized(sketch, {size: each}) for each in smaller)
