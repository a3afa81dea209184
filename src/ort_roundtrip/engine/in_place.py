"""The load routes on which ORT uses the weights where they lie, and makes no copy."""

from onnx import helper

from ort_roundtrip.engine.sessions import LOADS, config_line, reading_arrays
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.storage.tensors import is_external
from ort_roundtrip.storage.walk import held_tensors

BORROWING_KEY = "session.use_external_initializer_file_buffers_directly"
BYTES_KEY = "session.use_ort_model_bytes_directly"
MAPPING_KEY = "session.use_memory_mapped_ort_model"
INITIALIZERS_KEY = "session.use_ort_model_bytes_for_initializers"

# For each, the load route that it is a form of.
IN_PLACE = {
    "ort-bytes": "bytes",
    "ort-mapped": "path",
    "borrowed-files": "files-in-memory",
    "borrowed-arrays": "external-initializers",
    "shared-initializers": "path",
}

# Memory that ORT has freed keeps its content until the program needs some.
_OTHER_WORK = "other_work = [b'A' * (len(given) + more) for more in range(-64, 64, 16)]"
_REQUIRE_MAPPED = f"""\
if os.path.exists('/proc/self/maps'):
    with open('/proc/self/maps', 'rb') as stream:
        if os.fsencode(os.path.realpath(model)) not in stream.read():
            raise RuntimeError('{MAPPING_KEY} had no effect: the file is not mapped')"""


def after_loading(stage: Stage, load: str) -> list[str]:
    """Lines for between the opening of a session and its first run."""
    lines = {"ort-bytes": [_OTHER_WORK], "ort-mapped": [_REQUIRE_MAPPED]}
    return [] if stage.is_onnx else lines.get(load, [])


def _with_keys(stage: Stage, load: str, *keys: str) -> list[str]:
    return [*(config_line(key, 1) for key in keys), *LOADS[IN_PLACE[load]](stage)]


@LOADS.add("ort-bytes")
def _ort_bytes(stage: Stage) -> list[str]:
    """The keys ask that the bytes outlive the session, and `given` does."""
    return _with_keys(stage, "ort-bytes", BYTES_KEY, INITIALIZERS_KEY)


@LOADS.add("ort-mapped")
def _ort_mapped(stage: Stage) -> list[str]:
    return _with_keys(stage, "ort-mapped", MAPPING_KEY, INITIALIZERS_KEY)


@LOADS.add("borrowed-files")
def _borrowed_files(stage: Stage) -> list[str]:
    return _with_keys(stage, "borrowed-files", BORROWING_KEY)


@LOADS.add("borrowed-arrays")
def _borrowed_arrays(stage: Stage) -> list[str]:
    return _with_keys(stage, "borrowed-arrays", BORROWING_KEY)


@LOADS.add("shared-initializers")
def _shared_initializers(stage: Stage) -> list[str]:
    """`add_initializer`, for each weight of the main graph that numpy can hold."""
    inline = [
        held.name
        for held in held_tensors(stage.model)
        if (held.owner, held.place) == ("main", "initializer")
        and not is_external(held.tensor)
        and _is_a_number(held.tensor.data_type)
    ]
    lines = ["arrays = {}", *reading_arrays(stage)]
    if inline:
        lines += [
            "import onnx",
            "for tensor in onnx.load(model, 'protobuf', False).graph.initializer:",
            f"    if tensor.name in {inline!r}:",
            "        arrays[tensor.name] = onnx.numpy_helper.to_array(tensor).copy()",
        ]
    return [
        *lines,
        "values = [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]",
        "for name, value in zip(arrays, values):",
        "    options.add_initializer(name, value)",
        "given = model",
    ]


def _is_a_number(data_type: int) -> bool:
    dtype = helper.tensor_dtype_to_np_dtype(data_type)
    return dtype.isbuiltin == 1 and not dtype.hasobject
