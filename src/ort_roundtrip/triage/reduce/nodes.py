"""Find the fewest nodes that still fail. What the others gave them becomes their input."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import onnx
from onnx import helper

from ort_roundtrip.checks.regions.sides import OBSTACLES, original
from ort_roundtrip.engine.record import Record
from ort_roundtrip.shapes.graph import Graph, flat, prune, reads
from ort_roundtrip.storage.surgery import keep
from ort_roundtrip.triage.reduce.reproducer import Fails, Reproducer
from ort_roundtrip.values.arrays import Feed
from ort_roundtrip.values.localization import Region

# A pass may also look at what feeds the region and at what reads it, so many nodes away.
_REACHES = (0, 1, 3)


def fewest_nodes(failed: Record, fails: Fails, or_whole: bool = True) -> Reproducer | None:
    """Return the cut model, or None if no part of it fails with its weights inline."""
    for cutter, chosen in _starts(failed, or_whole):
        with suppress(*OBSTACLES):
            if fails(cutter.reproducer(chosen)):
                return cutter.reproducer(_fewest(chosen, cutter, fails))
    return None


def _starts(failed: Record, or_whole: bool) -> Iterator[tuple["_Cutter", list[int]]]:
    wrong = {sizes: found.wrong for sizes, found in failed.last.localized.items() if found.wrong}
    whole = original(failed, failed.untouched, failed.runtimes.baseline)
    for sizes in wrong or ([failed.stage.sizes] if failed.stage.sizes else failed.feeds):
        feed, graphs = whole.by_input(failed.feeds[sizes]), [whole]
        with suppress(*OBSTACLES):
            if (entered := whole.taking_branches(feed)).nodes != whole.nodes:
                graphs.insert(0, entered)
        for graph in graphs:
            every = [at for at, node in enumerate(graph.nodes) if node.op_type != "Constant"]
            for chosen in (*_around(graph, wrong.get(sizes)), *([every] if or_whole else [])):
                values = _values(graph, feed, chosen)
                yield from ((_Cutter(graph, values, static), chosen) for static in (True, False))


def _values(graph: Graph, feed: Feed, chosen: Sequence[int]) -> Feed:
    """Compute what these nodes read and make. If that fails, only the model's end can be cut."""
    names = {name for at in chosen for name in (*reads(graph.nodes[at]), *graph.nodes[at].output)}
    with suppress(*OBSTACLES):
        return graph.compute_in_turns(names & graph.places.keys(), feed)
    return feed


def _around(graph: Graph, region: Region | None) -> Iterator[list[int]]:
    nodes = {at: node for at, node in enumerate(graph.nodes) if node.op_type != "Constant"}
    names = {name for _, name in region.nodes} if region else set()
    chosen = {at for at, node in nodes.items() if (node.name or node.output[0]) in names}
    for reach in range(max(_REACHES) + 1) if chosen else ():
        if reach in _REACHES:
            yield sorted(chosen)
        near = {name for at in chosen for name in (*reads(nodes[at]), *nodes[at].output)}
        near = {name for name in near if graph.maker(name) not in ("", "Constant")}
        chosen |= {at for at, node in nodes.items() if near & {*reads(node), *node.output}}


def _fewest(chosen: list[int], cutter: "_Cutter", fails: Fails) -> list[int]:
    """Leave out ever shorter runs of nodes, the last first."""
    length = max(len(chosen) // 2, 1)
    while True:
        before = len(chosen)
        for start in reversed(range(0, before, length)):
            fewer = chosen[:start] + chosen[start + length :]
            if fewer and fails(cutter.reproducer(fewer)):
                chosen = fewer
        if length == 1 and len(chosen) == before:
            return chosen
        length = max(min(length, len(chosen)) // 2, 1)


class _Cutter:
    def __init__(self, graph: Graph, values: Feed, is_static: bool) -> None:
        self._graph, self._values, self._is_static = graph, values, is_static

    def reproducer(self, chosen: Sequence[int]) -> Reproducer:
        graph, values = self._graph, self._values
        nodes = [graph.nodes[at] for at in chosen]
        made = [name for node in nodes for name in node.output if name]
        read = {name for node in nodes for name in reads(node)}
        declared = {value.name: value for value in graph.whole.graph.output}
        outputs = [name for name in made if name not in read or name in declared]
        part = graph.part(outputs, values.keys() - made)
        model = graph.model(part, values, outputs)
        for value in model.graph.output:
            if value.name in declared:
                value.type.CopyFrom(declared[value.name].type)
            elif value.name in values:
                code = helper.np_dtype_to_tensor_dtype(values[value.name].dtype)
                value.type.CopyFrom(
                    helper.make_tensor_type_proto(code, [None] * values[value.name].ndim)
                )
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        for value in model.graph.input if self._is_static else ():
            sizes = (
                getattr(values.get(value.name), "shape", ()) if value.name in part.inputs else ()
            )
            for dim, size in zip(value.type.tensor_type.shape.dim, sizes, strict=False):
                dim.dim_value = size
        _constants_to_weights(model.graph)
        prune(model)
        return Reproducer(model, flat({name: values[name] for name in part.inputs}))


def _constants_to_weights(graph: onnx.GraphProto) -> None:
    """Turn Constant nodes into initializers, as ORT does when it loads a model."""

    def is_plain(node: onnx.NodeProto) -> bool:
        return node.op_type == "Constant" and node.attribute[0].name == "value"

    for node in filter(is_plain, graph.node):
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    keep(graph.node, lambda node: not is_plain(node))
