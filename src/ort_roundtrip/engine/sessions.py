"""Script lines that open and close a session: its options, and each way to hand ORT a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from onnx import helper

from ort_roundtrip.engine.opening import CLOSE, config_line, opening_script, options_script
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.routes import Routes
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.references import require_harmless
from ort_roundtrip.storage.tensors import is_external, span_of
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import ModelFile

_READ_MODEL = "with open(model, 'rb') as stream:\n    given = stream.read()"

# Each sets `given` from the path `model`, and may add to `options`.
LOADS: Routes[Callable[[Stage], list[str]]] = Routes("load route")
BORROWING_KEY = "session.use_external_initializer_file_buffers_directly"
BYTES_KEY = "session.use_ort_model_bytes_directly"
MAPPING_KEY = "session.use_memory_mapped_ort_model"
INITIALIZERS_KEY = "session.use_ort_model_bytes_for_initializers"
# The load routes on which ORT uses the weights where they lie, each with the route that it varies.
IN_PLACE = {
    "ort-bytes": "bytes",
    "ort-mapped": "path",
    "borrowed-files": "files-in-memory",
    "borrowed-arrays": "external-initializers",
    "shared-initializers": "path",
}
# Memory that ORT has freed keeps its content until the program needs some.
_OTHER_WORK = "other_work = [b'A' * (len(given) + more) for more in range(-64, 64, 16)]"


def given_script(
    record: Record, stage: Stage, load: str, options: Options | None = None
) -> list[str]:
    """Return lines that set `options` and `given`."""
    options = options or record.case.options
    require_harmless([*options.config, *options.provider_options], _files_in_play(record, stage))
    return [
        *options_script(options),
        *stage.overrides,
        f"model = {record.spell(stage.path)}",
        *LOADS[load](stage),
    ]


def _files_in_play(record: Record, stage: Stage) -> Iterator[Path]:
    yield from (*record.untouched.files, *stage.files)
    if isinstance(given := record.case.model, ModelFile):
        # After an edit, even the untouched model is a copy.
        yield from (Path(given.path), *given.input_paths)
        yield from (record.source.folder / name for name in record.untouched.data_files)


def session_script(
    record: Record,
    stage: Stage,
    load: str = "path",
    more_options: Sequence[str] = (),
    options: Options | None = None,
    on: Runtime | None = None,
) -> list[str]:
    """Return lines that set `session`."""
    loading = [*given_script(record, stage, load, options), *more_options]
    return opening_script((on or record.runtime).provider, options or record.case.options, loading)


@contextmanager
def closing_session(recorder: Recorder) -> Iterator[None]:
    try:
        yield
    except Exception:
        if recorder.runtime.worker.is_running:
            # The first fault is the one to report.
            with suppress(WorkerFault):
                recorder.ask(CLOSE)
        raise
    recorder.run(CLOSE)


@LOADS.add("path")
def _path(stage: Stage) -> list[str]:
    return ["given = model"]


@LOADS.add("relative-path")
def _relative_path(stage: Stage) -> list[str]:
    return ["os.chdir(os.path.dirname(os.path.dirname(model)))", "given = os.path.relpath(model)"]


@LOADS.add("bare-name")
def _bare_name(stage: Stage) -> list[str]:
    return ["os.chdir(os.path.dirname(model))", "given = os.path.basename(model)"]


@LOADS.add("bytes")
def _bytes(stage: Stage) -> list[str]:
    key = "session.model_external_initializers_file_folder_path"
    folder = f"options.add_session_config_entry({key!r}, os.path.dirname(model))"
    return [_READ_MODEL, *([folder] if stage.data_files else [])]


@LOADS.add("files-in-memory")
def _files_in_memory(stage: Stage) -> list[str]:
    names = stage.data_files
    if not names:
        return [_READ_MODEL]
    return [
        _READ_MODEL,
        f"names = {names!r}",
        "files = [np.fromfile(os.path.join(os.path.dirname(model), n), 'uint8') for n in names]",
        "lengths = [file.size for file in files]",
        "options.add_external_initializers_from_files_in_memory(names, files, lengths)",
    ]


def reading_arrays(stage: Stage) -> list[str]:
    """A line that adds to `arrays` for each external weight that ORT would take as one.

    Those are the main graph's initializers, in types that numpy has.
    """
    arrays = []
    for held in (held for held in held_tensors(stage.model) if is_external(held.tensor)):
        dtype = helper.tensor_dtype_to_np_dtype(held.tensor.data_type)
        if held.owner == "main" and held.place == "initializer" and dtype.isbuiltin == 1:
            location, offset, length = span_of(held.tensor)
            read = (
                f"np.fromfile(os.path.join(os.path.dirname(model), {location!r}), "
                f"{dtype.name!r}, {length // dtype.itemsize}, offset={offset})"
            )
            arrays.append(f"arrays[{held.name!r}] = {read}.reshape({list(held.tensor.dims)})")
    return arrays


@LOADS.add("external-initializers")
def _external_initializers(stage: Stage) -> list[str]:
    arrays = reading_arrays(stage)
    external = [held for held in held_tensors(stage.model) if is_external(held.tensor)]
    if not arrays:
        return _path(stage)
    return [
        "arrays = {}",
        *arrays,
        "values = [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]",
        "options.add_external_initializers(list(arrays), values)",
        # From bytes ORT cannot find the data files, which proves that it used the arrays.
        *([_READ_MODEL] if len(arrays) == len(external) else _path(stage)),
    ]


_REQUIRE_MAPPED = f"""\
if os.path.exists('/proc/self/maps'):
    with open('/proc/self/maps', 'rb') as stream:
        if os.fsencode(os.path.realpath(model)) not in stream.read():
            raise RuntimeError('{MAPPING_KEY} had no effect: the file is not mapped')"""


def after_loading(stage: Stage, load: str) -> list[str]:
    """Return the lines to run between the opening of a session and its first run."""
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
