"""What is true of the files that a failing step read and wrote."""

import re
from collections.abc import Iterator

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.shape_inputs import shape_inputs
from ort_roundtrip.storage.tensors import byte_size, is_external, prepacked_spans, span_of
from ort_roundtrip.storage.walk import Held, bodies, held_tensors
from ort_roundtrip.values.messages import gist

# ORT holds a larger tensor outside the graph, as if it were external.
_LARGEST_IN_GRAPH = 127

_PLACES = ("initializer", "attribute", "sparse-values", "sparse-indices")
_OWNERS = ("in-main", "in-subgraph", "in-function")
FILE_FACTS = (
    *("external", "external-empty", "external-condition", "external-shape-input"),
    *(f"{what}-{where}" for what in ("external", "blamed") for where in (*_PLACES, *_OWNERS)),
    *(
        "external-attribute-of-node",
        "external-like-shape-input",
        "shape-inputs-inline",
        "large-shape-input",
    ),
    *("blamed-external", "blamed-empty", "blamed-shape-input", "blamed-unused", "blamed-constant"),
    *("prepacks", "prepacks-unaligned", "source-external", "source-prepacks", "ort-format"),
    *("model-symlink", "data-symlink", "data-hard-link", "path-outside-ascii"),
    *("empty-input", "unreadable"),
)


def file_facts(failed: Record, message: str) -> tuple[str, ...]:
    """About the files that the failing step read, and those that it wrote."""
    found: set[str] = set()
    # Every prompt has an empty cache, which would make a suspect of each fault on empty data.
    fed = (
        a for feed in failed.feeds.values() for n, a in feed.items() if n not in failed.oracle.cache
    )
    if any(array.size == 0 for array in fed):
        found.add("empty-input")
    for stage in filter(None, (failed.last.read, failed.last.written)):
        try:
            found.update(_facts(stage), _about_the_blamed(stage, message))
        except (InputError, OSError):
            found.add("unreadable")
        if stage is failed.last.read:
            found.update([f"source-{fact}" for fact in found & {"external", "prepacks"}])
    return tuple(sorted(found))


def _facts(stage: Stage) -> Iterator[str]:
    if stage.path.is_symlink():
        yield "model-symlink"
    if not stage.is_onnx:
        yield "ort-format"
    if not "".join([str(stage.path), *stage.data_files]).isascii():
        yield "path-outside-ascii"
    model = stage.model
    shapes = shape_inputs(model)
    nodes = [node for body in bodies(model) for node in body.node]
    conditions = {node.input[0] for node in nodes if node.op_type == "If"}
    constants = {name for node in nodes if node.op_type == "Constant" for name in node.output}
    shape_likes = {_likeness(held) for held in held_tensors(model) if held.name in shapes}
    if not any(is_external(held.tensor) and held.name in shapes for held in held_tensors(model)):
        yield "shape-inputs-inline"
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
            "external-attribute-of-node": held.place == "attribute" and held.name not in constants,
            "external-empty": size == 0,
            "external-shape-input": held.name in shapes,
            "external-like-shape-input": _likeness(held) in shape_likes and held.name not in shapes,
            "external-condition": held.name in conditions,
            "prepacks": bool(prepacked_spans(held.tensor)),
            "prepacks-unaligned": any(span.offset % 64 for span in prepacked_spans(held.tensor)),
            "data-symlink": path.is_symlink(),
            "data-hard-link": path.is_file() and path.stat().st_nlink > 1,
        }
        yield from (fact for fact, is_true in truths.items() if is_true)


def _likeness(held: Held) -> tuple[int, ...]:
    return held.tensor.data_type, *held.tensor.dims


def _about_the_blamed(stage: Stage, message: str) -> Iterator[str]:
    """Describe the tensors that the message names. One message can have a cause for each kind."""
    # Around its innermost error, ORT lists the inputs of nodes that have no part in it.
    message = " ".join(map(gist, message.split("On loading it:")))
    # Inlining a body puts a prefix on its names, and sharing a constant puts a suffix.
    named = [
        held
        for held in held_tensors(stage.model)
        if held.name in message and re.search(rf"{re.escape(held.name)}(?!\d)", message)
    ]
    longest = max((held.name for held in named), key=len, default=None)
    for blamed in (held for held in named if held.name == longest or repr(held.name) in message):
        nodes = [node for body in bodies(stage.model) for node in body.node]
        truths = {
            f"blamed-{blamed.place}": True,
            f"blamed-in-{blamed.owner}": True,
            "blamed-constant": any(
                n.op_type == "Constant" and blamed.name in n.output for n in nodes
            ),
            "blamed-external": is_external(blamed.tensor),
            "blamed-empty": not byte_size(blamed.tensor),
            "blamed-shape-input": blamed.name in shape_inputs(stage.model),
            "blamed-unused": not any(blamed.name in node.input for node in nodes),
        }
        yield from (fact for fact, is_true in truths.items() if is_true)
