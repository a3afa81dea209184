"""Mutations that put two patterns into one graph, so that two rewrites meet."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.mutations.session import at_opset
from ort_roundtrip.generate.mutations.shapes import resized
from ort_roundtrip.generate.sketch import Sketch, is_float

_FOLLOWERS, _MOST_NODES = 6, 40


def _joined(first: Sketch, second: Sketch, shared: Collection[str], into: dict[str, str]) -> Sketch:
    """Join two graphs. `second` gets new names, but for those `shared` or given in `into`."""
    own = [*second.sources, *(name for node in second.nodes for name in node.outputs if name)]
    suffix = f"_{len(first.nodes)}b"
    names = {name: name + suffix for name in own if name not in shared} | into
    sources = {names[n]: s for n, s in second.sources.items() if n in names and n not in into}
    nodes = [node.renamed(names) for node in second.nodes if node.outputs[0] not in shared]
    outputs = [name for name in first.outputs if name not in into.values()]
    return replace(
        first.with_sources(sources),
        nodes=(*first.nodes, *nodes),
        outputs=tuple(dict.fromkeys([*outputs, *(names.get(n, n) for n in second.outputs)])),
        domains={**second.domains, **first.domains},
        config={**second.config, **first.config},
    )


@mutation(share=5)
def twin(parent: Parent) -> Iterator[Change]:
    """A second copy that shares the weights, the inputs, or the first nodes."""
    sketch = parent.sketch
    if len(sketch.nodes) > _MOST_NODES // 2:
        return
    inputs = {name for name, source in sketch.sources.items() if source.role == "input"}
    drawn = {name for name, source in sketch.sources.items() if not source.values} - inputs
    constants = sketch.sources.keys() - inputs
    yield Change("sharing constants", "", _joined(sketch, sketch, constants, {}))
    yield Change("sharing all", "", _joined(sketch, sketch, sketch.sources, {}))
    # The same weights under other scales: a rewrite must not change what it shares.
    scales = {
        name: source._replace(values=tuple(each / 2 for each in source.values))
        for name, source in sketch.sources.items()
        if source.values and is_float(source.type)
    }
    shared = sketch.sources.keys() - scales.keys()
    yield Change("sharing weights", "", _joined(sketch, sketch.with_sources(scales), shared, {}))
    shared = sketch.sources.keys() - drawn
    yield Change("sharing inputs", "", _joined(sketch, sketch, shared, {}))
    for node in sketch.nodes[:-1]:
        shared |= {*node.inputs, *node.outputs}
        yield Change("sharing up to", node.outputs[0], _joined(sketch, sketch, shared, {}))


@mutation(share=3)
def follow(parent: Parent) -> Iterator[Change]:
    """Another pattern reads the result, with its sizes made to fit."""
    sketch = parent.sketch
    result = sketch.outputs[0]
    code, shape = parent.infos[result].type, parent.shape(result)
    if shape is None:
        return
    fitting = [
        (label, other, name, source.shape)
        for label, other in parent.setting.others
        for name, source in list(other.sources.items())[:1]
        if (source.role, source.type, len(source.shape)) == ("input", code, len(shape))
        and len(sketch.nodes) + len(other.nodes) <= _MOST_NODES
        and not other.functions
        and (source.shape == shape or not other.domains)
    ]
    for label, other, name, wanted in parent.rng.sample(fitting, min(len(fitting), _FOLLOWERS)):
        opset = max(sketch.opset, other.opset)
        sizes = {old: new for old, new in zip(wanted, shape, strict=True) if old != 1}
        other = resized(at_opset(other, opset), sizes)
        # Its own free dimensions may have other sizes by now.
        other = other.with_sources({n: s._replace(free=()) for n, s in other.sources.items()})
        yield Change("by", label, _joined(at_opset(sketch, opset), other, (), {name: result}))
