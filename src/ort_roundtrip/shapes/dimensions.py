"""Read a graph's free dimensions, and give them the sizes that a user asks for."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.walk import Body, bodies
from ort_roundtrip.text import listed

Shapes = Mapping[str, Sequence[int]]
Dimension = onnx.TensorShapeProto.Dimension

LARGEST_SIZE = 2**63 - 1
_LONGEST_FORMULA = 200
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def is_free(dim: Dimension) -> bool:
    # Some exporters write -1 for a free dimension.
    return not dim.HasField("dim_value") or dim.dim_value < 0


def name_of(dim: Dimension) -> str:
    """Return the dimension's name, or "" for a placeholder that unrelated sizes share."""
    return "" if dim.dim_param in ("?", "None", "-1") else dim.dim_param


def dims_of(value: onnx.ValueInfoProto) -> Sequence[Dimension]:
    dims: Sequence[Dimension] = value.type.tensor_type.shape.dim
    return dims


def has_rank(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.HasField("shape"))


def shape_text(value: onnx.ValueInfoProto) -> str:
    sizes = (dim.dim_param or "?" if is_free(dim) else str(dim.dim_value) for dim in dims_of(value))
    return f"[{', '.join(sizes)}]" if has_rank(value) else "(of unknown rank)"


def is_static(value: onnx.ValueInfoProto) -> bool:
    return has_rank(value) and not any(map(is_free, dims_of(value)))


def initializer_shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    sparse = {each.values.name: list(each.dims) for each in graph.sparse_initializer}
    return {tensor.name: list(tensor.dims) for tensor in graph.initializer} | sparse


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that have no initializer to fall back on."""
    defaults = initializer_shapes(model.graph)
    return [value for value in model.graph.input if value.name not in defaults]


def declared_in(body: Body) -> Iterator[onnx.ValueInfoProto]:
    yield from body.value_info
    if isinstance(body, onnx.GraphProto):
        yield from (*body.input, *body.output)


def free_dimensions(model: onnx.ModelProto, shapes: Shapes) -> list[tuple[str, int, Dimension]]:
    """Return each free dimension of the inputs in `shapes`, after its input's name and its axis."""
    return [
        (value.name, axis, dim)
        for value in model.graph.input
        if value.name in shapes
        for axis, dim in enumerate(dims_of(value))
        if is_free(dim)
    ]


@lru_cache(maxsize=1024)
def _formula(name: str) -> ast.BinOp | None:
    try:
        tree = ast.parse(name.strip(), mode="eval").body if len(name) <= _LONGEST_FORMULA else None
    except (SyntaxError, ValueError):
        return None
    allowed = (ast.BinOp, ast.Name, ast.Load, ast.Constant, *_OPERATORS)
    if isinstance(tree, ast.BinOp) and all(isinstance(node, allowed) for node in ast.walk(tree)):
        return tree
    return None


def terms_of(name: str) -> list[str]:
    """Return the names in a formula such as `past + 1`, or none if `name` is no formula."""
    tree = _formula(name)
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)] if tree else []


def size_of(name: str, sizes: Mapping[str, int]) -> int | None:
    """Return the size of a named dimension, or the value of a formula over such names."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        return sizes[getattr(node, "id", "")]

    if name in sizes:
        return sizes[name]
    if (tree := _formula(name)) is None:
        # Some exporters write a size as a name. "0" is rather the number of an axis.
        return int(name) if re.fullmatch(r"\s*[1-9][0-9]{0,17}\s*", name) else None
    try:
        size = value(tree)
    except (KeyError, ZeroDivisionError):
        return None
    return size if 0 <= size <= LARGEST_SIZE else None


def requested_sizes(
    model: onnx.ModelProto, shapes: Shapes, dims: Mapping[str, int]
) -> dict[str, int]:
    """Return the size that `dims` and `shapes` give each named dimension, or refuse a misfit.

    A name that has several sizes in `shapes` gets none.
    """
    inputs = {value.name: value for value in model.graph.input}
    if dims:
        _require_known(model, dims)
    for name, shape in shapes.items():
        if name not in inputs:
            known = listed(f"{value.name} {shape_text(value)}" for value in fed_inputs(model))
            raise InputError(f"The model has no input {name!r}. Its inputs: {known or 'none'}.")
        _require_fit(inputs[name], shape)
    sizes = dict(dims)
    for label, by_size in _sizes_by_name(model, shapes).items():
        for size, name in by_size.items():
            if dims.get(label, size) != size:
                raise InputError(
                    f"Dimension {label!r} cannot be both {dims[label]} and {size}, "
                    f"as input {name!r} would have it. Give it one size."
                )
            if len(by_size) == 1:
                sizes[label] = size
    return sizes


def reused_names(model: onnx.ModelProto, shapes: Shapes) -> Iterator[str]:
    """Yield a warning for each name that these input shapes give several sizes."""
    for label, by_size in _sizes_by_name(model, shapes).items():
        if len(by_size) > 1:
            sizes = " and ".join(f"{size} in {name!r}" for size, name in by_size.items())
            yield f"the inputs have one name, {label!r}, for different sizes: {sizes}"


def _sizes_by_name(model: onnx.ModelProto, shapes: Shapes) -> dict[str, dict[int, str]]:
    """Return the sizes of each named dimension, each with the first input that has it."""
    found: dict[str, dict[int, str]] = {}
    for value in model.graph.input:
        for dim, size in zip(dims_of(value), shapes.get(value.name, ()), strict=False):
            if label := name_of(dim):
                found.setdefault(label, {}).setdefault(size, value.name)
    return found


def fix_inputs(model: onnx.ModelProto, shapes: Shapes, sizes: Mapping[str, int]) -> list[str]:
    """Give the inputs these shapes and named sizes, and change nothing else.

    Return the inputs that stay as they are, because ORT would refuse their defaults otherwise.
    """
    defaults, spared = initializer_shapes(model.graph), []
    for value in model.graph.input:
        fixed = onnx.ValueInfoProto(type=value.type)
        if value.name in shapes:
            fixed.type.tensor_type.shape.SetInParent()
            dims = fixed.type.tensor_type.shape.dim
            for axis, size in enumerate(shapes[value.name]):
                (dims[axis] if axis < len(dims) else dims.add()).dim_value = size
        fix_names([fixed], sizes)
        if value.name not in defaults or fits(fixed, defaults[value.name]):
            value.type.CopyFrom(fixed.type)
        elif fixed.type != value.type:
            spared.append(value.name)
    return spared


def fix_names(values: Iterable[onnx.ValueInfoProto], sizes: Mapping[str, int]) -> None:
    """Replace each name that has a size in these values' shapes by that size."""
    for dim in (dim for value in values for dim in dims_of(value)):
        if dim.dim_param and (size := size_of(dim.dim_param, sizes)) is not None:
            dim.dim_value = size


def fix_trusting_names(model: onnx.ModelProto, shapes: Shapes) -> None:
    """Fix the inputs, and their names wherever else they appear. Only our own models allow this."""
    sizes = requested_sizes(model, shapes, {})
    fix_inputs(model, shapes, sizes)
    fix_names((value for body in bodies(model) for value in declared_in(body)), sizes)


def takes_shape(model: onnx.ModelProto, name: str, shape: Sequence[int]) -> bool:
    return any(value.name == name and fits(value, shape) for value in model.graph.input)


def _require_known(model: onnx.ModelProto, dims: Iterable[str]) -> None:
    labels = [name_of(dim) for value in model.graph.input for dim in dims_of(value)]
    known = [name for label in labels if label for name in (*terms_of(label), label)]
    for name in dims:
        if name not in known:
            free = listed(f"{v.name} {shape_text(v)}" for v in fed_inputs(model))
            remedy = (
                f"Its named dimensions: {listed(known)}."
                if known
                else f"It has no named ones; --shape sets any that are free. Its inputs: {free}."
            )
            raise InputError(f"The model's inputs have no dimension {name!r}. {remedy}")


def fits(value: onnx.ValueInfoProto, shape: Sequence[int]) -> bool:
    if not has_rank(value):
        return True
    declared = dims_of(value)
    return len(declared) == len(shape) and all(
        is_free(dim) or dim.dim_value == size for dim, size in zip(declared, shape, strict=True)
    )


def _require_fit(value: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
    if not value.type.HasField("tensor_type"):
        raise InputError(f"Input {value.name!r} is not a tensor, so it takes no shape.")
    if not fits(value, shape):
        raise InputError(
            f"The shape {list(shape)} contradicts the model: input {value.name!r} is "
            f"{shape_text(value)}. Keep its rank and its fixed sizes."
        )


def is_container(value: onnx.ValueInfoProto) -> bool:
    return value.type.WhichOneof("value") in ("sequence_type", "map_type")
