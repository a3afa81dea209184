"""Have a runtime save the graph that its optimizer makes of a model."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from ort_roundtrip.engine.opening import CLOSE, Subject, config_line
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.passes import fired, tried
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.storage.audit import audit
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.surgery import nodes_within
from ort_roundtrip.storage.tensors import is_external, span_of
from ort_roundtrip.storage.walk import held_tensors

_DATA_FILE = "optimized.weights"


@dataclass(frozen=True)
class OptimizedGraph:
    model: onnx.ModelProto
    # Holds the model's files until the block of `optimized_graph` ends.
    folder: Path
    # The passes that changed the graph, and all those that ORT tried.
    fired: frozenset[str]
    tried: frozenset[str]
    saved_bytes: int

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        """The nodes that run. Any function that the file still holds has been inlined."""
        within = (nodes_within(node, onnx.ModelProto()) for node in self.model.graph.node)
        return [node for nodes in within for node in nodes]

    @property
    def operators(self) -> Counter[str]:
        return Counter(node.op_type for node in self.nodes)


@contextmanager
def optimized_graph(subject: Subject) -> Iterator[OptimizedGraph]:
    """Yield the saved graph. A provider that compiles its nodes raises WorkerFault."""
    with scratch_folder("optimized") as folder:
        path, worker = folder / "optimized.onnx", subject.runtime.worker
        opening = subject.opening(
            "options.log_severity_level = 1",
            "options.optimized_model_filepath = saved",
            config_line("session.optimized_model_external_initializers_file_name", _DATA_FILE),
        )
        script = "\n".join([PRELUDE, *opening, CLOSE])
        worker.call(script, subject.timeout, given=str(subject.stage.path), saved=str(path))
        log, model = worker.log(), _read_saved(path)
        spans = [span_of(held.tensor) for held in held_tensors(model) if is_external(held.tensor)]
        # Some releases leave some weights in the source's data file.
        size = sum(span.length for span in spans if span.location != _DATA_FILE)
        size += sum(file.stat().st_size for file in folder.iterdir())
        yield OptimizedGraph(model, folder, frozenset(fired(log)), frozenset(tried(log)), size)


def _read_saved(path: Path) -> onnx.ModelProto:
    """Damage to these files is the runtime's fault: not the user's, and not that of any pass."""
    try:
        model = read_model(path)
        damage = [each.message for each in audit(model, path.parent) if each.kind == "text-mode"]
    except InputError as error:
        damage = [str(error)]
    if damage:
        raise WorkerFault("error", f"ORT saved a damaged graph: {damage[0]}")
    return model
