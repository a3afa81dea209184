"""Script lines that open and close a session: its options, and each way to hand ORT a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from onnx import helper

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.routes import Routes
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.runtime.providers import Provider
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.references import require_harmless
from ort_roundtrip.storage.tensors import is_external, span_of
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import ModelFile

# Each step closes what it opens. ORT can crash as it frees a session, which must not be laid to a
# later step or case, and Windows renames no folder while a session has a file in it open.
CLOSE = "session = first = compiler = None"

_LEVELS = {"off": "DISABLE_ALL"}
_READ_MODEL = "with open(model, 'rb') as stream:\n    given = stream.read()"

# Each sets `given` from the path `model`, and may add to `options`.
LOADS: Routes[Callable[[Stage], list[str]]] = Routes("load route")


def level_constant(level: str) -> str:
    return f"ort.GraphOptimizationLevel.ORT_{_LEVELS.get(level, f'ENABLE_{level.upper()}')}"


def config_line(key: str, value: object) -> str:
    return f"options.add_session_config_entry({key!r}, {str(value)!r})"


def options_script(options: Options) -> list[str]:
    config = dict(options.config)
    if not options.prepacking:
        config["session.disable_prepacking"] = "1"
    if options.disabled:
        # ModelCompiler has no argument for them, and 1.17 ignores this key.
        config["optimization.disable_specified_optimizers"] = ";".join(options.disabled)
    lines = [
        "options = ort.SessionOptions()",
        f"options.intra_op_num_threads = {options.threads}",
        f"options.graph_optimization_level = {level_constant(options.level)}",
        *(config_line(key, value) for key, value in config.items()),
        *(
            f"options.add_free_dimension_override_by_{by}({label!r}, {size})"
            for by, label, size in options.free_dimensions
        ),
    ]
    if not options.memory_reuse:
        lines.append("options.enable_mem_reuse = False")
    if options.parallel_threads is not None:
        lines.append("options.execution_mode = ort.ExecutionMode.ORT_PARALLEL")
        lines.append(f"options.inter_op_num_threads = {options.parallel_threads}")
    return lines


def opening_script(provider: Provider, options: Options, loading: Sequence[str]) -> list[str]:
    """Lines that set `session`, around those that set `options` and `given`."""
    return [
        *provider.options_script(dict(options.provider_options)),
        *loading,
        *provider.session_script(options.disabled),
    ]


def given_script(
    record: Record, stage: Stage, load: str, options: Options | None = None
) -> list[str]:
    """Lines that set `options` and `given`."""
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
    """Lines that set `session`."""
    loading = [*given_script(record, stage, load, options), *more_options]
    return opening_script(
        (on or record.runtimes.runtime).provider, options or record.case.options, loading
    )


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
