"""Make a reproducer's tensors smaller."""

from collections.abc import Callable, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.triage.reduce.reproducer import Fails, Reproducer, first_failing
from ort_roundtrip.values.arrays import Array

# Some kernels take only whole blocks, of one of these sizes.
_SIZES = (4, 8, 16, 32, 64, 128, 256)
_SMALL_ENOUGH = 8
# An int64 tensor of no more elements is taken for a shape, axes or the like.
MOST_SETTINGS = 8


def is_setting(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type == tensor.INT64 and np.prod(tensor.dims) <= MOST_SETTINGS


def smallest_sizes(reproducer: Reproducer, fails: Fails) -> Reproducer:
    tried: set[int] = set()
    while size := max((s for s in _sizes(reproducer) - tried if s > _SMALL_ENOUGH), default=0):
        tried.add(size)
        reproducer = first_failing(_smaller(reproducer, size), fails) or reproducer
    return reproducer


def _sizes(reproducer: Reproducer) -> set[int]:
    tensors = [held.tensor for held in held_tensors(reproducer.model)]
    settings = (
        numpy_helper.to_array(tensor).ravel().tolist() for tensor in tensors if is_setting(tensor)
    )
    shapes = [*(tensor.dims for tensor in tensors), *(a.shape for a in reproducer.feed.values())]
    sizes = {size for shape in shapes for size in shape}
    # Such as the size of a head, which only a Reshape tells.
    return sizes | {
        n for each in settings for n in each if n > 0 and any(s % n == 0 for s in sizes)
    }


def _smaller(reproducer: Reproducer, old: int) -> Iterator[Reproducer]:
    for new in (size for size in _SIZES if size < old):
        multiples = {size for size in _sizes(reproducer) if size % old == 0}
        for changed in ({old}, multiples)[: 1 + (len(multiples) > 1)]:
            yield _resized(reproducer, {size: size // old * new for size in changed})


def _resized(reproducer: Reproducer, sizes: dict[int, int]) -> Reproducer:
    def new(size: int) -> int:
        return sizes.get(size, size)

    smaller = reproducer.copy()
    for tensor in (held.tensor for held in held_tensors(smaller.model)):
        array = _cropped(numpy_helper.to_array(tensor), new)
        if is_setting(tensor):
            array = np.array([*map(new, array.ravel().tolist())], np.int64).reshape(array.shape)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for body in bodies(smaller.model):
        del body.value_info[:]
        for attribute in (each for node in body.node for each in node.attribute):
            if attribute.type == attribute.INT and attribute.name != "to":
                attribute.i = new(attribute.i)
            attribute.ints[:] = map(new, list(attribute.ints))
    for value in smaller.model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value:
                dim.dim_value = new(dim.dim_value)
    return Reproducer(smaller.model, {name: _cropped(a, new) for name, a in smaller.feed.items()})


def _cropped(array: Array, new: Callable[[int], int]) -> Array:
    return np.array(array[tuple(slice(new(size)) for size in array.shape)], array.dtype)
