"""Mutations of sizes and ranks."""

from collections.abc import Iterator, Mapping
from math import prod

from onnx import TensorProto

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.sketch import Leaf, Shape, Sketch

# How a mutant notes that another mutation came with equal dimensions.
SQUARED = "size: all made equal"
_MOST_ELEMENTS = 1 << 16


def resized(sketch: Sketch, sizes: Mapping[int, int]) -> Sketch:
    """Equal sizes are taken to be one dimension, also where a constant spells out a shape."""
    sources = {}
    shapes = {name for n in sketch.nodes if n.op in ("Reshape", "Expand") for name in n.inputs[1:]}
    for name, source in sketch.sources.items():
        is_list = source.type == TensorProto.INT64 and source.values
        if name in shapes:
            sources[name] = source._replace(values=tuple(sizes.get(v, v) for v in source.values))
        elif not is_list:
            sources[name] = source._replace(shape=tuple(sizes.get(s, s) for s in source.shape))
    return sketch.with_sources(sources)


def _sizes(parent: Parent) -> list[int]:
    """Return the sizes that may change. An unchecked operand's may not."""
    sketch = parent.sketch
    sizes = {size for s in sketch.sources.values() if s.role == "input" or not s.values
             for size in s.shape}  # fmt: skip
    for node in sketch.nodes:
        if not parent.is_standard(node):
            sizes -= {s for name in node.inputs[1:] if name for s in parent.shape(name) or ()}
            sizes -= {value for value in node.attributes.values() if isinstance(value, int)}
        elif "Conv" in node.op:
            sizes -= set(node.attributes.get("kernel_shape", ()))
    return sorted(sizes - {0, 1})


def equal_sizes(parent: Parent) -> dict[int, int]:
    """Make all dimensions equal, so that a wrong axis or permutation fits and is silent."""
    sizes = _sizes(parent)
    return {size: sizes[len(sizes) // 2] for size in sizes}


@mutation(share=5)
def size(parent: Parent) -> Iterator[Change]:
    """Make one dimension 0, 1, odd, a whole block of channels, or equal to the others."""
    yield Change("all", "equal", resized(parent.sketch, equal_sizes(parent)))
    for old in _sizes(parent):
        for new in sorted({0, 1, old + 1, 2 * old, 16} - {old}):
            changed = resized(parent.sketch, {old: new})
            if all(prod(source.shape) <= _MOST_ELEMENTS for source in changed.sources.values()):
                yield Change(f"{old} to {new}" if new < 2 else str(old), new, changed)


@mutation(share=8)
def rank(parent: Parent) -> Iterator[Change]:
    """Make one input or factor lose or gain an axis, or broadcast along one."""
    sketch = parent.sketch
    for name, source in sketch.sources.items():
        uses = [(sketch.nodes[at], slot) for at, slot in sketch.uses(name)]
        is_data = source.role == "input" or any(node.op == "MatMul" for node, _ in uses)
        if is_data and all(slot == 0 or parent.broadcasts(node) for node, slot in uses):
            for site, changed in _other_ranks(source):
                yield Change(
                    f"{name} {site}", list(changed.shape), sketch.with_sources({name: changed})
                )


def _other_ranks(source: Leaf) -> Iterator[tuple[str, Leaf]]:
    axes = list(zip(source.shape, source.free or [""] * len(source.shape), strict=True))

    def of(*kept: tuple[int, str]) -> Leaf:
        shape: Shape = tuple(size for size, _ in kept)
        return source._replace(shape=shape, free=tuple(free for _, free in kept))

    for at in range(len(axes)):
        yield f"without axis {at}", of(*axes[:at], *axes[at + 1 :])
        if source.shape[at] > 1:
            yield f"with axis {at} of 1", of(*axes[:at], (1, ""), *axes[at + 1 :])
    if len(axes) > 2:
        yield "as a vector", of(axes[-1])
    for more in ((1,), (3,), (2, 1)):
        yield "with more axes", of(*((size, "") for size in more), *axes)
