"""Ask a runtime what it makes of a model: the passes that it tries, and the kernels that result."""

from typing import NamedTuple

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE, ask
from ort_roundtrip.engine.sessions import CLOSE, session_script
from ort_roundtrip.runtime.catalog import kernel_name
from ort_roundtrip.runtime.passes import LOG_PASSES, tried
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.walk import bodies


class Census(NamedTuple):
    tried: frozenset[str] = frozenset()
    kernels: frozenset[str] = frozenset()


def census_of(record: Record) -> Census:
    """For a generated model. It is empty if the runtime cannot save the optimized graph."""
    path = record.root / "census.onnx"
    saving = [f"options.optimized_model_filepath = {str(path)!r}"]
    opening = session_script(record, record.untouched, more_options=saving)
    script = "\n".join([PRELUDE, LOG_PASSES, *opening, CLOSE])
    try:
        ask(record, script, source=str(record.untouched.path))
    except WorkerFault:
        return Census()
    passes, model = tried(record.runtimes.runtime.worker.log()), read_model(path)
    # The functions that the file still holds have been inlined.
    del model.functions[:]
    nodes = (node for body in bodies(model) for node in body.node)
    return Census(frozenset(passes), frozenset(kernel_name(n.domain, n.op_type) for n in nodes))
