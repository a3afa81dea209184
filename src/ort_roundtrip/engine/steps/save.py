"""The steps that save a model: our writer or onnx's, a session, ModelCompiler, a provider."""

import textwrap

from ort_roundtrip.engine.opening import CLOSE, config_line, level_constant
from ort_roundtrip.engine.recorder import Recorder, Refused
from ort_roundtrip.engine.sessions import given_script, session_script
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.providers import COMPILES_NODES, PROVIDERS
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.writer import write_external
from ort_roundtrip.values.steps import Compile, Dump, Externalize, OrtSave

RUNTIME_OPTIMIZATION_KEYS = (
    "optimization.minimal_build_optimizations",
    "session.enable_saved_runtime_optimizations",
)

_LOCATE_IN_A_FILE = """\
import ctypes
def locate(name, value, known):
    # Strings cannot be external, and an int64 tensor may be a shape, which must not be.
    is_movable = value.data_type() not in ('tensor(string)', 'tensor(int64)')
    size = value.tensor_size_in_bytes() if is_movable else 0
    if size < {min_size}:
        return None
    with open({data_path}, 'ab') as stream:
        stream.write(bytes(-stream.tell() % 4096))
        offset = stream.tell()
        stream.write(ctypes.string_at(value.data_ptr(), size))
    return ort.OrtExternalInitializerInfo({data_name!r}, offset, size)"""
_CALLBACKS = {
    "callback-file": _LOCATE_IN_A_FILE,
    "callback-reuse": "def locate(name, value, known):\n    return known",
    "callback-inline": "def locate(name, value, known):\n    return None",
}
_COLLECT = """\
# With no output path, ORT puts the data file beside the input, or else in the working folder.
import shutil
for made in (os.path.join(os.path.dirname(model), {data_name!r}), {data_name!r}):
    if os.path.exists(made):
        shutil.move(made, {data_path})"""
_COMPILE_TO = {
    "file": "compiler.compile_to_file({path})",
    "buffer": "with open({path}, 'wb') as stream:\n    stream.write(compiler.compile_to_bytes())",
    "stream": "with open({path}, 'wb') as stream:\n    compiler.compile_to_stream(stream.write)",
}
# The worker lives on, and later sessions must not dump.
_DUMP = """\
os.chdir(os.path.dirname({path}))
os.environ[{variable!r}] = '1'
try:
{opening}
finally:
    del os.environ[{variable!r}]
if not os.path.isfile({name!r}):
    raise RuntimeError({variable!r} + ' had no effect: there is no ' + {name!r})
os.replace({name!r}, {path})"""


def externalize(recorder: Recorder, layout: Externalize) -> None:
    path = recorder.new_path()
    write_external(recorder.read.editable(), recorder.read.folder, path, layout)
    recorder.wrote(path)


def ort_save(recorder: Recorder, step: OrtSave) -> None:
    record, path = recorder.record, recorder.new_path(f"model.{step.format}")
    data_file = step.data_file if step.format == "onnx" else None
    options = [f"options.optimized_model_filepath = {record.spell(path)}"]
    if data_file:
        key = "session.optimized_model_external_initializers"
        options.append(config_line(f"{key}_file_name", data_file))
        options.append(config_line(f"{key}_min_size_in_bytes", step.min_size))
        if step.prepacks:
            options.append(config_line("session.save_external_prepacked_constant_initializers", 1))
    overrides = recorder.read.overrides
    if step.format == "ort" and step.runtime_optimizations:
        saving, applying = RUNTIME_OPTIMIZATION_KEYS
        options.append(config_line(saving, "save"))
        overrides += (config_line(applying, 1),)
    # With no data file of its own, the saved model goes on using the source's.
    keeps_references = step.format == "onnx" and not data_file
    _run_saving(
        recorder,
        *prepare_folder(recorder, data_file, keeps_references),
        *session_script(record, recorder.read, step.load, options),
        CLOSE,
    )
    recorder.scripted(path, graph_changed=True, overrides=overrides)


def compile_model(recorder: Recorder, step: Compile) -> None:
    record, provider, path = recorder.record, recorder.runtime.provider, recorder.new_path()
    data_name, collecting = f"compiled-{record.steps_begun + 1}.data", []
    data_path = record.spell(path.with_name(data_name))
    lines = [
        *prepare_folder(recorder, None, keeps_references=step.weights == "callback-reuse"),
        *provider.options_script(dict(record.case.options.provider_options)),
        *given_script(record, recorder.read, step.load),
        *provider.adding_script(),
    ]
    arguments = [f"graph_optimization_level={level_constant(record.case.options.level)}"]
    if step.weights == "data-file":
        if step.target != "file":
            if recorder.read.path == record.source.path:
                raise Unsupported("ModelCompiler would write its data file beside your model")
            collecting = [_COLLECT.format(data_name=data_name, data_path=data_path)]
        arguments.append(f"external_initializers_file_path={data_name!r}")
        arguments.append(f"external_initializers_size_threshold={step.min_size}")
    elif callback := _CALLBACKS.get(step.weights):
        size = max(step.min_size, 1)
        lines.append(callback.format(min_size=size, data_path=data_path, data_name=data_name))
        arguments.append("get_initializer_location_func=locate")
    _run_saving(
        recorder,
        *lines,
        f"compiler = ort.ModelCompiler(options, given, {', '.join(arguments)})",
        _COMPILE_TO[step.target].format(path=record.spell(path)),
        CLOSE,
        *collecting,
    )
    if not provider.is_cpu and path.is_file() and b"EPContext" in path.read_bytes():
        raise Unsupported(f"{provider.name} {COMPILES_NODES['step=compile']}")
    recorder.scripted(path, graph_changed=True)


def _run_saving(recorder: Recorder, *lines: str) -> None:
    """Run lines that save a model, which ORT refuses if the provider has compiled any node."""
    provider = recorder.runtime.provider
    try:
        recorder.run(*lines)
    except WorkerFault as fault:
        if provider.is_cpu or "as it contains compiled nodes" not in str(fault):
            raise
        raise Refused(f"{provider.name} {COMPILES_NODES['step=save']}", fault) from None


def prepare_folder(recorder: Recorder, data_file: str | None, keeps_references: bool) -> list[str]:
    record = recorder.record
    kept = recorder.read.data_files if keeps_references else []
    folders = {recorder.new_path(name).parent for name in ("model", data_file or "model", *kept)}
    lines = [f"os.makedirs({record.spell(folder)}, exist_ok=True)" for folder in sorted(folders)]
    if kept:
        lines += ["import shutil", f"beside = os.path.dirname({record.spell(recorder.read.path)})"]
    return lines + [
        f"shutil.copyfile(os.path.join(beside, {name!r}), {record.spell(recorder.new_path(name))})"
        for name in kept
    ]


def dump(recorder: Recorder, step: Dump) -> None:
    record = recorder.record
    provider, path = recorder.runtime.provider, recorder.new_path()
    if provider.dump_variable is None:
        able = " or ".join(short for short, other in PROVIDERS.items() if other.dump_variable)
        raise Unsupported(f"{provider.name} dumps no model; that needs --ort-provider={able}")
    # The provider names the file after the graph.
    name = f"{recorder.read.model.graph.name}.onnx"
    if "/" in name or "\\" in name:
        raise Unsupported("the graph's name would put the dump in another folder")
    opening = textwrap.indent("\n".join(session_script(record, recorder.read)), "    ")
    recorder.run(
        *prepare_folder(recorder, None, keeps_references=True),
        _DUMP.format(
            path=record.spell(path), variable=provider.dump_variable, opening=opening, name=name
        ),
        CLOSE,
    )
    recorder.scripted(path, graph_changed=True)
