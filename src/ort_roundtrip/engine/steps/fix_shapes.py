"""The step that fixes shapes, and its routes."""

from collections.abc import Callable
from dataclasses import replace

from ort_roundtrip.engine.audits import reject, require_sound
from ort_roundtrip.engine.trip import Routes, Stage, Trip
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.shapes.dimensions import takes_shape
from ort_roundtrip.shapes.fix import Shapes, fix_shapes, free_dimensions, named_sizes
from ort_roundtrip.shapes.propagate import fix_and_propagate
from ort_roundtrip.storage.audit import changed
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.steps import FixShapes

REWRITES: Routes[Callable[[Trip, Shapes], Stage]] = Routes("rewrite route")
# ORT's tools document that a size must be above 0.
TAKES_NO_ZERO = ("ort-command", "ort-functions")
# The provider fixes the shapes anew for each run, so one session still takes any size.
STAYS_DYNAMIC = ("disable-dynamic-shapes",)


def rewrite(trip: Trip, step: FixShapes) -> Stage:
    trip.stage = trip.dynamic = before = trip.dynamic or trip.stage
    fed = {name: array.shape for name, array in trip.feeds[step.sizes].items()}
    # A save may have lost an input or changed its shape. The reload says so, in ORT's own words.
    shapes = {name: shape for name, shape in fed.items() if takes_shape(before.model, name, shape)}
    if step.route in TAKES_NO_ZERO and any(0 in s for s in _dynamic_inputs(trip, shapes).values()):
        raise Unsupported("make_dynamic_shape_fixed takes no dimension of 0")
    stage = REWRITES[step.route](trip, shapes)
    if stage.path != before.path:
        require_sound(trip, stage, tolerate=("unaligned", "unreferenced"))
        reject(trip, stage, changed(before.checksums, stage.checksums))
    sizes = None if step.route in STAYS_DYNAMIC else step.sizes
    return replace(stage, sizes=sizes, graph_changed=True)


def _all_axes(trip: Trip, shapes: Shapes) -> tuple[tuple[str, int], ...]:
    return tuple((name, axis) for name, axis, _ in free_dimensions(trip.stage.model, shapes))


@REWRITES.add("ours")
def _ours(trip: Trip, shapes: Shapes) -> Stage:
    model, path = trip.stage.editable(), trip.new_path()
    if trip.subject.is_generated:
        fix_shapes(model, shapes)
    else:
        # As the `rewrite` command does. In a search, a slip of the inference would be laid to ORT.
        fix_and_propagate(model, trip.stage.folder, shapes)
    path.parent.mkdir()
    path.write_bytes(model.SerializeToString())
    copy_data_files(model, trip.stage.folder, path.parent)
    return trip.wrote(path, fixed_axes=_all_axes(trip, shapes))


def _dynamic_inputs(trip: Trip, shapes: Shapes) -> dict[str, list[int]]:
    return {name: list(shapes[name]) for name, _ in _all_axes(trip, shapes)}


@REWRITES.add("ort-command")
def _ort_command(trip: Trip, shapes: Shapes) -> Stage:
    """`python -m onnxruntime.tools.make_dynamic_shape_fixed`, once for each input."""
    inputs, path = _dynamic_inputs(trip, shapes), trip.new_path()
    if not inputs:
        return trip.stage
    trip.run(
        "import sys",
        "from onnxruntime.tools.make_dynamic_shape_fixed import make_dynamic_shape_fixed_helper",
        f"os.makedirs({trip.spell(path.parent)})",
        f"model, fixed = {trip.spell(trip.stage.path)}, {trip.spell(path)}",
        f"for name, shape in {inputs!r}.items():",
        "    flags = [f'--input_name={name}', '--input_shape=' + ','.join(map(str, shape))]",
        "    sys.argv = ['make_dynamic_shape_fixed', *flags, model, fixed]",
        "    make_dynamic_shape_fixed_helper()",
        "    model = fixed",
    )
    return trip.scripted(path, fixed_axes=_all_axes(trip, shapes))


@REWRITES.add("ort-functions")
def _ort_functions(trip: Trip, shapes: Shapes) -> Stage:
    """The functions behind that command, on the graph alone, so the weights stay external."""
    path = trip.new_path()
    trip.run(
        "import onnx, shutil",
        "from onnxruntime.tools import onnx_model_utils as tools",
        f"model, fixed = {trip.spell(trip.stage.path)}, {trip.spell(path)}",
        "proto = onnx.load(model, format='protobuf', load_external_data=False)",
        f"for name, size in {named_sizes(trip.stage.model, shapes)!r}.items():",
        "    tools.make_dim_param_fixed(proto.graph, name, size)",
        f"for name, shape in {_dynamic_inputs(trip, shapes)!r}.items():",
        "    tools.make_input_shape_fixed(proto.graph, name, shape)",
        "os.makedirs(os.path.dirname(fixed))",
        "onnx.save(proto, fixed)",
        f"for name in {trip.stage.data_files!r}:",
        "    copy = os.path.join(os.path.dirname(fixed), name)",
        "    os.makedirs(os.path.dirname(copy), exist_ok=True)",
        "    shutil.copyfile(os.path.join(os.path.dirname(model), name), copy)",
    )
    return trip.scripted(path, fixed_axes=_all_axes(trip, shapes))


def _override(trip: Trip, shapes: Shapes, field: str, method: str) -> Stage:
    """A session option, which can reach only the dimensions that have `field`."""
    sizes: dict[str, int] = {}
    axes = []
    for name, axis, dim in free_dimensions(trip.stage.model, shapes):
        if label := getattr(dim, field):
            if sizes.setdefault(label, shapes[name][axis]) != shapes[name][axis]:
                raise Unsupported(f"dimensions of different sizes share the {field} {label!r}")
            axes.append((name, axis))
    lines = tuple(f"options.{method}({label!r}, {size})" for label, size in sizes.items())
    return replace(trip.stage, overrides=lines, fixed_axes=tuple(axes))


@REWRITES.add("override-name")
def _override_by_name(trip: Trip, shapes: Shapes) -> Stage:
    return _override(trip, shapes, "dim_param", "add_free_dimension_override_by_name")


@REWRITES.add("override-denotation")
def _override_by_denotation(trip: Trip, shapes: Shapes) -> Stage:
    return _override(trip, shapes, "denotation", "add_free_dimension_override_by_denotation")


@REWRITES.add("disable-dynamic-shapes")
def _disable_dynamic_shapes(trip: Trip, shapes: Shapes) -> Stage:
    """OpenVINO copies the model and fixes its shapes again for each new shape that it meets."""
    return replace(trip.stage, overrides=("provider_options['disable_dynamic_shapes'] = 'true'",))


@REWRITES.add("reshape-input")
def _reshape_input(trip: Trip, shapes: Shapes) -> Stage:
    """OpenVINO fixes the shapes in its own graph. The session still reports them as free."""
    inputs = _dynamic_inputs(trip, shapes)
    spelled = ",".join(f"{name}[{','.join(map(str, shape))}]" for name, shape in inputs.items())
    line = f"provider_options['reshape_input'] = {spelled!r}"
    return replace(trip.stage, overrides=(line,) if inputs else ())
