"""The graphs of a record that can be compared: a file's own, and what a runtime makes of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from ort_roundtrip.engine.opening import opening_script, options_script
from ort_roundtrip.engine.optimized_graph import optimized_graph
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE, ask
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.shapes.graph import Bits, Graph, Values, flat

# What keeps a graph from being saved, read or run in parts.
OBSTACLES = (WorkerFault, InputError, OSError, EncodeError)

_RUN = """\
types = {value.name: value.type for value in session.get_outputs()}
result = types, [run(session, each, widen=True) for each in region_feeds]
session = region = region_feeds = given = None"""


def original(record: Record, stage: Stage, runtime: Runtime) -> Graph:
    model = stage.model
    if model.functions:
        from onnx.inliner import inline_local_functions

        # As ORT does. A call that stays is one node of its region.
        with suppress(RuntimeError, ValueError, onnx.checker.ValidationError):
            model = inline_local_functions(model)
    return Graph(model, [stage.folder], partial(run_plainly, record, runtime))


@contextmanager
def optimized(record: Record, stage: Stage, runtime: Runtime) -> Iterator[Graph]:
    """Yield the graph that the runtime saves. A provider that compiles it raises WorkerFault."""
    with optimized_graph(record.subject(stage, runtime)) as saved:
        # Some releases leave small tensors pointing at the data file that they came from.
        yield Graph(
            saved.model, [saved.folder, stage.folder], partial(run_plainly, record, runtime)
        )


def run_plainly(
    record: Record, runtime: Runtime, model: onnx.ModelProto, feeds: Sequence[Values]
) -> list[dict[str, Any]]:
    """Run a model as the record's control is run, once for each set of inputs."""
    options = replace(record.control_options, memory_reuse=False, disabled=())
    loading = [
        *options_script(options),
        "options.log_severity_level = 4",
        "given = region.tobytes()",
    ]
    opening = opening_script(runtime.provider, options, loading)
    region = np.frombuffer(model.SerializeToString(), np.uint8)
    script = "\n".join([PRELUDE, *opening, _RUN])
    types, runs = ask(record, script, runtime, region=region, region_feeds=[*map(flat, feeds)])
    return [{name: _marked(value, types[name]) for name, value in run.items()} for run in runs]


def _marked(value: Any, kind: str) -> Any:
    is_unsigned = isinstance(value, np.ndarray) and value.dtype.kind == "u"
    is_foreign = kind == "tensor(bfloat16)" or (is_unsigned and kind != f"tensor({value.dtype})")
    return value.view(Bits) if is_foreign else value
