"""What was true of a stage's files. Ledger triggers name these where a recipe cannot tell."""

from collections.abc import Iterator

from ort_roundtrip.errors import InputError
from ort_roundtrip.roundtrip.trip import Stage
from ort_roundtrip.storage.shape_inputs import shape_inputs
from ort_roundtrip.storage.tensors import byte_size, is_external, prepacked_spans, span_of
from ort_roundtrip.storage.walk import bodies, held_tensors

# ORT holds a larger tensor outside the graph, as if it were external.
_LARGEST_IN_GRAPH = 127


def facts_of(*stages: Stage | None) -> tuple[str, ...]:
    found: set[str] = set()
    for stage in filter(None, stages):
        try:
            found.update(_facts(stage))
        except InputError:
            found.add("unreadable")
    return tuple(sorted(found))


def _facts(stage: Stage) -> Iterator[str]:
    if stage.path.is_symlink():
        yield "model-symlink"
    if not stage.is_onnx:
        yield "ort-format"
    model = stage.model
    shapes = shape_inputs(model)
    nodes = [node for body in bodies(model) for node in body.node]
    conditions = {node.input[0] for node in nodes if node.op_type == "If"}
    for held in held_tensors(model):
        size = byte_size(held.tensor)
        if held.name in shapes and size > _LARGEST_IN_GRAPH:
            yield "large-shape-input"
        if not is_external(held.tensor):
            continue
        path = stage.folder / span_of(held.tensor).location
        truths = {
            "external": True,
            f"external-{held.place}": True,
            f"external-in-{held.owner}": True,
            "external-empty": size == 0,
            "external-shape-input": held.name in shapes,
            "external-condition": held.name in conditions,
            "prepacks": bool(prepacked_spans(held.tensor)),
            "data-symlink": path.is_symlink(),
            "data-hard-link": path.is_file() and path.stat().st_nlink > 1,
        }
        yield from (fact for fact, holds in truths.items() if holds)
