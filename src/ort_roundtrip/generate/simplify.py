"""Smaller graphs that may still show what a mutant shows."""

from collections.abc import Iterator
from dataclasses import replace

from onnx import helper

from ort_roundtrip.generate.mutations.wiring import without_node
from ort_roundtrip.generate.patterns import parse_pattern
from ort_roundtrip.generate.sketch import Leaf, Sketch, sketch_of
from ort_roundtrip.generate.sketch_text import Infos, checked, text_of


def simpler_texts(text: str) -> Iterator[str]:
    """Yield valid, simpler graphs, the largest cuts first."""
    sketch = sketch_of(parse_pattern("of this case", text))
    infos = checked(sketch)
    for edit in (_fewer_outputs, _later_inputs, _fewer_nodes, _plainer) if infos else ():
        for simpler in map(Sketch.pruned, edit(sketch, infos or {})):
            if simpler != sketch and (simpler_infos := checked(simpler)):
                yield text_of(simpler, simpler_infos)


def _fewer_outputs(sketch: Sketch, infos: Infos) -> Iterator[Sketch]:
    for node in sketch.nodes:
        yield replace(sketch, outputs=node.outputs[:1])
    for name in sketch.outputs if len(sketch.outputs) > 1 else ():
        yield replace(sketch, outputs=tuple(other for other in sketch.outputs if other != name))


def _later_inputs(sketch: Sketch, infos: Infos) -> Iterator[Sketch]:
    for at, node in reversed(list(enumerate(sketch.nodes))):
        name = node.outputs[0]
        code, shape = infos[name]
        known = tuple(size for size in shape or () if size is not None)
        is_feedable = code and helper.tensor_dtype_to_np_dtype(code).isbuiltin == 1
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
