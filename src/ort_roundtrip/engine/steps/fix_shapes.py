"""The step that fixes shapes, and its routes."""

from collections.abc import Callable
from dataclasses import replace

import onnx

from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.routes import Routes
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.shapes.dimensions import (
    Shapes,
    fix_trusting_names,
    free_dimensions,
    requested_sizes,
    takes_shape,
)
from ort_roundtrip.shapes.propagate import fix_and_propagate
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.steps import FixShapes

REWRITES: Routes[Callable[[Recorder, Shapes], Stage]] = Routes("rewrite route")
# ORT's tools document that a size must be above 0.
TAKES_NO_ZERO = ("ort-command", "ort-functions")
# The provider fixes the shapes anew for each run, so one session still takes any size.
STAYS_DYNAMIC = ("disable-dynamic-shapes",)
# No case draws this route. It tells a fault of our own propagation from one of ORT.
INPUTS_ONLY = "inputs-only"


def rewrite(recorder: Recorder, step: FixShapes) -> None:
    model, feed = recorder.read.model, recorder.record.feeds[step.sizes]
    # A save may have lost an input or changed its shape. The reload says so, in ORT's own words.
    shapes = {name: a.shape for name, a in feed.items() if takes_shape(model, name, a.shape)}
    is_empty = any(0 in shape for shape in _dynamic_inputs(recorder, shapes).values())
    if is_empty and step.route in TAKES_NO_ZERO:
        raise Unsupported("make_dynamic_shape_fixed takes no dimension of 0")
    sizes = None if step.route in STAYS_DYNAMIC else step.sizes
    stage = REWRITES[step.route](recorder, shapes)
    recorder.written = replace(stage, sizes=sizes, graph_changed=True)


def _all_axes(recorder: Recorder, shapes: Shapes) -> tuple[tuple[str, int], ...]:
    return tuple((name, axis) for name, axis, _ in free_dimensions(recorder.read.model, shapes))


@REWRITES.add("ours")
def _ours(recorder: Recorder, shapes: Shapes) -> Stage:
    record, model = recorder.record, recorder.read.editable()
    if record.oracle.is_generated:
        # In a search, a slip of the inference would be laid to ORT.
        fix_trusting_names(model, shapes)
    else:
        # The model has run at these sizes, so if inference contradicts them, inference is wrong.
        warnings = fix_and_propagate(model, recorder.read.folder, shapes, {}).warnings
        behaviour = replace(record.behaviour, warnings=(*record.behaviour.warnings, *warnings))
        recorder.record = replace(record, behaviour=behaviour)
    return _write_fixed(recorder, model, shapes)


@REWRITES.add(INPUTS_ONLY)
def _inputs_only(recorder: Recorder, shapes: Shapes) -> Stage:
    model = recorder.read.editable()
    for name, axis, dim in free_dimensions(model, shapes):
        dim.dim_value = shapes[name][axis]
    return _write_fixed(recorder, model, shapes)


def _write_fixed(recorder: Recorder, model: onnx.ModelProto, shapes: Shapes) -> Stage:
    path = recorder.new_path()
    path.parent.mkdir()
    path.write_bytes(model.SerializeToString())
    copy_data_files(model, recorder.read.folder, path.parent)
    # An input stays dynamic if its default has another shape.
    free = {(name, axis) for name, axis, _ in free_dimensions(model, shapes)}
    axes = tuple(axis for axis in _all_axes(recorder, shapes) if axis not in free)
    return recorder.wrote(path, fixed_axes=axes)


def _dynamic_inputs(recorder: Recorder, shapes: Shapes) -> dict[str, list[int]]:
    return {name: list(shapes[name]) for name, _ in _all_axes(recorder, shapes)}


@REWRITES.add("ort-command")
def _ort_command(recorder: Recorder, shapes: Shapes) -> Stage:
    """Run `python -m onnxruntime.tools.make_dynamic_shape_fixed`, once for each input."""
    inputs, path = _dynamic_inputs(recorder, shapes), recorder.new_path()
    spell = recorder.record.spell
    if not inputs:
        return recorder.read
    recorder.run(
        "import sys",
        "from onnxruntime.tools.make_dynamic_shape_fixed import make_dynamic_shape_fixed_helper",
        f"os.makedirs({spell(path.parent)})",
        f"model, fixed = {spell(recorder.read.path)}, {spell(path)}",
        f"for name, shape in {inputs!r}.items():",
        "    flags = [f'--input_name={name}', '--input_shape=' + ','.join(map(str, shape))]",
        "    sys.argv = ['make_dynamic_shape_fixed', *flags, model, fixed]",
        "    make_dynamic_shape_fixed_helper()",
        "    model = fixed",
    )
    return recorder.scripted(path, fixed_axes=_all_axes(recorder, shapes))


@REWRITES.add("ort-functions")
def _ort_functions(recorder: Recorder, shapes: Shapes) -> Stage:
    """Call that command's functions on the graph alone, so that the weights stay external."""
    path, spell = recorder.new_path(), recorder.record.spell
    recorder.run(
        "import onnx, shutil",
        "from onnxruntime.tools import onnx_model_utils as tools",
        f"model, fixed = {spell(recorder.read.path)}, {spell(path)}",
        "proto = onnx.load(model, format='protobuf', load_external_data=False)",
        f"for name, size in {requested_sizes(recorder.read.model, shapes, {})!r}.items():",
        "    tools.make_dim_param_fixed(proto.graph, name, size)",
        f"for name, shape in {_dynamic_inputs(recorder, shapes)!r}.items():",
        "    tools.make_input_shape_fixed(proto.graph, name, shape)",
        "os.makedirs(os.path.dirname(fixed))",
        "onnx.save(proto, fixed)",
        f"for name in {recorder.read.data_files!r}:",
        "    copy = os.path.join(os.path.dirname(fixed), name)",
        "    os.makedirs(os.path.dirname(copy), exist_ok=True)",
        "    shutil.copyfile(os.path.join(os.path.dirname(model), name), copy)",
    )
    return recorder.scripted(path, fixed_axes=_all_axes(recorder, shapes))


def _override(recorder: Recorder, shapes: Shapes, field: str, method: str) -> Stage:
    """Set a session option, which reaches only the dimensions that have `field`."""
    sizes: dict[str, int] = {}
    axes = []
    for name, axis, dim in free_dimensions(recorder.read.model, shapes):
        if label := getattr(dim, field):
            if sizes.setdefault(label, shapes[name][axis]) != shapes[name][axis]:
                raise Unsupported(f"dimensions of different sizes share the {field} {label!r}")
            axes.append((name, axis))
    lines = tuple(f"options.{method}({label!r}, {size})" for label, size in sizes.items())
    return replace(recorder.read, overrides=lines, fixed_axes=tuple(axes))


@REWRITES.add("override-name")
def _override_by_name(recorder: Recorder, shapes: Shapes) -> Stage:
    return _override(recorder, shapes, "dim_param", "add_free_dimension_override_by_name")


@REWRITES.add("override-denotation")
def _override_by_denotation(recorder: Recorder, shapes: Shapes) -> Stage:
    return _override(recorder, shapes, "denotation", "add_free_dimension_override_by_denotation")


@REWRITES.add("disable-dynamic-shapes")
def _disable_dynamic_shapes(recorder: Recorder, shapes: Shapes) -> Stage:
    """OpenVINO copies the model and fixes its shapes again for each new shape that it meets."""
    return replace(
        recorder.read, overrides=("provider_options['disable_dynamic_shapes'] = 'true'",)
    )


@REWRITES.add("reshape-input")
def _reshape_input(recorder: Recorder, shapes: Shapes) -> Stage:
    """OpenVINO fixes the shapes in its own graph. The session still reports them as free."""
    inputs = _dynamic_inputs(recorder, shapes)
    spelled = ",".join(f"{name}[{','.join(map(str, shape))}]" for name, shape in inputs.items())
    line = f"provider_options['reshape_input'] = {spelled!r}"
    return replace(recorder.read, overrides=(line,) if inputs else ())
