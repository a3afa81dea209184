"""The graphs of a record that can be compared: a file's own, and what a runtime makes of it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE, ask
from ort_roundtrip.engine.regions.graph import Bits, Graph, Values, flat
from ort_roundtrip.engine.sessions import (
    CLOSE,
    config_line,
    opening_script,
    options_script,
    session_script,
)
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.reader import read_model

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
    return Graph(model, [stage.folder], partial(_run, record, runtime))


@contextmanager
def optimized(record: Record, stage: Stage, runtime: Runtime) -> Iterator[Graph]:
    """Raises WorkerFault if the runtime cannot save it, as with a provider that compiles it."""
    with tempfile.TemporaryDirectory(dir=record.root.parent, ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "optimized.onnx"
        saving = [
            f"options.optimized_model_filepath = {str(path)!r}",
            config_line("session.optimized_model_external_initializers_file_name", "its.weights"),
        ]
        opening = session_script(record, stage, more_options=saving, on=runtime)
        # It needs nothing from earlier calls, as the worker may be a new one.
        script = "\n".join([PRELUDE, *opening, CLOSE])
        ask(record, script, runtime, source=str(record.untouched.path))
        # Some releases leave small tensors pointing at the data file that they came from.
        yield Graph(read_model(path), [path.parent, stage.folder], partial(_run, record, runtime))


def _run(
    record: Record, runtime: Runtime, model: onnx.ModelProto, feeds: Sequence[Values]
) -> list[dict[str, Any]]:
    options = replace(record.case.options, level="off", memory_reuse=False, disabled=())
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
